// Says what to do when there is no graph to show, and passes on warnings.

import { button, byId, fill, make } from "./dom.js";
import { NO_ANSWER } from "./server.js";
import { hasBaseline, update } from "./state.js";
import { clockText } from "./time.js";

/** @import {Loaded} from "./loader.js" */
/** @import {State} from "./state.js" */
/** @import {About} from "./types.js" */

/** @param {string} text */
const sentence = (text) => text.replace(/^[a-z]+ /, (word) => (word === "pilotlight " ? word : word[0].toUpperCase() + word.slice(1)));

/** Takes the place of the graph and the table. @param {string} title @param {string[]} lines @param {HTMLElement[]} actions */
export function showMessage(title, lines, actions) {
  const paragraphs = lines.flatMap((line) => line.split("\n")).map((line) => make("p", "", sentence(line)));
  fill(byId("message"), make("h2", "", title), ...paragraphs, make("div", "actions", ...actions));
  byId("message").hidden = false;
  byId("panes").hidden = true;
}

/** Reports an action that failed, until it is dismissed or another succeeds. @param {string} text */
export function showFailure(text) {
  fill(byId("failure"), make("span", "", text.replaceAll(/\s*\n\s*/g, "; ")), button("link", () => showFailure(""), "Dismiss"));
  byId("failure").hidden = !text;
}

/** An action that failed for want of an answer is no news once answers come again. */
export function forgetOutage() {
  if (byId("failure").textContent?.includes(NO_ANSWER)) showFailure("");
}

/** Says that what is shown could not be brought up to date. @param {Loaded} loaded @param {boolean} isLate */
function renderOutage({ profile, error, arrivedAt }, isLate) {
  const cause = error || "pilotlight has not answered since, and the page is waiting for it";
  const text = profile && (error || isLate) ? `Out of date: this is from ${clockText(arrivedAt)}. ${sentence(cause)}` : "";
  if (byId("outage").textContent !== text) fill(byId("outage"), text);
  document.body.classList.toggle("outdated", text !== "");
}

/** @param {Loaded} loaded */
function warningsOf({ profile, problems, timeline }) {
  const isPartial = profile?.doc.is_pruned && profile.isFiltered;
  const partial = isPartial ? ["rare stacks are folded into [pruned], so this view's figures for functions are lower bounds"] : [];
  // An agent of a fleet may have answered for the graph, and not for the timeline.
  const missing = timeline?.warnings.filter((text) => /^only \d+ of|the agents? at /.test(text)) ?? [];
  return [...new Set([...(profile?.doc.warnings ?? []), ...missing, ...partial, ...problems])];
}

/** Buttons that undo what may have left nothing to show. @param {State} state @param {About} about */
function waysOut(state, { mode }) {
  const timeline = { timeline_since: "", timeline_until: "" };
  /** @type {[unknown, string, Partial<State>][]} */
  const ways = [
    [state.match || state.focus, "Clear the filter", { match: "", focus: "" }],
    [hasBaseline(state), "Stop comparing", { baseline_since: "", baseline_until: "", baseline_match: "", normalize: "" }],
    [state.event, "Show the main event", { event: "" }],
    [state.group_by, "Stop grouping", { group_by: "" }],
    [mode === "agent" && (state.since || state.until), "Show the last 15 minutes", { since: "", until: "", ...timeline }],
    [mode === "agent" && !state.since && !state.until && !state.live, "Watch live", { live: "1" }],
  ];
  return ways.filter(([applies]) => applies).map(([, text, change]) => button("", () => update(change), text));
}

/** @param {State} state @param {About} about @param {Loaded} loaded @param {boolean} isLate @param {() => void} retry */
export function renderNotices(state, about, loaded, isLate, retry) {
  const { profile, error, isLoading } = loaded;
  renderOutage(loaded, isLate);
  const hasGraph = Boolean(profile && !profile.isEmpty);
  const warnings = hasGraph ? warningsOf(loaded) : [];
  fill(byId("warnings"), ...warnings.map((warning) => make("p", "", sentence(warning))));
  if (hasGraph) {
    byId("message").hidden = true;
    byId("panes").hidden = false;
  } else if (error && !profile) {
    showMessage("This cannot be shown", [error], [...waysOut(state, about), button("", retry, "Try again")]);
  } else if (profile) {
    // The last warning is the most specific.
    const reasons = profile.doc.warnings.length > 0 ? profile.doc.warnings.toReversed() : ["Nothing that was sampled fits this selection."];
    showMessage("No samples", reasons, waysOut(state, about));
  } else if (isLoading) {
    showMessage("Loading…", about.mode === "agent" ? ["A shorter range or a filter is quicker."] : [], []);
  } else {
    const open = button("primary", () => byId("file-picker").click(), "Choose a file");
    showMessage("Drop a profile here", ["pilotlight reads folded stacks, pprof and perf.data. Add a second file to compare the two."], [open]);
  }
}
