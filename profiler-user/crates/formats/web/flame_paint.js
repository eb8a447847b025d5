// Paints the rows of a flame graph that are scrolled into sight.

import { freshContext, snap } from "./canvas.js";
import { growth, percent, printable } from "./format.js";
import { shortNames } from "./names.js";
import { changeColour, frameColour, palette } from "./palette.js";
import { MARKER } from "./symbols.js";

/** @import {Box, Placed} from "./boxes.js" */
/** @import {Profile} from "./profile.js" */

export const ROW_PX = 20;
const PADDING_PX = 5;
const MIN_LABEL_PX = 26;
/** No letter is narrower, which bounds how much of a long name is measured. */
const MIN_LETTER_PX = 3;

/** Of a box and its text. A match must not be as grey as what has faded. @param {Profile} profile @param {Box} box @param {boolean} isMatch */
function coloursOf(profile, box, isMatch) {
  const { symbol, total, totalBefore } = box;
  const { ink, matched, muted, text } = palette();
  const kind = profile.symbols.kinds[symbol];
  if (profile.isDiff && profile.verdicts.colours(box, profile.symbols)) return [changeColour(totalBefore, total), text];
  if (!profile.isDiff && kind !== MARKER) return [frameColour(kind, profile.symbols.names[symbol]), ink];
  return isMatch ? [matched, ink] : [muted, text];
}

/** @param {CanvasRenderingContext2D} context @param {Profile} profile @param {Placed} placed @param {number} y */
function paintLabel(context, profile, { box, x, width }, y) {
  const room = width - 2 * PADDING_PX;
  const whole = profile.symbols.names[box.symbol];
  let [name, used] = ["", Infinity];
  for (const form of [whole, ...shortNames(whole)]) {
    if (used <= room) break;
    name = printable(form.slice(0, room / MIN_LETTER_PX + 1));
    used = context.measureText(name).width;
  }
  if (used <= room) {
    const figure = profile.isDiff ? growth(box.totalBefore, box.total) : percent(box.total, profile.whole);
    const figureX = room - context.measureText(figure).width;
    context.globalAlpha = 0.68;
    if (figureX > used + 2 * PADDING_PX) context.fillText(figure, x + PADDING_PX + figureX, y);
    context.globalAlpha = 1;
  }
  while (used > room) {
    const kept = Math.min(name.length - 2, Math.floor((name.length * room) / used) - 1);
    if (kept < 2) return;
    name = `${name.slice(0, kept)}…`;
    used = context.measureText(name).width;
  }
  context.fillText(name, x + PADDING_PX, y);
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {{profile: Profile, rows: Placed[][], scroll: number, matches: boolean[] | null, marked: string}} scene
 *   Boxes that a search does not match fade, and those of the marked function are outlined.
 */
export function paintFlame(canvas, { profile, rows, scroll, matches, marked }) {
  const { context, height } = freshContext(canvas, 12);
  const colours = palette();
  const markedFunction = profile.symbols.functionById.get(marked);
  const inSight = rows.slice(Math.max(0, Math.floor(scroll / ROW_PX)), Math.ceil((scroll + height) / ROW_PX));
  context.strokeStyle = colours.text;
  context.lineWidth = 1.5;
  for (const placed of inSight.flat()) {
    const { box, depth, x, width } = placed;
    const [left, top] = [snap(x), snap(depth * ROW_PX - scroll)];
    const across = snap(x + width) - left - (width > 3 ? 1 : 0);
    const isFaded = matches && !matches[box.symbol];
    const [fill, ink] = isFaded ? [colours.muted, colours.faint] : coloursOf(profile, box, Boolean(matches));
    context.fillStyle = fill;
    context.fillRect(left, top, across, ROW_PX - 1);
    if (profile.symbols.functions[box.symbol] === markedFunction) {
      context.strokeRect(left + 0.75, top + 0.75, Math.max(0, across - 1.5), ROW_PX - 2.5);
    }
    context.fillStyle = ink;
    if (width >= MIN_LABEL_PX) paintLabel(context, profile, placed, top + ROW_PX / 2);
  }
}
