// One trace: the link that opens it, and the traces that spent most in the chosen function.

import { button, byId, fill, make } from "./dom.js";
import { amount, printable } from "./format.js";
import { requiredValue, withLabel } from "./matchers.js";
import { memo } from "./slot.js";
import { currentState, update } from "./state.js";
import { barCell } from "./table.js";

/** @import {State} from "./state.js" */
/** @import {Source, Traces} from "./types.js" */

const SHOWN_DIGITS = 12;

/** @param {State} state */
export const traceOf = (state) => requiredValue(state.match, "trace_id");

/**
 * With `wall`, the graph has what the trace ran and what it waited for, each under its reason.
 * @param {string} id @param {string} match @param {string[]} events @returns {Partial<State>}
 */
function viewOfTrace(id, match, events) {
  const waits = events.includes("wall") && { event: "wall", group_by: "reason" };
  return { match: withLabel(match, "trace_id", id), focus: "", live: "", zoom: [], timeline_since: "", timeline_until: "", ...waits };
}

/** Turns `?trace_id=ID` into the page's own state. @param {Source} source */
export async function followTraceLink(source) {
  const id = new URLSearchParams(location.search).get("trace_id")?.trim();
  if (!id) return;
  const { match, event, since, until } = currentState();
  const query = { match: withLabel("", "trace_id", id), since, until };
  // The graph's own request reports a failure.
  const events = event ? [] : await source.catalog(query).then((catalog) => catalog.events, () => []);
  update(viewOfTrace(id, match, events), "replaceState");
}

export const renderTraces = memo((/** @type {Traces | null} */ found, /** @type {boolean} */ hasWall) => {
  const traces = found?.traces ?? [];
  byId("traces-column").hidden = traces.length === 0;
  const rows = traces.map(({ trace_id, weight, labels }) => {
    const { service_name, ...others } = labels;
    const isOfTime = found?.unit === "nanoseconds";
    const open = () => update({ ...viewOfTrace(trace_id, "", hasWall && isOfTime ? ["wall"] : []), since: "", until: "" });
    const cell = make("td", "", button("plain", open, trace_id.slice(0, SHOWN_DIGITS), make("span", "faint", ` ${Object.values(others).join(" ")}`)));
    cell.title = printable([trace_id, service_name, ...Object.entries(others).map((pair) => pair.join("="))].join(" "));
    return make("tr", "", cell, barCell(amount(weight, found?.unit ?? ""), weight / traces[0].weight, "total"));
  });
  fill(byId("traces"), make("table", "", ...rows), ...(found?.warnings ?? []).map((warning) => make("p", "faint", warning)));
});
