// Numbers and names as people read them.

/** Control characters, and those that reorder the text around them. */
const UNPRINTABLE = /[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** @type {Record<string, [number, string][]>} */
const SCALES = {
  nanoseconds: [[36e11, " h"], [6e10, " min"], [1e9, " s"], [1e6, " ms"], [1e3, " µs"], [1, " ns"]],
  bytes: [[2 ** 40, " TiB"], [2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]],
  count: [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]],
};

/** @param {string} text */
export const printable = (text) => text.replace(UNPRINTABLE, "\ufffd");

/** @param {number} value */
export const threeDigits = (value) => String(Number(value.toPrecision(3)));

/** Not `toLocaleString`, whose first call delays the first paint. @param {number} value */
export const grouped = (value) => value.toFixed(0).replace(/\B(?=(\d{3})+$)/g, ",");

/** @param {number} weight @param {string} unit */
export function amount(weight, unit) {
  const scale = (SCALES[unit] ?? SCALES.count).find(([size]) => weight >= size);
  return scale ? threeDigits(weight / scale[0]) + scale[1] : threeDigits(weight);
}

/** @param {number} change @param {string} unit */
export function signedAmount(change, unit) {
  return change === 0 ? "0" : (change > 0 ? "+" : "−") + amount(Math.abs(change), unit);
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  if (part === 0 || whole === 0) return "0%";
  const share = (100 * part) / whole;
  return share < 0.05 ? "<0.1%" : `${share.toFixed(share >= 99.95 ? 0 : 1)}%`;
}

/** @param {number} before @param {number} after */
export function growth(before, after) {
  if (before === after) return "0%";
  if (before === 0) return "new";
  if (after === 0) return "gone";
  if (after >= 10 * before) return `×${grouped(after / before)}`;
  const points = Math.round((100 * Math.abs(after - before)) / before);
  return points === 0 ? "0%" : `${after > before ? "+" : "−"}${points}%`;
}

/** @param {string} file @param {number} line */
export const place = (file, line) => (line ? `${file}:${line}` : file);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
