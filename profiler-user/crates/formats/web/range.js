// Choosing a range of time without the timeline: quick ranges, typed times, steps and live mode.

import { button, byId, fill, onClick, press, typed } from "./dom.js";
import { currentState, update } from "./state.js";
import { ageText, clockText, dayText, parseAge, parseSpan, parseTime, spanParameters, spanText } from "./time.js";
import { traceOf } from "./traces.js";

/** @import {State} from "./state.js" */
/** @import {Span} from "./types.js" */

const QUICK_RANGES = ["1m", "5m", "15m", "1h", "6h", "24h", "3d", "7d"];

/** @param {string} since @param {string} until @param {Span | null} [covered] Fixed times are given as the blocks that answer them. */
export function rangeText(since, until, covered) {
  const [sinceAge, untilAge] = [parseAge(since), parseAge(until)];
  if (untilAge === 0 && sinceAge !== null) return `Last ${since.replace(/^now-/, "") || "15m"}`;
  if (sinceAge && untilAge) return `${ageText(sinceAge)} to ${ageText(untilAge)} ago`;
  const span = covered ?? parseSpan(since, until);
  return span ? spanText(span) : "Choose a range";
}

/** @param {{since: string, until: string}} range */
function choose(range, live = "") {
  byId("range-menu").hidePopover();
  update({ ...range, live, timeline_since: "", timeline_until: "" });
}

/** Moves each end by a share of the range's length, but never past now. @param {number} start @param {number} end */
export function moveRange(start, end) {
  const state = currentState();
  const span = parseSpan(state.since, state.until);
  if (!span) return;
  const length = span.until - span.since;
  const [since, until] = [span.since + start * length, span.until + end * length];
  choose(until >= Date.now() ? { since: ageText(until - since), until: "" } : spanParameters({ since, until }));
}

export function toggleLive() {
  const state = currentState();
  const span = parseSpan(state.timeline_since || state.since, state.timeline_until || state.until);
  if (state.live) update({ live: "" });
  else if (!state.until && parseAge(state.since) !== null) choose({ since: state.since, until: "" }, "1");
  else choose({ since: span ? ageText(span.until - span.since) : "", until: "" }, "1");
}

/** An age stays one; any other time is shown as local. @param {string} text */
function editable(text) {
  const ms = parseTime(text, Date.now());
  return parseAge(text) !== null || Number.isNaN(ms) ? text : `${dayText(ms)} ${clockText(ms)}`;
}

/** An age stays one, as it follows the clock. @param {string} text @param {number} ms */
const parameter = (text, ms) => (parseAge(text) === null ? ms.toFixed(0) : text.trim());

export function setUpRange() {
  const [since, until] = ["since", "until"].map((id) => typed(id, HTMLInputElement));
  fill(byId("quick-ranges"), ...QUICK_RANGES.map((age) =>
    button("", () => choose({ since: age, until: "" }, currentState().live), age)));
  onClick("range", () => {
    [since.value, until.value] = [editable(currentState().since || "15m"), editable(currentState().until || "now")];
    byId("range-refused").hidden = true;
  });
  byId("range-form").addEventListener("submit", (event) => {
    event.preventDefault();
    const span = parseSpan(since.value, until.value);
    if (span) choose({ since: parameter(since.value, span.since), until: parameter(until.value, span.until) });
    const unread = [since.value, until.value].find((text) => Number.isNaN(parseTime(text, Date.now())));
    fill(byId("range-refused"), unread ? `There is no such time as “${unread}”.` : "Give the earlier time first.");
    byId("range-refused").hidden = Boolean(span);
  });
  onClick("earlier", () => moveRange(-1, -1));
  onClick("later", () => moveRange(1, 1));
  onClick("wider", () => moveRange(-0.5, 0.5));
  onClick("live", toggleLive);
}

/** @param {State} state @param {Span | null | undefined} covered */
export function renderRange(state, covered) {
  const isOfTrace = traceOf(state) && !state.since && !state.until;
  fill(byId("range"), isOfTrace ? (covered ? spanText(covered) : "Any time") : rangeText(state.since, state.until, covered));
  press("live", state.live);
}
