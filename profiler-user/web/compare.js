// The baseline of a diff: another range, other labels or another file.

import { MatcherField } from "./completion.js";
import { byId, fill, offer, onClick, press, reflect, typed } from "./dom.js";
import { threeDigits } from "./format.js";
import { requiredValue, withLabel } from "./matchers.js";
import { rangeText } from "./range.js";
import { currentState, hasBaseline, update } from "./state.js";
import { ageText, parseAge, parseSpan, spanParameters } from "./time.js";

/** @import {State} from "./state.js" */
/** @import {About, Comparison, Source} from "./types.js" */

const NO_BASELINE = { baseline_since: "", baseline_until: "", baseline_match: "", normalize: "" };
const SHIFTS = [["before", "Just before"], ["1h", "An hour earlier"], ["1d", "A day earlier"], ["7d", "A week earlier"], ["same", "The same range"]];
const NORMALIZATIONS = [["time", "by time"], ["typical", "by the typical function"], ["share", "to equal totals"], ["none", "not at all"]];
/** Accepts every sample, where an empty filter would mean "as the selection". */
const EVERYTHING = "{}";

/** The selection's range, moved back. A range that follows the clock gets a baseline that does. @param {State} state @param {string} shift */
function shifted(state, shift) {
  const now = Date.now();
  const span = parseSpan(state.since, state.until, now);
  if (!span || shift === "same") return { baseline_since: "", baseline_until: "", baseline_match: state.baseline_match || state.match || EVERYTHING };
  const ms = parseAge(shift) ?? span.until - span.since;
  const moved = { since: span.since - ms, until: span.until - ms };
  const followsClock = parseAge(state.since) !== null && parseAge(state.until) !== null;
  const { since, until } = followsClock ? { since: ageText(now - moved.since), until: ageText(now - moved.until) } : spanParameters(moved);
  return { baseline_since: since, baseline_until: until };
}

/** @param {About} about */
export function toggleCompare({ mode, files }) {
  const state = currentState();
  if (mode === "offline") return;
  if (hasBaseline(state)) update(NO_BASELINE);
  else if (mode === "agent") update(shifted(state, "before"));
  else if (files.length < 2) update({ baseline_match: state.match || EVERYTHING });
  else {
    const after = requiredValue(state.match, "file") ?? files[files.length - 1];
    const before = files.find((file) => file !== after);
    update({ match: withLabel(state.match, "file", after), baseline_match: withLabel(state.match, "file", before) });
  }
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

/** @param {About} about */
export const fileOptions = ({ files }) => [["", files.length > 1 ? `All ${files.length} files` : "All files"], ...files.map((name) => [name, name])];

/** @param {State} state @param {About} about @param {Comparison | null | undefined} comparison */
export function renderCompare(state, about, comparison) {
  byId("baseline").hidden = !hasBaseline(state) || about.mode === "offline";
  press("compare", hasBaseline(state));
  const { baseline_since: since, baseline_until: until } = state;
  offer(range, SHIFTS, since || until ? rangeText(since, until) : "same");
  offer(file, fileOptions(about), requiredValue(state.baseline_match, "file") ?? "");
  offer(normalize, NORMALIZATIONS, comparison?.normalization ?? (state.normalize || "time"));
  reflect(filter, state.baseline_match);
  fill(byId("scale"), comparison ? `×${threeDigits(comparison.scale)}` : "");
}
