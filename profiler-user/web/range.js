// Choosing a range of time without the timeline: quick ranges, typed times, steps and live mode.

import { button, byId, fill, onClick, press, typed } from "./dom.js";
import { currentState, update } from "./state.js";
import { ageText, clockText, dayText, parseAge, parseSpan, parseTime, spanParameters, spanText } from "./time.js";

/** @import {State} from "./state.js" */

const QUICK_RANGES = ["1m", "5m", "15m", "1h", "6h", "24h", "3d", "7d"];

/** @param {string} since @param {string} until */
export function rangeText(since, until) {
  if (parseAge(until) === 0 && parseAge(since) !== null) return `Last ${since.replace(/^now-/, "") || "15m"}`;
  const span = parseSpan(since, until);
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

/** @param {string} text */
const parameter = (text) => (parseAge(text) === null ? parseTime(text, Date.now()).toFixed(0) : text.trim());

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
    if (parseSpan(since.value, until.value)) choose({ since: parameter(since.value), until: parameter(until.value) });
    else byId("range-refused").hidden = false;
  });
  onClick("earlier", () => moveRange(-1, -1));
  onClick("later", () => moveRange(1, 1));
  onClick("wider", () => moveRange(-0.5, 0.5));
  onClick("live", toggleLive);
}

/** @param {State} state */
export function renderRange(state) {
  fill(byId("range"), rangeText(state.since, state.until));
  press("live", state.live);
}
