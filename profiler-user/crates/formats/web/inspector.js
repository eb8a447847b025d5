// The chosen function: its callers and callees, its hottest lines, and its share over time.

import { repaintOnChange } from "./canvas.js";
import { paintChart, shownSpan } from "./chart.js";
import { button, byId, fill, make, onClick, typed } from "./dom.js";
import { amount, growth, percent, place, printable, signedAmount } from "./format.js";
import { palette } from "./palette.js";
import { memo } from "./slot.js";
import { renderSource, toggleSource } from "./source.js";
import { update } from "./state.js";
import { barCell, changeClass, functionName } from "./table.js";
import { renderTraces } from "./traces.js";

/** @import {Loaded, Neighbours} from "./loader.js" */
/** @import {Neighbour, Profile, Row} from "./profile.js" */
/** @import {State} from "./state.js" */
/** @import {Timeline} from "./types.js" */

const MAX_ROWS = 100;

/** @param {string} id @param {HTMLElement[]} rows @param {string} otherwise */
function list(id, rows, otherwise) {
  fill(byId(id), rows.length > 0 ? make("table", "", ...rows) : make("p", "faint", otherwise));
}

/** @param {Profile} profile @param {Row} row @param {Neighbour} neighbour */
function neighbourRow({ isDiff, unit, verdicts }, row, { id, name, weight, before }) {
  const label = id ? button("plain", () => update({ function: id }), functionName(id)) : make("span", "faint", name);
  const share = (weight + before) / (row.total + row.totalBefore);
  const isReal = [row.id, id].some((end) => verdicts.isReal(end, "total", before, weight));
  const figure = isDiff
    ? barCell(signedAmount(weight - before, unit), share, changeClass(weight - before, isReal))
    : barCell(percent(weight, row.total), share, "total");
  return make("tr", "", make("td", "", label), figure);
}

const renderLists = memo((/** @type {Profile} */ profile, /** @type {string} */ id, /** @type {Neighbours | null} */ neighbours) => {
  const { unit, whole, isDiff } = profile;
  const found = profile.rows.find((row) => row.id === id);
  const row = found ?? { id, self: 0, total: 0, selfBefore: 0, totalBefore: 0 };
  /** @param {string} title @param {number} before @param {number} after */
  const figure = (title, before, after) => make("span", "figure", `${title} `,
    make("b", "", isDiff ? growth(before, after) : percent(after, whole)),
    ` ${isDiff ? `${amount(before, unit)} → ` : ""}${amount(after, unit)}`);
  fill(byId("inspected"), functionName(id), ...(found
    ? [figure("Self", row.selfBefore, row.self), figure("Total", row.totalBefore, row.total)]
    : [make("span", "figure", "is not in this selection")]));

  for (const side of /** @type {const} */ (["callers", "callees"])) {
    const rows = neighbours?.[side].slice(0, MAX_ROWS) ?? [];
    list(side, rows.map((neighbour) => neighbourRow(profile, row, neighbour)), neighbours ? "None was sampled." : "Not counted yet.");
  }
  list("lines", profile.lines(id).slice(0, MAX_ROWS).map(({ file, line, weight }) => {
    const cell = make("td", "", place(file.slice(file.lastIndexOf("/") + 1), line));
    cell.title = printable(place(file, line));
    return make("tr", "", cell, barCell(percent(weight, row.self), weight / row.self, "self"));
  }), row.self > 0 ? "Lines need debug information: build with -g, or install the debug package." : "It has no self time.");
});

/** @param {Timeline} timeline @param {number} step */
const sumAt = (timeline, step) => timeline.series.reduce((sum, { values }) => sum + values[step], 0);

export class Inspector {
  #canvas = typed("share", HTMLCanvasElement);
  /** @type {{share: Timeline[] | null, state: State} | null} */ #shown = null;

  constructor() {
    onClick("close-inspector", () => update({ function: "" }));
    onClick("source", toggleSource);
    repaintOnChange(this.#canvas, () => this.#paint());
  }

  /** @param {Loaded} loaded @param {State} state */
  render({ profile, neighbours, annotations, traces, events, share }, state) {
    byId("inspector").hidden = !profile || !state.function || profile.isEmpty;
    if (profile && state.function) renderLists(profile, state.function, neighbours);
    renderTraces(traces, events.includes("wall"));
    const isOpen = Boolean(state.source && state.function) && document.body.dataset.mode !== "offline";
    renderSource(isOpen, annotations, isOpen ? profile?.rows.find((row) => row.id === state.function) : undefined);
    this.#shown = { share, state };
    this.#paint();
  }

  #paint() {
    this.#canvas.classList.toggle("waiting", !this.#shown?.share);
    if (!this.#shown?.share || this.#canvas.clientWidth === 0) return;
    const { share: [part, all], state } = this.#shown;
    const values = all.sampled_ms.map((_, step) => Math.min(100, (100 * sumAt(part, step)) / sumAt(all, step)) || 0);
    fill(byId("share-peak"), `peak ${percent(Math.max(...values), 100)}`);
    paintChart(this.#canvas, all, shownSpan(all, state), [{ values, colour: palette().accent }], (value) => `${value}%`);
  }
}
