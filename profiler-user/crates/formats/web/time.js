// Times as the API takes them, and as people read them.

/** @import {Span} from "./types.js" */

/** @type {Record<string, number>} */
const UNIT_MS = { w: 6048e5, d: 864e5, h: 36e5, m: 6e4, s: 1e3, ms: 1 };
const AGE_PART = /(\d+(?:\.\d+)?)(ms|[wdhms])/g;
const DEFAULT_LENGTH_MS = 15 * UNIT_MS.m;
/** The API reads smaller numbers as seconds, and refuses those that could be ages. */
const [LEAST_UNIX_MS, LEAST_UNIX_SECONDS] = [1e11, 1e9];
const CLOCK = /^\d\d?:\d\d(?::\d\d)?$/;
const DATE = /^(\d{4})-(\d\d?)-(\d\d?)(?:(?:T| +)(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?(Z|[+-]\d\d:\d\d)?)?$/i;

/** An age in milliseconds, or null for any other time. @param {string} text */
export function parseAge(text) {
  const age = text.trim().replace(/^now\s*-?\s*/i, "");
  if (age.replace(AGE_PART, "") !== "") return null;
  return [...age.matchAll(AGE_PART)].reduce((sum, [, count, unit]) => sum + Number(count) * UNIT_MS[unit], 0);
}

/** Unix milliseconds, or NaN if calendar and clock have no such time. Without a zone it is local. @param {string} text */
function parseDate(text) {
  const parts = DATE.exec(text);
  if (!parts) return NaN;
  const [, year, month, day, hour = "0", minute = "0", second = "0", fraction = "", zone = ""] = parts;
  const [date, clock] = [padded([year, month, day].map(Number), "-"), padded([hour, minute, second].map(Number), ":")];
  const ms = Date.parse(`${date}T${clock}${fraction}${zone.toUpperCase()}`);
  // Date.parse moves 31 February, and an hour that summer time skips, to a time that exists.
  const readBack = zone ? new Date(`${date}T${clock}Z`).toJSON()?.slice(0, 19) : `${dayText(ms)}T${clockText(ms)}`;
  return readBack === `${date}T${clock}` ? ms : NaN;
}

/** A time of day, some days from the day of `ms`. @param {string} clock @param {number} ms @param {number} days */
function onDay(clock, ms, days) {
  const date = new Date(ms);
  return parseDate(`${dayText(date.setDate(date.getDate() + days))} ${clock}`);
}

/** Unix milliseconds, or NaN. A bare time of day is the last one that has passed. @param {string} text @param {number} now */
export function parseTime(text, now) {
  const [age, number, bare] = [parseAge(text), Number(text), text.trim()];
  if (age !== null) return now - age;
  if (CLOCK.test(bare)) return onDay(bare, now, onDay(bare, now, 0) > now ? -1 : 0);
  if (Number.isNaN(number)) return parseDate(bare);
  if (number < LEAST_UNIX_SECONDS) return NaN;
  return number < LEAST_UNIX_MS ? number * 1000 : number;
}

/** A bare time of day takes its day from the other end. @param {string} since @param {string} until @returns {Span | null} */
export function parseSpan(since, until, now = Date.now()) {
  const [startsAtClock, endsAtClock] = [since, until].map((text) => CLOCK.test(text.trim()));
  let end = parseTime(until, now);
  const start = since ? parseTime(since, startsAtClock && !endsAtClock ? end : now) : end - DEFAULT_LENGTH_MS;
  if (since && endsAtClock) {
    const [sameDay, nextDay] = [0, 1].map((days) => onDay(until.trim(), start, days));
    end = sameDay > start || nextDay > now ? sameDay : nextDay;
  }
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
