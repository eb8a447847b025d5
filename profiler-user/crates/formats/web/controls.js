// The controls that narrow the selection and shape the view.

import { MatcherField } from "./completion.js";
import { byId, fill, offer, onClick, press, reflect, typed } from "./dom.js";
import { EVERYTHING, fileOptions, mainEvent } from "./files.js";
import { percent } from "./format.js";
import { requiredValue, withLabel } from "./matchers.js";
import { currentState, hasBaseline, hasWaits, toggleShape, update } from "./state.js";

/** @import {Loaded} from "./loader.js" */
/** @import {State} from "./state.js" */
/** @import {About, Source} from "./types.js" */

const SHAPES = /** @type {const} */ (["inverted", "hide_kernel", "collapse", "show_runtime", "show_idle"]);
const LAYOUTS = ["graph", "both", "table"];
const SEARCH_DELAY_MS = 120;

const [filter, search] = ["match", "search"].map((id) => typed(id, HTMLInputElement));
const [event, file] = ["event", "file"].map((id) => typed(id, HTMLSelectElement));

/** @param {State} state */
const layoutOf = (state) => (LAYOUTS.includes(state.layout) ? state.layout : "both");

/** @param {string} layout */
const setLayout = (layout) => update({ layout: layout === "both" ? "" : layout });

export function nextLayout() {
  setLayout(LAYOUTS[(LAYOUTS.indexOf(layoutOf(currentState())) + 1) % LAYOUTS.length]);
}

/** One search is one step for Back, however many letters it has. */
function commitSearch() {
  update({ search: search.value }, currentState().search && search.value ? "replaceState" : "pushState");
}

/** @param {Source} source @param {() => void} onNextMatch */
export function setUpControls(source, onNextMatch) {
  new MatcherField(filter, source, (match) => match !== currentState().match && update({ match, zoom: [] }));
  event.addEventListener("change", () => update({ event: event.value, zoom: [] }));
  file.addEventListener("change", () => update({ match: withLabel(currentState().match, "file", file.value || undefined) || EVERYTHING }));
  let timer = 0;
  search.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(commitSearch, SEARCH_DELAY_MS);
  });
  search.addEventListener("keydown", ({ key }) => {
    if (key !== "Enter") return;
    clearTimeout(timer);
    commitSearch();
    onNextMatch();
  });
  for (const shape of SHAPES) onClick(shape, () => toggleShape(shape));
  for (const layout of LAYOUTS) onClick(`layout-${layout}`, () => setLayout(layout));
  onClick("focus", () => update({ focus: "" }));
}

/** @param {State} state @param {About} about @param {Loaded} loaded */
export function renderControls(state, about, { profile, matched, events }) {
  reflect(filter, state.match);
  reflect(search, state.search);
  const chosen = state.event || (events.find((name) => name === profile?.doc.event.name && !profile.isEmpty) ?? mainEvent(events));
  offer(event, events.map((name) => [name, name]), chosen);
  event.hidden = event.length < 2;
  offer(file, fileOptions(about, !hasBaseline(state)), requiredValue(state.match, "file") ?? "", "As the filter says");
  file.hidden = about.files.length < 2;
  for (const shape of SHAPES) press(shape, state[shape]);
  byId("show_runtime").hidden = !profile?.doc.has_runtime;
  byId("show_idle").hidden = !hasWaits(chosen);
  for (const layout of LAYOUTS) press(`layout-${layout}`, layout === layoutOf(state));
  byId("panes").dataset.layout = layoutOf(state);
  byId("focus").hidden = !state.focus;
  fill(byId("focus"), `Only stacks with ${state.focus} ×`);
  fill(byId("matched"), matched && profile ? `${matched.isExact ? "" : "≥ "}${percent(matched.weight, profile.whole)} matched` : "");
}
