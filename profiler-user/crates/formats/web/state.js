// The page's state lives in its URL. The selection goes in the query, under the API's names. The
// view goes in the fragment, where a long zoom path cannot exceed the server's limit on a request.

const SELECTION = /** @type {const} */ ([
  "since", "until", "match", "event", "group_by", "focus",
  "baseline_since", "baseline_until", "baseline_match", "normalize",
]);
const VIEW = /** @type {const} */ ([
  "timeline_since", "timeline_until", "live", "search", "inverted", "hide_kernel", "collapse",
  "show_runtime", "show_idle", "source", "function", "sort", "layout",
]);

/**
 * An empty string means absent.
 * @typedef {Record<(typeof SELECTION | typeof VIEW)[number], string> & {zoom: string[]}} State
 */

/** @type {() => void} */
let listener = () => {};

/** @returns {State} */
export function currentState() {
  const parameters = new URLSearchParams(`${location.search}&${location.hash.slice(1)}`);
  const texts = [...SELECTION, ...VIEW].map((name) => [name, parameters.getAll(name).at(-1) ?? ""]);
  const group_by = parameters.getAll("group_by").filter(Boolean).join(",");
  return { ...Object.fromEntries(texts), group_by, zoom: parameters.getAll("zoom") };
}

/** @param {import("./types.js").Query} query */
export function encode(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().filter(Boolean).map((value) => [name, value]));
  return new URLSearchParams(pairs).toString();
}

/** @param {State} state @param {readonly (keyof State)[]} names */
const pick = (state, names) => Object.fromEntries(names.map((name) => [name, state[name]]));

/** @param {State} state */
const selectionOf = (state) => pick(state, SELECTION);

/** @param {string | undefined} event */
export const hasWaits = (event) => event === "wall" || event === "off-cpu";

/** The selection, with the frames and threads that the view shows. @param {State} state */
export const requestOf = (state) =>
  ({ ...selectionOf(state), charge_runtime: state.show_runtime ? "" : "1", hide_idle: state.show_idle ? "" : "1" });

/** As the URL's fragment has it. @param {State} state */
export const viewText = (state) => encode(pick(state, [...VIEW, "zoom"]));

/** @param {State} state */
export const hasBaselineRange = (state) => Boolean(state.baseline_since || state.baseline_until);

/** @param {State} state */
export const hasBaseline = (state) => hasBaselineRange(state) || Boolean(state.baseline_match);

/** @param {Partial<State>} change @param {"pushState" | "replaceState"} how */
export function update(change, how = "pushState") {
  const state = { ...currentState(), ...change };
  const url = new URL(location.href);
  url.search = encode(selectionOf(state));
  url.hash = viewText(state);
  if (url.href === location.href) return;
  history[how]({}, "", url);
  listener();
}

/**
 * These reshape the graph, so a zoom path would lead nowhere.
 * @param {"inverted" | "hide_kernel" | "collapse" | "show_runtime" | "show_idle"} name
 */
export function toggleShape(name) {
  update({ [name]: currentState()[name] ? "" : "1", zoom: [] });
}

/** @param {() => void} onChange */
export function watchState(onChange) {
  listener = onChange;
  addEventListener("popstate", onChange);
}
