// Times as the API takes them, and as people read them.

/** @import {Span} from "./types.js" */

/** @type {Record<string, number>} */
const UNIT_MS = { w: 6048e5, d: 864e5, h: 36e5, m: 6e4, s: 1e3, ms: 1 };
const AGE_PART = /(\d+(?:\.\d+)?)(ms|[wdhms])/g;
const DEFAULT_LENGTH_MS = 15 * UNIT_MS.m;
/** The API reads smaller numbers as seconds. */
const LEAST_UNIX_MS = 1e11;

/** An age in milliseconds, or null for any other time. @param {string} text */
export function parseAge(text) {
  const age = text.trim().replace(/^now\s*-?\s*/i, "");
  if (age.replace(AGE_PART, "") !== "") return null;
  return [...age.matchAll(AGE_PART)].reduce((sum, [, count, unit]) => sum + Number(count) * UNIT_MS[unit], 0);
}

/** Unix milliseconds, or NaN. @param {string} text @param {number} now */
export function parseTime(text, now) {
  const [age, number] = [parseAge(text), Number(text)];
  if (age !== null) return now - age;
  if (Number.isNaN(number)) return Date.parse(text.trim().replace(" ", "T"));
  return number < LEAST_UNIX_MS ? number * 1000 : number;
}

/** @param {string} since @param {string} until @returns {Span | null} */
export function parseSpan(since, until, now = Date.now()) {
  const end = parseTime(until, now);
  const start = since ? parseTime(since, now) : end - DEFAULT_LENGTH_MS;
  return start < end ? { since: start, until: end } : null;
}

/** @param {Span} span */
export const spanParameters = ({ since, until }) => ({ since: since.toFixed(0), until: until.toFixed(0) });

/** As in `1h30m`. @param {number} ms */
export function ageText(ms) {
  let [rest, text] = [Math.max(1000, Math.round(ms / 1000) * 1000), ""];
  for (const unit of ["d", "h", "m", "s"]) {
    if (rest >= UNIT_MS[unit]) text += Math.floor(rest / UNIT_MS[unit]) + unit;
    rest %= UNIT_MS[unit];
  }
  return text;
}

/** @param {number[]} parts @param {string} separator */
const padded = (parts, separator) => parts.map((part) => String(part).padStart(2, "0")).join(separator);

/** @param {number} ms */
export function clockText(ms) {
  const date = new Date(ms);
  return padded([date.getHours(), date.getMinutes(), date.getSeconds()], ":");
}

/** @param {number} ms */
export function dayText(ms) {
  const date = new Date(ms);
  return padded([date.getFullYear(), date.getMonth() + 1, date.getDate()], "-");
}

/** Today's date goes without saying. @param {Span} span */
export function spanText({ since, until }) {
  const [first, last] = [dayText(since), dayText(until)];
  const start = first === last && last === dayText(Date.now()) ? "" : `${first} `;
  return `${start}${clockText(since)} – ${first === last ? "" : `${last} `}${clockText(until)}`;
}
