// Self and total values in words, for the graph's tooltip.

import { make, swatch } from "./dom.js";
import { amount, growth, percent, place } from "./format.js";
import { frameColour } from "./palette.js";
import { KINDS, MARKER, PRUNED } from "./symbols.js";

const MAX_NAME_CHARACTERS = 600;
/** @type {Map<string, string>} */
const MARKER_NOTES = new Map([
  [PRUNED, "Stacks too rare to keep apart here. Zoom in, or choose a shorter range."],
  ["[not in the heap profile]", "The rest of what the victim had in RAM: code, stacks, an allocator's slack, and all that was not sampled."],
  ["[truncated]", "Stacks that do not reach their thread's entry point."],
]);

/**
 * @param {import("./profile.js").Profile} profile @param {import("./boxes.js").Box} box
 * @returns {import("./dom.js").Child[]}
 */
export function describeBox({ doc, symbols, unit, whole, isDiff }, box) {
  const [name, kind, frame] = [symbols.names[box.symbol], symbols.kinds[box.symbol], box.tree.frame[box.node]];
  const source = frame < 0 ? "" : place(doc.files[doc.frames.file[frame]], doc.frames.line[frame]);
  const note = kind === MARKER ? MARKER_NOTES.get(name) : [KINDS[kind], source].filter(Boolean).join(" · ");
  /** @param {string} title @param {number} before @param {number} after */
  const row = (title, before, after) => make("tr", "",
    make("th", "", title),
    make("td", "", isDiff ? `${amount(before, unit)} → ${amount(after, unit)}` : amount(after, unit)),
    make("td", "strong", isDiff ? growth(before, after) : percent(after, whole)));
  return [
    make("div", "name", name.length > MAX_NAME_CHARACTERS ? `${name.slice(0, MAX_NAME_CHARACTERS)}…` : name),
    note ? make("div", "faint", kind !== MARKER && swatch(frameColour(kind, name)), note) : false,
    make("table", "", row("Total", box.totalBefore, box.total), row("Self", box.selfBefore, box.self)),
    kind !== MARKER && make("div", "hint", "Click to zoom · right-click for callers"),
  ];
}
