// A document has a frame for each line. The graph draws a symbol, which is a name and a kind, and
// the table lists a function, which also takes in its inlined copies.

/** @import {TreeDocument} from "./types.js" */

export const KINDS = ["native", "inlined", "kernel", "JIT", "interpreted", "unnamed", "marker"];
export const KERNEL = KINDS.indexOf("kernel");
export const MARKER = KINDS.indexOf("marker");
export const PRUNED = "[pruned]";
export const WOKEN_BY = "[woken by]";
/** What folded stacks add to a name of each kind. */
export const SUFFIXES = ["", "_[i]", "_[k]", "_[j]", "", "", ""];

/** A function's ID is its name as the API's diff writes it. @param {string} id */
export function splitFunctionId(id) {
  const isKernel = id.endsWith(SUFFIXES[KERNEL]);
  return { name: isKernel ? id.slice(0, -SUFFIXES[KERNEL].length) : id, isKernel };
}

/** @param {string} name @param {boolean} isKernel */
export const functionId = (name, isKernel) => (isKernel ? name + SUFFIXES[KERNEL] : name);

/** A step of a zoom path is a kind's number, a dot and a name. @param {string} step */
export const splitStep = (step) => ({ kind: Number(step[0]), name: step.slice(2) });

export class Symbols {
  /** @type {string[]} */ names = [];
  /** @type {number[]} */ kinds = [];
  /** Each symbol's place in `functionIds`; -1 for a marker. @type {number[]} */ functions = [];
  /** @type {string[]} */ functionIds = [];
  /** @type {Map<string, number>} */ functionById = new Map();

  /** @param {TreeDocument} doc */
  constructor({ names, frames }) {
    const known = new Int32Array(names.length * KINDS.length).fill(-1);
    this.ofFrame = Int32Array.from(frames.name, (name, frame) => {
      const key = name * KINDS.length + frames.kind[frame];
      if (known[key] < 0) known[key] = this.#add(names[name], frames.kind[frame]);
      return known[key];
    });
    this.root = this.#add("all", MARKER);
  }

  /** @param {string} name @param {number} kind */
  #add(name, kind) {
    const id = functionId(name, kind === KERNEL);
    if (kind !== MARKER && !this.functionById.has(id)) this.functionById.set(id, this.functionIds.push(id) - 1);
    this.functions.push(kind === MARKER ? -1 : (this.functionById.get(id) ?? -1));
    this.kinds.push(kind);
    return this.names.push(name) - 1;
  }

  /** @param {number} symbol */
  step(symbol) {
    return `${this.kinds[symbol]}.${this.names[symbol]}`;
  }

  /** Empty for a marker. @param {number} symbol */
  functionId(symbol) {
    return this.functionIds[this.functions[symbol]] ?? "";
  }
}
