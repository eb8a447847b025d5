// The page's trees against the plainest reading of the same stacks, for many seeded profiles.

import assert from "node:assert/strict";
import { test } from "node:test";

import { follow, layOut, pathTo } from "../../profiler-user/crates/formats/web/boxes.js";
import { Profile } from "../../profiler-user/crates/formats/web/profile.js";
import { KERNEL, MARKER, SUFFIXES, functionId } from "../../profiler-user/crates/formats/web/symbols.js";
import { foldedText } from "../../profiler-user/crates/formats/web/writers.js";
import { seededRandom } from "../support/stacks.js";

const SEEDS = 150;
const NAMES = ["a", "b", "c", "d", "process"];

/** A document in which no two stacks share a node, so all merging is the page's. */
function documentOf(stacks) {
  const frames = { name: [], kind: [], file: [], line: [], self: [] };
  const nodes = { parent: [], frame: [] };
  const samples = { node: [], labels: [], weight: [], before: [] };
  const push = (columns, row) => Object.entries(row).map(([key, value]) => columns[key].push(value))[0] - 1;
  for (const { path, ...sample } of stacks) {
    const node = path.reduce((parent, { name, kind, line }) =>
      push(nodes, { parent, frame: push(frames, { name: NAMES.indexOf(name), kind, line, file: 1, self: 0 }) }), -1);
    push(samples, { node, ...sample });
  }
  return { names: NAMES, files: ["", "x.c"], frames, nodes, samples, event: { unit: "count", step: 1 }, total: { samples: 1, weight: 1 } };
}

function randomCase(seed) {
  const random = seededRandom(seed);
  const frame = () => ({ name: NAMES[random(4)], kind: random(3), line: 1 + random(3) });
  const all = Array.from({ length: 1 + random(40) }, () => ({
    path: [{ name: "process", kind: MARKER, line: 0 }, ...Array.from({ length: random(8) }, frame)],
    labels: random(2), weight: 1 + random(50), before: random(2) * random(50),
  }));
  const shape = { keptLabels: [true, random(2) === 0], hidesKernel: random(2) === 0 };
  const stacks = all.filter(({ labels }) => shape.keptLabels[labels]).map((stack) =>
    ({ ...stack, path: stack.path.filter(({ kind }) => !shape.hidesKernel || kind !== KERNEL) }));
  return { profile: new Profile(documentOf(all), shape), stacks };
}

function property(name, check) {
  test(name, () => {
    for (let seed = 0; seed < SEEDS; seed++) {
      assert.doesNotThrow(() => check(randomCase(seed)), `seed ${seed}`);
    }
  });
}

const idOf = ({ name, kind }) => functionId(name, kind === KERNEL);

/** Adds each stack's weight once to each key that it has. */
function sums(stacks, keysOf, side = "weight") {
  const totals = new Map();
  for (const stack of stacks.filter((each) => each[side] > 0)) {
    for (const key of new Set(keysOf(stack.path))) totals.set(key, (totals.get(key) ?? 0) + stack[side]);
  }
  return totals;
}

const mapOf = (items, keyOf, valueOf) => new Map(items.filter(valueOf).map((item) => [keyOf(item), valueOf(item)]));

function allBoxes(root) {
  const boxes = [...root.children];
  for (const box of boxes) boxes.push(...box.children);
  return boxes;
}

function collapsed(path) {
  return path.reduce((kept, frame) => {
    const earlier = kept.findIndex((outer) => idOf(outer) === idOf(frame));
    return earlier < 0 ? [...kept, frame] : kept.slice(0, earlier + 1);
  }, []);
}

for (const [isInverted, collapses] of [[false, false], [true, false], [false, true], [true, true]]) {
  property(`a box holds the stacks that begin with its path (inverted ${isInverted}, collapsed ${collapses})`, ({ profile, stacks }) => {
    const prefixes = (path) => {
      const steps = (collapses ? collapsed(path) : path).map(({ kind, name }) => `${kind}.${name}`);
      if (isInverted) steps.reverse();
      return steps.map((_, depth) => steps.slice(0, depth + 1).join());
    };
    const root = profile.root(isInverted, collapses);
    const boxes = allBoxes(root);
    const measured = (key) => mapOf(boxes, (box) => pathTo(box, profile.symbols).join(), (box) => box[key]);
    assert.deepEqual(measured("total"), sums(stacks, prefixes));
    assert.deepEqual(measured("totalBefore"), sums(stacks, prefixes, "before"));
    assert.deepEqual(measured("self"), sums(stacks, (path) => [prefixes(path).at(isInverted ? 0 : -1)]));
    for (const box of boxes) assert.equal(follow(root, profile.symbols, pathTo(box, profile.symbols)), box);
  });
}

property("a function counts once in a stack, with its inlined copies", ({ profile, stacks }) => {
  const measured = (key) => mapOf(profile.rows, (row) => row.id, (row) => row[key]);
  assert.deepEqual(measured("total"), sums(stacks, (path) => path.slice(1).map(idOf)));
  assert.deepEqual(measured("self"), sums(stacks, (path) => path.slice(1).slice(-1).map(idOf)));
});

property("callers, callees, lines and searches count each stack once", ({ profile, stacks }) => {
  const beside = (offset) => (path) => path.filter((_, index) => path[index - offset] && idOf(path[index - offset]) === "a").map(idOf);
  const { callers, callees } = profile.neighbours("a");
  const weights = (list) => mapOf(list, ({ id, name }) => id || name, ({ weight }) => weight);
  assert.deepEqual(weights(callers), sums(stacks, beside(-1)));
  assert.deepEqual(weights(callees), sums(stacks, beside(1)));
  assert.deepEqual(
    mapOf(profile.lines("a"), ({ line }) => line, ({ weight }) => weight),
    sums(stacks, (path) => path.slice(-1).filter((frame) => idOf(frame) === "a").map(({ line }) => line)));
  const matched = sums(stacks, (path) => path.filter(({ name }) => name === "a" || name === "b").map(() => "matched"));
  assert.equal(profile.search(/^[ab]$/).weight, matched.get("matched") ?? 0);
});

property("folded text has one line for each distinct stack", ({ profile, stacks }) => {
  const lines = sums(stacks, (path) => [path.map(({ name, kind }) => name + SUFFIXES[kind]).join(";")]);
  assert.equal(foldedText(profile), [...lines].map(([stack, weight]) => `${stack} ${weight}\n`).sort().join(""));
});

property("a zoomed download holds what its box holds, in every shape", ({ profile }) => {
  for (const [isInverted, collapses] of [[false, false], [true, false], [false, true], [true, true]]) {
    for (const box of allBoxes(profile.root(isInverted, collapses)).slice(0, 6)) {
      const lines = foldedText(profile, { path: pathTo(box, profile.symbols), isInverted, collapses }).split("\n").filter(Boolean);
      assert.equal(lines.reduce((sum, line) => sum + Number(line.split(" ")[1]), 0), box.total);
    }
  }
});

property("every box of a pixel or more is placed under its parent, and none overlap", ({ profile }) => {
  if (profile.isEmpty) return;
  const [root, width, rounding] = [profile.root(false, false), 40, 1e-9];
  const rows = layOut(root, width);
  assert.equal(rows.flat().length - 1, allBoxes(root).filter((box) => box.size * (width / root.size) >= 1).length);
  for (const row of rows.slice(1)) {
    row.forEach((placed, index) => {
      const above = rows[placed.depth - 1].find(({ box }) => box === placed.box.parent);
      assert.ok(placed.x >= above.x && placed.x + placed.width <= above.x + above.width + rounding);
      assert.ok(index === 0 || row[index - 1].x + row[index - 1].width <= placed.x + rounding);
    });
  }
});

test("a stack of 100,000 frames overflows nothing", () => {
  const path = Array.from({ length: 100_000 }, (_, depth) => ({ name: NAMES[depth % 2], kind: 0, line: 1 }));
  const profile = new Profile(documentOf([{ path, labels: 0, weight: 7, before: 0 }]), { hidesKernel: true });
  for (const isInverted of [false, true]) assert.equal(layOut(profile.root(isInverted, false), 100).length, path.length + 1);
  assert.equal(layOut(profile.root(false, true), 100).length, 3);
  assert.deepEqual(profile.rows.map(({ total }) => total), [7, 7]);
});
