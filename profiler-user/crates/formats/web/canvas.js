// Keeps a canvas sharp at any size and pixel density.

import { onThemeChange } from "./theme.js";

/**
 * Clears a canvas, with one of its pixels for each of the screen's and with CSS pixels as units.
 * @param {HTMLCanvasElement} canvas @param {number} fontPx
 */
export function freshContext(canvas, fontPx) {
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `${fontPx}px ${getComputedStyle(canvas).fontFamily}`;
  // No ligatures, which would turn the x of 0x1f into a times sign.
  context.textRendering = "optimizeSpeed";
  context.textBaseline = "middle";
  return { context, width, height };
}

/** The nearest edge of a screen pixel. @param {number} position */
export const snap = (position) => Math.round(position * devicePixelRatio) / devicePixelRatio;

/** @param {HTMLElement} element @param {() => void} paint */
export function repaintOnChange(element, paint) {
  new ResizeObserver(paint).observe(element);
  onThemeChange(paint);
  const watchDensity = () => matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", () => {
    paint();
    watchDensity();
  }, { once: true });
  watchDensity();
}
