// The formats that an offline file writes without a server.

import { SUFFIXES } from "./symbols.js";

/** @import {Profile} from "./profile.js" */

/** @typedef {{path: string[], isInverted: boolean, collapses: boolean}} Zoom */

/** Whether the graph draws a stack inside the box that it has zoomed into. @param {Profile} profile @param {number[]} stack @param {Zoom} zoom */
function isInside({ symbols }, stack, { path, isInverted, collapses }) {
  /** @type {number[]} */
  const drawn = [];
  for (const symbol of path.length > 0 ? stack : []) {
    const called = symbols.functions[symbol];
    const earlier = collapses && called >= 0 ? drawn.findIndex((outer) => symbols.functions[outer] === called) : -1;
    if (earlier < 0) drawn.push(symbol);
    else drawn.length = earlier + 1;
  }
  if (isInverted) drawn.reverse();
  return path.every((step, depth) => depth < drawn.length && symbols.step(drawn[depth]) === step);
}

/** Each distinct stack, as symbols from the root. @param {Profile} profile @param {Zoom} [zoom] */
function stacksOf(profile, zoom) {
  const { tree } = profile;
  const stacks = [];
  for (let leaf = 1; leaf < tree.end.length; leaf++) {
    if (tree.self[leaf] + tree.selfBefore[leaf] === 0) continue;
    const symbols = [];
    for (let node = leaf; node > 0; node = tree.parent[node]) symbols.push(tree.symbol[node]);
    stacks.push({ symbols: symbols.reverse(), weight: tree.self[leaf], before: tree.selfBefore[leaf] });
  }
  return zoom ? stacks.filter(({ symbols }) => isInside(profile, symbols, zoom)) : stacks;
}

/** @param {Profile} profile */
function suffixedNames({ symbols }) {
  return symbols.names.map((name, symbol) => name + SUFFIXES[symbols.kinds[symbol]]);
}

/** With the numbers that the server would write. @param {Profile} profile @param {Zoom} [zoom] */
export function foldedText(profile, zoom) {
  const names = suffixedNames(profile).map((name) => name.replaceAll(";", ":").replace(/\p{Cc}/gu, " "));
  const lines = stacksOf(profile, zoom).map(({ symbols, weight, before }) => {
    const numbers = (profile.isDiff ? [before, weight] : [weight]).map((value) => Math.round(value / profile.doc.event.step));
    return `${symbols.map((symbol) => names[symbol]).join(";")} ${numbers.join(" ")}\n`;
  });
  return lines.sort().join("");
}

/** @param {Profile} profile @param {Zoom} [zoom] */
export function speedscopeText(profile, zoom) {
  const stacks = stacksOf(profile, zoom);
  return JSON.stringify({
    $schema: "https://www.speedscope.app/file-format-schema.json",
    exporter: "pilotlight",
    name: profile.doc.title,
    shared: { frames: suffixedNames(profile).map((name) => ({ name })) },
    profiles: [{
      type: "sampled",
      name: profile.doc.event.title,
      unit: profile.unit === "count" ? "none" : profile.unit,
      startValue: 0,
      endValue: stacks.reduce((sum, { weight }) => sum + weight, 0),
      samples: stacks.map((stack) => stack.symbols),
      weights: stacks.map((stack) => stack.weight),
    }],
  });
}
