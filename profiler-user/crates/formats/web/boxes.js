// The boxes of a flame graph. Children are made on demand, so what is too narrow to see costs nothing.

/** @import {Symbols} from "./symbols.js" */
/** @import {Tree} from "./tree.js" */

export class Box {
  total = 0;
  totalBefore = 0;
  self = 0;
  selfBefore = 0;
  /** In an inverted graph, the box of the function whose self value this is a part of. @type {Box | null} */
  running = null;
  /** @type {Box[] | null} */ #children = null;

  /** @param {Tree} tree @param {number} node One that this box stands for. @param {Box | null} parent */
  constructor(tree, node, parent) {
    this.tree = tree;
    this.node = node;
    this.parent = parent;
    this.symbol = tree.symbol[node];
  }

  /** In a diff both sides give width, so that what has gone is still seen. */
  get size() {
    return this.total + this.totalBefore;
  }

  /** Widest first. */
  get children() {
    return (this.#children ??= this.expand().sort((a, b) => b.size - a.size || a.symbol - b.symbol));
  }

  /** @returns {Box[]} */
  expand() {
    const children = [];
    for (let node = this.node + 1; node < this.tree.end[this.node]; node = this.tree.end[node]) {
      children.push(callingBox(this.tree, node, this));
    }
    return children;
  }
}

/** Its children are its callers. */
class InvertedBox extends Box {
  /** Two numbers for each stack through this box: its leaf, and its next node. @type {number[]} */
  stacks = [];

  /** @param {number} leaf @param {number} next */
  add(leaf, next) {
    this.total += this.tree.self[leaf];
    this.totalBefore += this.tree.selfBefore[leaf];
    if (next > 0) this.stacks.push(leaf, next);
  }

  /** @override */
  expand() {
    const { tree, stacks } = this;
    /** @type {Map<number, InvertedBox>} */
    const bySymbol = new Map();
    for (let index = 0; index < stacks.length; index += 2) {
      const node = stacks[index + 1];
      let child = bySymbol.get(tree.symbol[node]);
      if (!child) bySymbol.set(tree.symbol[node], (child = new InvertedBox(tree, node, this)));
      child.add(stacks[index], tree.parent[node]);
      child.running = this.running ?? child;
      if (!this.parent) [child.self, child.selfBefore] = [child.total, child.totalBefore];
    }
    this.stacks = [];
    return [...bySymbol.values()];
  }
}

/** @param {Tree} tree @param {number} node @param {Box | null} parent */
function callingBox(tree, node, parent) {
  const box = new Box(tree, node, parent);
  box.total = tree.total[node];
  box.totalBefore = tree.totalBefore[node];
  box.self = tree.self[node];
  box.selfBefore = tree.selfBefore[node];
  return box;
}

/** @param {Tree} tree @param {boolean} isInverted @returns {Box} */
export function rootBox(tree, isInverted) {
  if (!isInverted) return callingBox(tree, 0, null);
  const root = new InvertedBox(tree, 0, null);
  for (let node = 0; node < tree.end.length; node++) {
    if (tree.self[node] + tree.selfBefore[node] > 0) root.add(node, node);
  }
  return root;
}

/** The last box on a zoom path that exists. @param {Box} root @param {Symbols} symbols @param {string[]} path */
export function follow(root, symbols, path) {
  let box = root;
  for (const step of path) {
    const next = box.children.find((child) => symbols.step(child.symbol) === step);
    if (!next) break;
    box = next;
  }
  return box;
}

/** @param {Box} last @param {Symbols} symbols */
export function pathTo(last, symbols) {
  const path = [];
  for (let box = last; box.parent; box = box.parent) path.push(symbols.step(box.symbol));
  return path.reverse();
}

/** @typedef {{box: Box, depth: number, x: number, width: number}} Placed */

/** The boxes of each row that are a pixel wide or more, left to right. @param {Box} top @param {number} width */
export function layOut(top, width) {
  const scale = width / top.size;
  /** @type {Placed[][]} */
  const rows = [];
  for (let row = [{ box: top, depth: 0, x: 0, width }]; row.length > 0;) {
    const depth = rows.push(row);
    const below = [];
    for (const above of row) {
      let { x } = above;
      for (const box of above.box.children) {
        if (box.size * scale < 1) break;
        below.push({ box, depth, x, width: box.size * scale });
        x += box.size * scale;
      }
    }
    row = below;
  }
  return rows;
}
