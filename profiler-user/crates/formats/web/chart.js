// Paints stacked values over time, with both axes.

import { freshContext, snap } from "./canvas.js";
import { palette } from "./palette.js";
import { clockText, dayText } from "./time.js";

/** @import {Span, Timeline} from "./types.js" */

export const LEFT_PX = 56;
const [TOP_PX, BOTTOM_PX, TICK_GAP_PX] = [7, 18, 90];
const DAY_S = 86_400;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY_S];
const MIN_TRIMMED_MS = 60_000;

/**
 * Unless a start was asked for, the time before a young agent's first sample is left out.
 * @param {Timeline} timeline @param {import("./state.js").State} state @returns {Span}
 */
export function shownSpan({ start_ms, step_ms, sampled_ms }, state) {
  const until = start_ms + step_ms * sampled_ms.length;
  if (state.since || state.timeline_since) return { since: start_ms, until };
  const first = start_ms + step_ms * sampled_ms.findIndex((ms) => ms > 0);
  return { since: Math.max(start_ms, Math.min(first, until - MIN_TRIMMED_MS)), until };
}

/** Puts a button over a moment of the plot. @param {HTMLElement} mark @param {number} ms @param {Span} span */
export function placeMark(mark, ms, span) {
  mark.style.left = `calc(${LEFT_PX}px + (100% - ${LEFT_PX}px) * ${(ms - span.since) / (span.until - span.since)})`;
  // The plot would take the pointer for a drag.
  mark.addEventListener("pointerdown", (event) => event.stopPropagation());
  return mark;
}

/** A round number, no less than `value`, whose half is round too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((factor) => factor * power >= value) ?? 10);
}

/** Round local times. @param {Span} span @param {number} most */
function ticks({ since, until }, most) {
  const least = (until - since) / 1000 / most;
  const seconds = TICK_SECONDS.find((step) => step >= least) ?? Math.ceil(least / DAY_S) * DAY_S;
  const [step, zone] = [seconds * 1000, new Date(since).getTimezoneOffset() * 60_000];
  const all = [];
  for (let ms = Math.ceil((since - zone) / step) * step + zone; ms < until; ms += step) {
    const clock = clockText(ms);
    all.push({ ms, text: seconds >= DAY_S || clock === "00:00:00" ? dayText(ms).slice(5) : clock.slice(0, seconds < 60 ? 8 : 5) });
  }
  return all;
}

/**
 * @param {HTMLCanvasElement} canvas @param {Timeline} timeline @param {Span} span
 * @param {{values: number[], colour: string}[]} layers @param {(value: number) => string} label
 */
export function paintChart(canvas, { start_ms, step_ms, sampled_ms, unit }, span, layers, label) {
  const { context, width, height } = freshContext(canvas, 10.5);
  const colours = palette();
  const floor = height - BOTTOM_PX;
  const peak = Math.max(0, ...sampled_ms.map((_, step) => layers.reduce((sum, { values }) => sum + values[step], 0)));
  const scale = unit === "bytes" ? 1024 ** Math.floor(Math.log2(peak || 1) / 10) : 1;
  const top = scale * ceiling(peak / scale);
  const xOf = (/** @type {number} */ ms) =>
    snap(LEFT_PX + (width - LEFT_PX) * Math.max(0, (ms - span.since) / (span.until - span.since)));
  const yOf = (/** @type {number} */ value) => snap(floor - ((floor - TOP_PX) * value) / top);

  context.textAlign = "right";
  for (const value of [0, top / 2, top]) {
    context.fillStyle = colours.grid;
    context.fillRect(LEFT_PX, yOf(value), width, 1);
    context.fillStyle = colours.faint;
    context.fillText(label(Number(value.toPrecision(3))), LEFT_PX - 7, yOf(value));
  }
  context.textAlign = "center";
  for (const { ms, text } of ticks(span, Math.max(2, (width - LEFT_PX) / TICK_GAP_PX))) {
    if (xOf(ms) + context.measureText(text).width / 2 > width) break;
    context.fillRect(xOf(ms), floor, 1, 3);
    context.fillText(text, xOf(ms), floor + 11);
  }
  sampled_ms.forEach((sampled, step) => {
    const [left, right] = [step, step + 1].map((edge) => xOf(start_ms + edge * step_ms));
    // A band tells time that was not sampled from time that was idle.
    context.fillStyle = `${colours.grid}70`;
    if (sampled === 0) context.fillRect(left, TOP_PX, right - left, floor - TOP_PX);
    let sum = 0;
    for (const { values, colour } of layers) {
      context.fillStyle = colour;
      context.fillRect(left, yOf(sum + values[step]), right - left, yOf(sum) - yOf(sum + values[step]));
      sum += values[step];
    }
  });
}
