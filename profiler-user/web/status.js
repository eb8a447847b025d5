// The bottom line: what the profile covers, what its colours mean, and what is missing from it.

import { byId, fill, make, swatch } from "./dom.js";
import { amount, grouped, growth, percent } from "./format.js";
import { changeColour, frameColour, palette } from "./palette.js";
import { KINDS, MARKER } from "./symbols.js";
import { spanText } from "./time.js";

/** @import {Profile} from "./profile.js" */

/** From this share on, a gap can change a conclusion. */
const NOTABLE_SHARE = 0.01;
const MAX_UNNAMED_FILES = 5;

/** @param {string} id @param {number} part @param {number} whole */
function renderGap(id, part, whole) {
  fill(byId(id), make("b", "", percent(part, whole)), ` ${id}`);
  byId(id).classList.toggle("notable", part > 0 && part >= whole * NOTABLE_SHARE);
}

/** @param {Profile} profile */
function keyOf({ isDiff, symbols }) {
  if (isDiff) return [[changeColour(0, 1), "grew"], [changeColour(1, 0), "shrank"], [palette().muted, "within noise"]];
  const present = new Set(symbols.kinds);
  return KINDS.flatMap((name, kind) => (kind !== MARKER && present.has(kind) ? [[frameColour(kind, name), name]] : []));
}

/** @param {Profile | null} profile */
export function renderStatus(profile) {
  byId("status").hidden = !profile || profile.isEmpty;
  if (!profile) return;
  const { doc, unit, whole, wholeBefore } = profile;
  const total = profile.isDiff ? `${amount(wholeBefore, unit)} → ${amount(whole, unit)} (${growth(wholeBefore, whole)})` : amount(whole, unit);
  // Folded stacks name no event, so their weights are just their samples.
  const isBare = doc.event.title === "samples";
  const facts = [
    !isBare && !profile.shape.keptLabels && `${grouped(doc.total.samples)} samples`,
    !isBare && doc.event.title,
    doc.since_ms && doc.until_ms && spanText({ since: doc.since_ms, until: doc.until_ms }),
  ];
  fill(byId("summary"), make("b", "", total), isBare && " samples", ...facts.map((fact) => (fact ? ` · ${fact}` : false)));
  fill(byId("key"), ...keyOf(profile).map(([colour, name]) => make("span", "", swatch(colour), name)));
  renderGap("lost", doc.lost, doc.total.samples + doc.lost);
  renderGap("truncated", doc.truncated, doc.total.weight);
  renderGap("unnamed", doc.unnamed, doc.total.weight);
  fill(byId("unnamed-files"), ...doc.unnamed_files.slice(0, MAX_UNNAMED_FILES).map(({ path, weight }) =>
    make("li", "", make("b", "", percent(weight, doc.total.weight)), ` ${path || "generated code"}`)));
}
