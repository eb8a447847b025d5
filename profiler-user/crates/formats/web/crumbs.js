// The way from the root to the box that is zoomed into.

import { button, byId, fill, make } from "./dom.js";
import { printable } from "./format.js";
import { update } from "./state.js";
import { splitStep } from "./symbols.js";

/** Crumbs kept at each end of a long path. */
const [FIRST, LAST] = [2, 4];

/** @param {string[]} path @param {string} functionId Of the last step; empty for a marker. */
export function renderCrumbs(path, functionId, isWhole = false) {
  const crumbs = ["all", ...path.map((step) => splitStep(step).name)].map((name, depth) => {
    const crumb = button("crumb", () => update({ zoom: path.slice(0, depth) }), name);
    crumb.title = printable(name);
    return crumb;
  });
  const hidden = crumbs.length - FIRST - LAST;
  if (!isWhole && hidden > 1) {
    crumbs.splice(FIRST, hidden, button("crumb more", () => renderCrumbs(path, functionId, true), `${hidden} more`));
  }
  crumbs.at(-1)?.setAttribute("aria-current", "location");
  byId("crumbs").classList.toggle("whole", isWhole);
  fill(byId("crumbs"), ...crumbs,
    path.length === 0 && make("span", "hint", "Wider is costlier. Click a box to zoom."),
    functionId !== "" && button("link", () => update({ function: functionId }), "Callers and lines"));
}
