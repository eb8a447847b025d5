// Keyboard shortcuts, and the list of them.

import { toggleCompare } from "./compare.js";
import { nextLayout } from "./controls.js";
import { byId, fill, make, onClick, typed } from "./dom.js";
import { moveRange, toggleLive } from "./range.js";
import { toggleSource } from "./source.js";
import { currentState, toggleShape, update } from "./state.js";
import { toggleTheme } from "./theme.js";

/** @typedef {[key: string, what: string, action?: () => void]} Shortcut With no action, the graph handles it. */

/** @type {Record<string, string>} */
const KEY_NAMES = { Escape: "Esc", Backspace: "⌫" };

/** Undoes the narrowest thing first. */
function stepBack() {
  const state = currentState();
  if (state.function) update({ function: "" });
  else update(state.search ? { search: "" } : { zoom: [] });
}

/** @param {import("./types.js").About} about @param {() => void} nextMatch @param {() => void} refresh @returns {Shortcut[]} */
function shortcuts(about, nextMatch, refresh) {
  /** @type {Shortcut[]} */
  const overTime = [
    ["l", "Live mode", toggleLive],
    ["u", "Update now", refresh],
    ["[", "Earlier range", () => moveRange(-1, -1)],
    ["]", "Later range", () => moveRange(1, 1)],
    ["-", "Wider range", () => moveRange(-0.5, 0.5)],
  ];
  /** @type {Shortcut} */
  const compare = ["c", "Compare", () => toggleCompare(about)];
  /** @type {Shortcut} */
  const source = ["s", "Source of the chosen function", toggleSource];
  return [
    ["/", "Search", () => typed("search", HTMLInputElement).select()],
    ["n", "Next match", nextMatch],
    ["← ↑ ↓ →", "Move in the graph"],
    ["Enter", "Zoom in"],
    ["Space", "Callers and lines"],
    ["Backspace", "Zoom out", () => update({ zoom: currentState().zoom.slice(0, -1) })],
    ["0", "Reset the zoom", () => update({ zoom: [] })],
    ["Escape", "Close, clear or reset", stepBack],
    ["i", "Invert", () => toggleShape("inverted")],
    ["k", "Hide kernel frames", () => toggleShape("hide_kernel")],
    ["x", "Show runtime frames", () => toggleShape("show_runtime")],
    ["w", "Show idle threads", () => toggleShape("show_idle")],
    ["r", "Collapse recursion", () => toggleShape("collapse")],
    ["v", "Graph, table or both", nextLayout],
    ["f", "Filter by label", () => byId("match").focus()],
    ...(about.mode === "offline" ? [] : [compare, source]),
    ...(about.mode === "agent" ? overTime : []),
    ["d", "Download", () => byId("download").click()],
    ["t", "Light or dark", toggleTheme],
    ["?", "This list", () => byId("help").click()],
  ];
}

/** @param {Parameters<typeof shortcuts>} context */
export function setUpKeys(...context) {
  const all = shortcuts(...context);
  const dialog = typed("help-dialog", HTMLDialogElement);
  fill(byId("shortcuts"), ...all.map(([key, what]) => make("li", "", what, make("kbd", "", KEY_NAMES[key] ?? key))));
  onClick("help", () => dialog.showModal());
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isChord = (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (isChord || event.defaultPrevented || document.querySelector("dialog[open], :popover-open")) return;
    if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
      if (key === "Escape") target.blur();
      return;
    }
    const action = all.find(([known]) => known === key)?.[2];
    if (action) {
      event.preventDefault();
      action();
    } else if (key.startsWith("Arrow") && target === document.body) {
      byId("flame").focus();
      byId("flame").dispatchEvent(new KeyboardEvent("keydown", { key }));
      event.preventDefault();
    }
  });
}
