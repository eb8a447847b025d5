// The colours on canvases. A kind has a hue, and a name picks a shade of it.

import { isDark } from "./theme.js";

const SHADES = 8;
const CHANGE_LEVELS = 6;
/** For each kind of function: hue, spread of hues, saturation, and lightness in the light and the dark theme. */
const KIND_COLOURS = [
  [24, 16, 90, 77, 66], [52, 6, 85, 79, 68], [212, 16, 78, 80, 69], [140, 24, 50, 75, 62],
  [285, 26, 60, 83, 73], [20, 0, 8, 80, 62],
];
const SERIES_HUES = [212, 28, 160, 280, 350, 48, 188, 100, 320, 245, 12];

/** @param {string} name */
function hash(name) {
  let value = 0;
  for (let index = 0; index < name.length; index++) value = Math.imul(value ^ name.charCodeAt(index), 0x01000193);
  return (value ^ (value >>> 16)) >>> 0;
}

/** @param {boolean} dark */
function build(dark) {
  /** @param {number} hue */
  const ramp = (hue) => Array.from({ length: CHANGE_LEVELS }, (_, level) => {
    const strength = (level + 1) / CHANGE_LEVELS;
    return `hsl(${hue} ${dark ? 25 + 50 * strength : 88}% ${dark ? 26 + 12 * strength : 91 - 27 * strength}%)`;
  });
  return {
    text: dark ? "#f4f1ec" : "#1c1a17",
    ink: "#1c1a17",
    matched: "#aab4c4",
    faint: dark ? "#98a0ac" : "#69707c",
    grid: dark ? "#2a2e36" : "#e7e9ed",
    muted: dark ? "#323741" : "#e6e9ee",
    accent: dark ? "#f0914a" : "#d9631a",
    grew: ramp(26),
    shrank: ramp(212),
    kinds: KIND_COLOURS.map(([hue, spread, saturation, light, deep]) => Array.from({ length: SHADES }, (_, shade) => {
      const lightness = (dark ? deep : light) + (spread ? (((shade * 3) % SHADES) - SHADES / 2) * 0.9 : 0);
      return `hsl(${hue + spread * (shade / SHADES - 0.5)} ${saturation * (dark ? 0.72 : 1)}% ${lightness}%)`;
    })),
  };
}

const PALETTES = [build(false), build(true)];

export const palette = () => PALETTES[Number(isDark())];

/** @param {number} kind @param {string} name */
export const frameColour = (kind, name) => palette().kinds[kind][hash(name) % SHADES];

/** Orange and blue, which every common colour blindness tells apart. @param {number} before @param {number} after */
export function changeColour(before, after) {
  const level = Math.floor((CHANGE_LEVELS * Math.abs(after - before)) / Math.max(before, after));
  return palette()[after > before ? "grew" : "shrank"][Math.min(level, CHANGE_LEVELS - 1)];
}

/** A series keeps its colour unless a larger one has taken it. @param {string[]} names */
export function seriesColours(names) {
  const taken = new Set();
  return names.map((name) => {
    if (name === "[other]" || taken.size === SERIES_HUES.length) return isDark() ? "#596070" : "#b4bac4";
    // Most timelines have few series, and the first hues differ most.
    let index = hash(name) % 4;
    while (taken.has(index)) index = (index + 1) % SERIES_HUES.length;
    taken.add(index);
    return `hsl(${SERIES_HUES[index]} ${isDark() ? "45% 56%" : "58% 62%"})`;
  });
}
