// The baseline of a diff: another range, other labels or another file.

import { MatcherField } from "./completion.js";
import { byId, fill, offer, onClick, press, reflect, typed } from "./dom.js";
import { EVERYTHING, comparedFiles, fileOptions } from "./files.js";
import { threeDigits } from "./format.js";
import { requiredValue, withLabel } from "./matchers.js";
import { rangeText } from "./range.js";
import { currentState, hasBaseline, hasBaselineRange, update } from "./state.js";
import { ageText, parseAge, parseSpan, spanParameters } from "./time.js";

/** @import {Loaded} from "./loader.js" */
/** @import {State} from "./state.js" */
/** @import {About, Source} from "./types.js" */

const NO_BASELINE = { baseline_since: "", baseline_until: "", baseline_match: "", normalize: "" };
const SHIFTS = [["before", "Just before"], ["1h", "An hour earlier"], ["1d", "A day earlier"], ["7d", "A week earlier"], ["same", "The same range"]];
const NORMALIZATIONS = [["time", "by time"], ["typical", "by the typical function"], ["share", "to equal totals"], ["none", "not at all"]];
/** Blocks differ a little in length. Without this margin, a baseline could take in one more. */
const EDGE_SHARE = 0.01;

/** What the sides that are shown really cover. @type {Loaded["covered"]} */
let covered = null;

/**
 * The selection's range, moved back. A range that follows the clock gets a baseline that does; any
 * other is measured from the blocks that it really covers.
 * @param {State} state @param {string} shift
 */
function shifted(state, shift) {
  const now = Date.now();
  const followsClock = parseAge(state.since) !== null && parseAge(state.until) !== null;
  const blocks = followsClock ? null : covered?.selection;
  const span = blocks ?? parseSpan(state.since, state.until, now);
  if (!span || shift === "same") return { baseline_since: "", baseline_until: "", baseline_match: state.baseline_match || state.match || EVERYTHING };
  const length = span.until - span.since;
  const [ms, margin] = [parseAge(shift) ?? length, blocks ? Math.min(500, length * EDGE_SHARE) : 0];
  const moved = { since: span.since - ms + margin, until: span.until - ms - margin };
  const { since, until } = followsClock ? { since: ageText(now - moved.since), until: ageText(now - moved.until) } : spanParameters(moved);
  return { baseline_since: since, baseline_until: until };
}

/** @param {About} about */
export function toggleCompare(about) {
  const state = currentState();
  if (about.mode === "offline") return;
  if (hasBaseline(state)) update(NO_BASELINE);
  else update(about.mode === "agent" ? shifted(state, "before") : comparedFiles(state, about));
}

function swapSides() {
  const state = currentState();
  const { since, until, match, baseline_since, baseline_until, baseline_match } = state;
  update({
    ...((baseline_since || baseline_until) && { since: baseline_since, until: baseline_until, baseline_since: since, baseline_until: until || "now", live: "" }),
    ...(baseline_match && { match: baseline_match === EVERYTHING ? "" : baseline_match, baseline_match: match || EVERYTHING }),
  });
}

const range = typed("baseline-range", HTMLSelectElement);
const file = typed("baseline-file", HTMLSelectElement);
const normalize = typed("normalize", HTMLSelectElement);
const filter = typed("baseline-match", HTMLInputElement);

/** @param {Source} source @param {About} about */
export function setUpCompare(source, about) {
  new MatcherField(filter, source, (text) => {
    const state = { ...currentState(), baseline_match: text };
    update({ baseline_match: hasBaseline(state) ? text : EVERYTHING });
  });
  range.addEventListener("change", () => update({ ...shifted(currentState(), range.value), timeline_since: "", timeline_until: "" }));
  file.addEventListener("change", () =>
    update({ baseline_match: withLabel(currentState().baseline_match, "file", file.value || undefined) || EVERYTHING }));
  normalize.addEventListener("change", () => update({ normalize: normalize.value }));
  onClick("compare", () => toggleCompare(about));
  onClick("stop-comparing", () => update(NO_BASELINE));
  onClick("swap", swapSides);
}

/** @param {State} state @param {About} about @param {Loaded} loaded */
export function renderCompare(state, about, loaded) {
  const comparison = loaded.profile?.doc.comparison;
  covered = loaded.covered;
  byId("baseline").hidden = !hasBaseline(state) || about.mode === "offline";
  press("compare", hasBaseline(state));
  offer(range, SHIFTS, hasBaselineRange(state) ? rangeText(state.baseline_since, state.baseline_until, covered?.baseline) : "same");
  offer(file, fileOptions(about, false), requiredValue(state.baseline_match, "file") ?? "", "As the filter says");
  file.hidden = about.files.length < 2;
  offer(normalize, NORMALIZATIONS, comparison?.normalization ?? (state.normalize || (about.mode === "agent" ? "time" : "none")));
  reflect(filter, state.baseline_match);
  fill(byId("scale"), comparison && comparison.scale !== 1 ? `×${threeDigits(comparison.scale)}` : "");
}
