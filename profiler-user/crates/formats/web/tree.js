// Merges a document's nodes into a call tree of symbols. Stacks are deep, so nothing recurses.

import { KERNEL } from "./symbols.js";

/** @import {Symbols} from "./symbols.js" */
/** @import {TreeDocument} from "./types.js" */

/**
 * Nodes are in preorder: 0 is the root, and the nodes below `n` are those from `n + 1` to before `end[n]`.
 * `frame` is the heaviest of the frames that a node merges.
 * @typedef {Record<"parent" | "end" | "symbol" | "frame", Int32Array>
 *   & Record<"self" | "total" | "selfBefore" | "totalBefore", Float64Array>} Tree
 */

/**
 * @typedef {object} Shape
 * @property {boolean[] | null} [keptLabels] For each label set, whether its samples count.
 * @property {boolean} [hidesKernel]
 * @property {boolean} [collapses] A call to a function that is on the stack continues that frame.
 */

/** Calls `visit` with each sample that counts. @param {TreeDocument} doc @param {Shape} shape
 * @param {(node: number, weight: number, before: number) => void} visit */
export function forEachSample({ samples }, { keptLabels }, visit) {
  for (let index = 0; index < samples.node.length; index++) {
    if (keptLabels && !keptLabels[samples.labels[index]]) continue;
    visit(samples.node[index], samples.weight[index], samples.before?.[index] ?? 0);
  }
}

/** Adds each node's value to its parent's. @param {Float64Array | Int32Array} values @param {ArrayLike<number>} parent */
function sumUpward(values, parent) {
  for (let node = values.length - 1; node >= 0; node--) {
    if (parent[node] >= 0) values[parent[node]] += values[node];
  }
}

/** Nodes in the order of their making, found by parent and symbol in an open-addressed table. */
class Merger {
  count = 1;

  /** @param {number} capacity @param {Symbols} symbols */
  constructor(capacity, symbols) {
    this.functions = symbols.functions;
    this.parent = new Int32Array(capacity).fill(-1, 0, 1);
    this.symbol = new Int32Array(capacity).fill(symbols.root, 0, 1);
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * capacity)));
  }

  /** @param {number} parent @param {number} symbol @param {boolean} collapses */
  child(parent, symbol, collapses) {
    const mask = this.slots.length - 1;
    const hash = Math.imul(Math.imul(parent, 0x9e3779b1) ^ symbol, 0x85ebca6b);
    let slot = (hash ^ (hash >>> 15)) & mask;
    for (let node; (node = this.slots[slot]) !== 0; slot = (slot + 1) & mask) {
      if (this.parent[node] === parent && this.symbol[node] === symbol) return node;
    }
    if (collapses && this.functions[symbol] >= 0) {
      for (let node = parent; node > 0; node = this.parent[node]) {
        if (this.functions[this.symbol[node]] === this.functions[symbol]) return node;
      }
    }
    this.parent[this.count] = parent;
    this.symbol[this.count] = symbol;
    return (this.slots[slot] = this.count++);
  }

  /** Each node's place in preorder, and the size of its subtree. */
  preorder() {
    const [size, place, next] = [1, 0, 1].map((first) => new Int32Array(this.count).fill(first));
    sumUpward(size, this.parent);
    for (let node = 1; node < this.count; node++) {
      place[node] = next[this.parent[node]];
      next[this.parent[node]] += size[node];
      next[node] = place[node] + 1;
    }
    return { size, place };
  }
}

/** @param {TreeDocument} doc @param {Symbols} symbols @param {Shape} shape @returns {Tree} */
export function buildTree(doc, symbols, shape) {
  const { nodes } = doc;
  const sizes = new Float64Array(nodes.parent.length);
  forEachSample(doc, shape, (node, weight, before) => (sizes[node] += weight + before));
  sumUpward(sizes, nodes.parent);

  const merger = new Merger(sizes.length + 1, symbols);
  const merged = new Int32Array(sizes.length);
  const heaviest = new Int32Array(sizes.length + 1).fill(-1);
  for (let node = 0; node < sizes.length; node++) {
    if (sizes[node] === 0) continue;
    const symbol = symbols.ofFrame[nodes.frame[node]];
    merged[node] = nodes.parent[node] < 0 ? 0 : merged[nodes.parent[node]];
    if (shape.hidesKernel && symbols.kinds[symbol] === KERNEL) continue;
    const into = (merged[node] = merger.child(merged[node], symbol, Boolean(shape.collapses)));
    if (heaviest[into] < 0 || sizes[node] > sizes[heaviest[into]]) heaviest[into] = node;
  }

  const { size, place } = merger.preorder();
  const [parent, end, symbol, frame] = [0, 1, 2, 3].map(() => new Int32Array(merger.count));
  for (let node = 0; node < merger.count; node++) {
    const at = place[node];
    parent[at] = node ? place[merger.parent[node]] : -1;
    end[at] = at + size[node];
    symbol[at] = merger.symbol[node];
    frame[at] = node ? nodes.frame[heaviest[node]] : -1;
  }
  const [self, selfBefore] = [new Float64Array(merger.count), new Float64Array(merger.count)];
  forEachSample(doc, shape, (node, weight, before) => {
    const at = node < 0 ? 0 : place[merged[node]];
    self[at] += weight;
    selfBefore[at] += before;
  });
  const [total, totalBefore] = [self.slice(), selfBefore.slice()];
  sumUpward(total, parent);
  sumUpward(totalBefore, parent);
  return { parent, end, symbol, frame, self, total, selfBefore, totalBefore };
}

/**
 * Sums the nodes of each key, with a stack counted once however often the key is on it.
 * @param {Tree} tree @param {number} keyCount @param {(node: number) => number} keyOf -1 for none.
 */
export function tally(tree, keyCount, keyOf) {
  const [self, total, selfBefore, totalBefore] = [0, 1, 2, 3].map(() => new Float64Array(keyCount));
  const countedUntil = new Int32Array(keyCount);
  for (let node = 1; node < tree.end.length; node++) {
    const key = keyOf(node);
    if (key < 0) continue;
    self[key] += tree.self[node];
    selfBefore[key] += tree.selfBefore[node];
    if (node < countedUntil[key]) continue;
    countedUntil[key] = tree.end[node];
    total[key] += tree.total[node];
    totalBefore[key] += tree.totalBefore[node];
  }
  return { self, total, selfBefore, totalBefore };
}
