// The formats that an offline file writes without a server.

import { SUFFIXES } from "./symbols.js";

/** @import {Profile} from "./profile.js" */

/** Each distinct stack, as symbols from the root. @param {Profile} profile */
function stacksOf({ tree }) {
  const stacks = [];
  for (let leaf = 1; leaf < tree.end.length; leaf++) {
    if (tree.self[leaf] + tree.selfBefore[leaf] === 0) continue;
    const symbols = [];
    for (let node = leaf; node > 0; node = tree.parent[node]) symbols.push(tree.symbol[node]);
    stacks.push({ symbols: symbols.reverse(), weight: tree.self[leaf], before: tree.selfBefore[leaf] });
  }
  return stacks;
}

/** @param {Profile} profile */
function suffixedNames({ symbols }) {
  return symbols.names.map((name, symbol) => name + SUFFIXES[symbols.kinds[symbol]]);
}

/** CPU time is written as samples, and time off the CPU as microseconds. @param {Profile} profile */
export function foldedText(profile) {
  const timeDivisor = profile.doc.event.name === "off-cpu" ? 1000 : profile.sampleWeight;
  const divisor = profile.unit === "nanoseconds" ? timeDivisor : 1;
  const names = suffixedNames(profile).map((name) => name.replaceAll(";", ":").replace(/\p{Cc}/gu, " "));
  const lines = stacksOf(profile).map(({ symbols, weight, before }) => {
    const numbers = (profile.isDiff ? [before, weight] : [weight]).map((value) => Math.round(value / divisor));
    return `${symbols.map((symbol) => names[symbol]).join(";")} ${numbers.join(" ")}\n`;
  });
  return lines.sort().join("");
}

/** @param {Profile} profile */
export function speedscopeText(profile) {
  const stacks = stacksOf(profile);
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
      endValue: profile.tree.total[0],
      samples: stacks.map((stack) => stack.symbols),
      weights: stacks.map((stack) => stack.weight),
    }],
  });
}
