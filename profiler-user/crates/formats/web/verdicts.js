// Which changes in a diff are real. The server judges each function, and the page has no limit for
// noise of its own: a part of a function follows that function's verdict.

import { MARKER } from "./symbols.js";

/** @import {Box} from "./boxes.js" */
/** @import {Symbols} from "./symbols.js" */
/** @import {Change} from "./types.js" */

/** A part that changed by less, for its size, than this share of what its function did, is no cause. */
const LEAST_PART = 0.5;

/** From -1 for gone to 1 for new. @param {number} before @param {number} after */
const relative = (before, after) => (after - before) / (after + before) || 0;

export class Verdicts {
  #changes;

  /** @param {Change[]} changes */
  constructor(changes) {
    this.#changes = new Map(changes.map((change) => [change.name, change]));
  }

  /**
   * Whether a part of a function shares in a real change of its self or its total value.
   * @param {string} id @param {"self" | "total"} value @param {number} before @param {number} after
   */
  isReal(id, value, before, after) {
    const change = this.#changes.get(id);
    if (!change?.[`${value}_significant`]) return false;
    return relative(before, after) / relative(change[`before_${value}`], change[`after_${value}`]) >= LEAST_PART;
  }

  /** @param {Box} box @param {Symbols} symbols @returns {boolean} */
  colours(box, symbols) {
    const { total, totalBefore, self, selfBefore, running } = box;
    if (running) return this.isReal(symbols.functionId(running.symbol), "self", totalBefore, total);
    const isSameWay = (/** @type {number} */ change) => change * (total - totalBefore) > 0;
    if (symbols.kinds[box.symbol] === MARKER) {
      return box.children.some((child) => isSameWay(child.total - child.totalBefore) && this.colours(child, symbols));
    }
    const id = symbols.functionId(box.symbol);
    return this.isReal(id, "total", totalBefore, total) || (isSameWay(self - selfBefore) && this.isReal(id, "self", selfBefore, self));
  }
}
