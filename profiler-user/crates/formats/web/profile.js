// A tree document, with the filters that the page applies itself, and the figures drawn from it.

import { rootBox } from "./boxes.js";
import { KERNEL, MARKER, Symbols, WOKEN_BY, functionId } from "./symbols.js";
import { buildTree, forEachSample, tally } from "./tree.js";
import { Verdicts } from "./verdicts.js";

/** @import {Box} from "./boxes.js" */
/** @import {Shape} from "./tree.js" */
/** @import {TreeDocument} from "./types.js" */

/** @typedef {{id: string} & Record<"self" | "total" | "selfBefore" | "totalBefore", number>} Row */
/** @typedef {{name: string, id: string, weight: number, before: number}} Neighbour A marker has no `id`. */

export class Profile {
  /** @type {Map<string, Box>} */ #roots = new Map();
  /** @type {Row[] | null} */ #rows = null;

  /** @param {TreeDocument} doc @param {Shape} shape */
  constructor(doc, shape = {}) {
    this.doc = doc;
    this.shape = shape;
    this.unit = doc.event.unit;
    this.isDiff = Boolean(doc.comparison);
    this.verdicts = new Verdicts(doc.comparison?.functions ?? []);
    this.symbols = new Symbols(doc);
    this.tree = buildTree(doc, this.symbols, shape);
    /** If not, the document's own tables hold, and they are exact even where its tree is pruned. */
    this.isFiltered = Boolean(shape.keptLabels || shape.hidesKernel);
    /** What shares are of. */
    this.whole = shape.keptLabels ? this.tree.total[0] : doc.total.weight;
    this.wholeBefore = shape.keptLabels ? this.tree.totalBefore[0] : (doc.comparison?.before_total ?? 0);
  }

  get isEmpty() {
    return this.tree.total[0] + this.tree.totalBefore[0] === 0;
  }

  /** @param {boolean} isInverted @param {boolean} collapses */
  root(isInverted, collapses) {
    const key = `${isInverted} ${collapses}`;
    const tree = () => (collapses ? buildTree(this.doc, this.symbols, { ...this.shape, collapses }) : this.tree);
    const root = this.#roots.get(key) ?? rootBox(tree(), isInverted);
    this.#roots.set(key, root);
    return root;
  }

  /** Whether the row's change of this value is beyond noise. @param {Row} row @param {"self" | "total"} value */
  isReal(row, value) {
    const isAs = (/** @type {"self" | "total"} */ judged) => this.verdicts.isReal(row.id, judged, row[`${value}Before`], row[value]);
    // Hiding the kernel moves a part of the total that was judged into the self value.
    return isAs(value) || (Boolean(this.shape.hidesKernel) && isAs("total"));
  }

  /** A row for each function. */
  get rows() {
    return (this.#rows ??= this.isFiltered ? this.#countedRows() : this.#givenRows());
  }

  /** @returns {Row[]} */
  #givenRows() {
    const { comparison, functions, names } = this.doc;
    return comparison?.functions.map((change) => ({
      id: change.name,
      self: change.after_self, total: change.after_total,
      selfBefore: change.before_self, totalBefore: change.before_total,
    })) ?? functions.name.map((name, index) => ({
      id: functionId(names[name], Boolean(functions.kernel[index])),
      self: functions.self[index], total: functions.total[index], selfBefore: 0, totalBefore: 0,
    }));
  }

  /** @returns {Row[]} */
  #countedRows() {
    const { symbols, tree } = this;
    // A waker has not spent the time: it is its waiter's own.
    const waiters = { ...tree, self: tree.self.slice(), selfBefore: tree.selfBefore.slice() };
    const isWaker = new Uint8Array(tree.end.length);
    for (let node = 1; node < tree.end.length; node++) {
      if (isWaker[node] || symbols.names[tree.symbol[node]] !== WOKEN_BY) continue;
      isWaker.fill(1, node, tree.end[node]);
      waiters.self[tree.parent[node]] += tree.total[node];
      waiters.selfBefore[tree.parent[node]] += tree.totalBefore[node];
    }
    const sums = tally(waiters, symbols.functionIds.length, (node) => (isWaker[node] ? -1 : symbols.functions[tree.symbol[node]]));
    const rows = symbols.functionIds.map((id, index) => ({
      id, self: sums.self[index], total: sums.total[index],
      selfBefore: sums.selfBefore[index], totalBefore: sums.totalBefore[index],
    }));
    return rows.filter((row) => row.total + row.totalBefore > 0);
  }

  /** Which symbols match, and the weight of the stacks that hold one. @param {RegExp} pattern */
  search(pattern) {
    const matches = this.symbols.names.map((name, symbol) => symbol !== this.symbols.root && pattern.test(name));
    return { matches, weight: tally(this.tree, 1, (node) => (matches[this.tree.symbol[node]] ? 0 : -1)).total[0] };
  }

  /** A function's callers and callees, heaviest first. @param {string} id */
  neighbours(id) {
    const { calls } = this.doc;
    const sides = calls && !this.shape.keptLabels ? this.#givenNeighbours(calls, id) : this.#countedNeighbours(id);
    const [callers, callees] = sides.map((side) => side.sort((a, b) => b.weight + b.before - a.weight - a.before));
    return { callers, callees };
  }

  /** As counted before pruning. @param {NonNullable<TreeDocument["calls"]>} calls @param {string} id @returns {Neighbour[][]} */
  #givenNeighbours({ caller, callee, weight, before }, id) {
    const { symbols } = this;
    return [[callee, caller], [caller, callee]].map(([own, other]) => own.flatMap((frame, call) => {
      const symbol = symbols.ofFrame[other[call]];
      if (symbols.functionId(symbols.ofFrame[frame]) !== id || (this.shape.hidesKernel && symbols.kinds[symbol] === KERNEL)) return [];
      return { name: symbols.names[symbol], id: symbols.functionId(symbol), weight: weight[call], before: before[call] };
    }));
  }

  /** @param {string} id */
  #countedNeighbours(id) {
    const { symbols, tree } = this;
    const { functions, functionIds } = symbols;
    const wanted = symbols.functionById.get(id);
    const isWanted = (/** @type {number} */ node) => functions[tree.symbol[node]] === wanted;
    // Markers take the keys after those of the functions.
    const keyOf = (/** @type {number} */ symbol) =>
      symbols.kinds[symbol] === MARKER ? functionIds.length + symbol : functions[symbol];
    /** @param {(node: number) => number} neighbourOf @returns {Neighbour[]} */
    const list = (neighbourOf) => {
      /** @type {Map<number, number>} */
      const found = new Map();
      const sums = tally(tree, functionIds.length + functions.length, (node) => {
        const neighbour = neighbourOf(node);
        if (neighbour <= 0) return -1;
        const key = keyOf(tree.symbol[neighbour]);
        found.set(key, tree.symbol[neighbour]);
        return key;
      });
      return [...found].map(([key, symbol]) => ({
        name: symbols.names[symbol], id: symbols.functionId(symbol), weight: sums.total[key], before: sums.totalBefore[key],
      }));
    };
    return [list((node) => (isWanted(node) ? tree.parent[node] : -1)), list((node) => (isWanted(tree.parent[node]) ? node : -1))];
  }

  /** The lines on which a function's self time falls, hottest first. @param {string} id */
  lines(id) {
    const { files, frames } = this.doc;
    const wanted = this.symbols.functionById.get(id);
    /** @type {Map<string, {file: string, line: number, weight: number}>} */
    const byPlace = new Map();
    (this.isFiltered ? this.#frameWeights() : frames.self).forEach((weight, frame) => {
      if (!weight || !frames.line[frame] || this.symbols.functions[this.symbols.ofFrame[frame]] !== wanted) return;
      const [file, line] = [files[frames.file[frame]], frames.line[frame]];
      const key = `${line} ${file}`;
      byPlace.set(key, { file, line, weight: weight + (byPlace.get(key)?.weight ?? 0) });
    });
    return [...byPlace.values()].sort((a, b) => b.weight - a.weight);
  }

  #frameWeights() {
    const { frames, nodes } = this.doc;
    const weights = frames.name.map(() => 0);
    forEachSample(this.doc, this.shape, (leaf, weight) => {
      let node = leaf;
      while (this.shape.hidesKernel && node >= 0 && frames.kind[nodes.frame[node]] === KERNEL) node = nodes.parent[node];
      if (node >= 0) weights[nodes.frame[node]] += weight;
    });
    return weights;
  }
}
