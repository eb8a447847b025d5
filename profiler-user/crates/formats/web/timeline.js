// The timeline, and the dragging that selects a range or a baseline on it.

import { repaintOnChange } from "./canvas.js";
import { LEFT_PX, paintChart, shownSpan } from "./chart.js";
import { renderDeploys } from "./deploys.js";
import { button, byId, fill, make, offer, onClick, swatch, typed } from "./dom.js";
import { amount, threeDigits } from "./format.js";
import { renderKills } from "./kills.js";
import { requiredValue, withLabel } from "./matchers.js";
import { seriesColours } from "./palette.js";
import { currentState, hasBaseline, hasBaselineRange, hasWaits, update } from "./state.js";
import { ageText, parseSpan, spanParameters, spanText } from "./time.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import {Loaded} from "./loader.js" */
/** @import {State} from "./state.js" */
/** @import {Span, Timeline} from "./types.js" */

const MIN_DRAG_PX = 4;

/** What a rate is of, and how a step's value becomes one. @param {Timeline} timeline */
function rateOf({ event, unit, is_level }) {
  if (is_level) return { title: event === "heap" ? "Heap in use" : "Resident memory", perMs: 0, text: (/** @type {number} */ bytes) => amount(bytes, unit) };
  if (unit !== "nanoseconds") return { title: `${event} a second`, perMs: 1000, text: (/** @type {number} */ rate) => amount(rate, unit) };
  return { title: { "off-cpu": "Waiting threads", wall: "Threads and tasks" }[event] ?? "CPU cores", perMs: 1e-6, text: threeDigits };
}

/** @param {State} state */
const usualLabel = (state) => (hasWaits(state.event) ? "reason" : "service_name");

/** @param {State} state */
const labelOf = (state) => state.group_by.split(",").at(-1) || usualLabel(state);

export class TimelineView {
  #plot = byId("plot");
  #canvas = typed("timeline-canvas", HTMLCanvasElement);
  #grouping = typed("group-by", HTMLSelectElement);
  /** @type {{timeline: Timeline, span: Span, state: State, covered: Loaded["covered"]} | null} */ #shown = null;
  /** @type {{name: string, colour: string, values: number[]}[]} */ #layers = [];
  /** @type {{x: number, isBaseline: boolean} | null} */ #drag = null;

  constructor() {
    const plot = this.#plot;
    repaintOnChange(plot, () => this.#paint());
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      plot.setPointerCapture(event.pointerId);
      this.#drag = { x: event.clientX, isBaseline: event.shiftKey };
    });
    plot.addEventListener("pointermove", (event) => this.#onMove(event));
    plot.addEventListener("pointerup", (event) => this.#onRelease(event));
    plot.addEventListener("pointercancel", () => {
      this.#drag = null;
      this.#paint();
    });
    plot.addEventListener("pointerleave", hideTooltip);
    this.#grouping.addEventListener("change", ({ target }) => {
      const { value } = /** @type {HTMLSelectElement} */ (target);
      update({ group_by: value === usualLabel(currentState()) ? "" : value, zoom: [] });
    });
    onClick("fit-timeline", () => update({ timeline_since: "", timeline_until: "" }));
    onClick("clear-range", () => {
      const { timeline_since: since = "", timeline_until: until = "" } = this.#shown?.state ?? {};
      update({ since, until, timeline_since: "", timeline_until: "" });
    });
  }

  /** @param {Loaded} loaded @param {State} state */
  render({ timeline, labels, covered }, state) {
    offer(this.#grouping, labels.map((label) => [label, label]), labelOf(state));
    byId("fit-timeline").hidden = byId("clear-range").hidden = !state.timeline_since;
    fill(byId("drag-hint"), state.timeline_since || hasBaseline(state) ? "Shift-drag to select a baseline" : "Drag to select a range");
    this.#plot.classList.toggle("waiting", !timeline);
    this.#shown = timeline && { timeline, span: shownSpan(timeline, state), state, covered };
    if (timeline) this.#renderLegend(timeline, state);
    else fill(byId("legend"));
    const span = this.#shown?.span ?? { since: 0, until: 0 };
    renderDeploys(timeline?.deploys ?? [], span);
    renderKills(timeline?.kills ?? [], span);
    this.#paint();
  }

  /** @param {Timeline} timeline @param {State} state */
  #renderLegend(timeline, state) {
    const rate = rateOf(timeline);
    const colours = seriesColours(timeline.series.map(({ name }) => name));
    this.#layers = timeline.series.map(({ name, values }, index) => ({
      name, colour: colours[index], values: values.map((value, step) => (timeline.is_level ? value : (value * rate.perMs) / (timeline.sampled_ms[step] || Infinity))),
    }));
    fill(byId("timeline-title"), rate.title);
    const label = labelOf(state);
    fill(byId("legend"), ...this.#layers.map(({ name, colour }) => {
      const isOnly = requiredValue(state.match, label) === name;
      const narrow = () => update({ match: withLabel(state.match, label, isOnly ? undefined : name), zoom: [] });
      const entry = button("plain", narrow, swatch(colour), name || "(none)");
      entry.title = isOnly ? "Show all again" : "Show only this";
      entry.disabled = name === "[other]";
      return entry;
    }));
  }

  #paint() {
    if (!this.#shown || this.#plot.clientWidth === 0) return;
    const { timeline, span, state, covered } = this.#shown;
    paintChart(this.#canvas, timeline, span, this.#layers, rateOf(timeline).text);
    if (this.#drag) return;
    // Blocks are never split, so a brush snaps to those that answer it.
    const selection = covered?.selection ?? parseSpan(state.since, state.until);
    const baseline = covered?.baseline ?? parseSpan(state.baseline_since, state.baseline_until);
    this.#brush(false, state.timeline_since || hasBaselineRange(state) ? selection : null);
    this.#brush(true, hasBaselineRange(state) ? baseline : null);
  }

  /** @param {boolean} isBaseline @param {Span | null} range */
  #brush(isBaseline, range) {
    const [brush, span] = [byId(isBaseline ? "baseline-brush" : "brush"), this.#shown?.span];
    brush.hidden = !range || !span || range.until <= span.since || range.since >= span.until;
    if (!range || !span) return;
    const [left, right] = [range.since, range.until].map((ms) =>
      (this.#plot.clientWidth - LEFT_PX) * Math.min(1, Math.max(0, (ms - span.since) / (span.until - span.since))));
    brush.style.left = `${LEFT_PX + left}px`;
    brush.style.width = `${right - left}px`;
  }

  /** @param {number} clientX @param {Span} span */
  #timeAt(clientX, { since, until }) {
    const { left, width } = this.#plot.getBoundingClientRect();
    return since + (until - since) * Math.min(1, Math.max(0, (clientX - left - LEFT_PX) / (width - LEFT_PX)));
  }

  /** The range between the start of the drag and here. @param {number} clientX */
  #dragged(clientX) {
    const [drag, span] = [this.#drag, this.#shown?.span];
    if (!drag || !span || Math.abs(clientX - drag.x) < MIN_DRAG_PX) return null;
    const [since, until] = [Math.min(drag.x, clientX), Math.max(drag.x, clientX)].map((x) => this.#timeAt(x, span));
    return until - since >= 1 ? { since, until } : null;
  }

  /** @param {PointerEvent} event */
  #onMove({ clientX, clientY }) {
    if (!this.#shown) return;
    const range = this.#dragged(clientX);
    if (range) {
      this.#brush(Boolean(this.#drag?.isBaseline), range);
      showTooltip(clientX, clientY, [make("div", "name", ageText(range.until - range.since)), spanText(range)]);
      return;
    }
    const { timeline, span } = this.#shown;
    const step = Math.floor((this.#timeAt(clientX, span) - timeline.start_ms) / timeline.step_ms);
    const rows = this.#layers.filter(({ values }) => values[step] > 0).map(({ name, colour, values }) =>
      make("tr", "", make("th", "", swatch(colour), name || "(none)"), make("td", "strong", rateOf(timeline).text(values[step]))));
    const since = timeline.start_ms + step * timeline.step_ms;
    const otherwise = timeline.sampled_ms[step] ? "Idle" : "Not sampled";
    showTooltip(clientX, clientY, [
      make("div", "name", spanText({ since, until: since + timeline.step_ms })),
      rows.length > 0 ? make("table", "", ...rows) : otherwise,
    ]);
  }

  /** @param {PointerEvent} event */
  #onRelease({ clientX }) {
    const [range, isBaseline] = [this.#dragged(clientX), this.#drag?.isBaseline];
    this.#drag = null;
    hideTooltip();
    if (!range || !this.#shown) {
      this.#paint();
      return;
    }
    // The timeline stops moving, so that the link shows the same later.
    const [picked, { since, until }] = [spanParameters(range), spanParameters(this.#shown.span)];
    const frozen = { timeline_since: since, timeline_until: until, live: "", zoom: [] };
    update({ ...frozen, ...(isBaseline ? { baseline_since: picked.since, baseline_until: picked.until } : picked) });
  }
}
