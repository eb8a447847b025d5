// The bottom line: what the profile covers, what its colours mean, and what is missing from it.

import { byId, fill, make, swatch } from "./dom.js";
import { BARE } from "./files.js";
import { amount, grouped, growth, percent, threeDigits } from "./format.js";
import { changeColour, frameColour, palette } from "./palette.js";
import { KINDS, MARKER } from "./symbols.js";
import { spanText } from "./time.js";

/** @import {Profile} from "./profile.js" */

/** From this share on, a gap can change a conclusion. */
const NOTABLE_SHARE = 0.01;
const MAX_UNNAMED_FILES = 5;
/** @type {Record<string, string>} */
const SCALED = { time: "to the same length of time", share: "to the same total", typical: "by the typical function" };

/** @param {string} id @param {number} part @param {number} whole @param {Profile} profile */
function renderGap(id, part, whole, { shape }) {
  fill(byId(id), make("b", "", percent(part, whole)), ` ${id}${shape.keptLabels ? " in the file" : ""}`);
  byId(id).classList.toggle("notable", part > 0 && part >= whole * NOTABLE_SHARE);
}

/** @param {Profile} profile */
function keyOf({ isDiff, symbols }) {
  if (isDiff) return [[changeColour(0, 1), "grew"], [changeColour(1, 0), "shrank"], [palette().muted, "within noise"]];
  const present = new Set(symbols.kinds);
  return KINDS.flatMap((name, kind) => (kind !== MARKER && present.has(kind) ? [[frameColour(kind, name), name]] : []));
}

/** Both totals as they were measured, and then what scaling makes of them. @param {Profile} profile @param {string} noun */
function totalsOf({ doc: { comparison }, unit, whole, wholeBefore }, noun) {
  if (!comparison) return [make("b", "", amount(whole, unit)), noun];
  const { scale, normalization } = comparison;
  const [both, change] = [`${amount(wholeBefore / scale, unit)} → ${amount(whole, unit)}`, growth(wholeBefore, whole)];
  if (scale === 1 || wholeBefore === 0) return [make("b", "", `${both} (${change})`), noun];
  const basis = SCALED[normalization] ?? "to the same number of runs";
  return [make("b", "", both), `${noun} · `, make("b", "", change), ` with the baseline scaled ×${threeDigits(scale)}, ${basis}`];
}

/** A file that does not say what it lost, or is cut off, may have lost any share. @param {Profile} profile */
function renderLost(profile) {
  const { doc } = profile;
  renderGap("lost", doc.lost, doc.total.samples + doc.lost, profile);
  if (doc.event.name !== BARE && doc.total.samples > 0 && !doc.has_uncounted_loss) return;
  fill(byId("lost"), "lost: ", make("b", "", "unknown"));
  byId("lost").classList.toggle("notable", doc.has_uncounted_loss);
}

/** @param {Profile | null} profile */
export function renderStatus(profile) {
  byId("status").hidden = !profile || profile.isEmpty;
  if (!profile) return;
  const { doc } = profile;
  // Folded stacks name no event, so their weights are just their samples.
  const isBare = doc.event.name === BARE;
  const facts = [
    !isBare && !profile.shape.keptLabels && doc.total.samples > 0 && `${grouped(doc.total.samples)} samples`,
    !isBare && doc.event.title,
    doc.since_ms && doc.until_ms && spanText({ since: doc.since_ms, until: doc.until_ms }),
  ];
  fill(byId("summary"), ...totalsOf(profile, isBare ? " samples" : ""), ...facts.map((fact) => (fact ? ` · ${fact}` : false)));
  fill(byId("key"), ...keyOf(profile).map(([colour, name]) => make("span", "", swatch(colour), name)));
  renderLost(profile);
  renderGap("truncated", doc.truncated, doc.total.weight, profile);
  renderGap("unnamed", doc.unnamed, doc.total.weight, profile);
  fill(byId("unnamed-files"), ...doc.unnamed_files.slice(0, MAX_UNNAMED_FILES).map(({ path, weight }) =>
    make("li", "", make("b", "", percent(weight, doc.total.weight)), ` ${path || "generated code"}`)));
}
