// Opens each popover next to its button, inside the window, and lets the keyboard work in it.

import { byId } from "./dom.js";

const [MARGIN_PX, GAP_PX] = [8, 6];
/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, ArrowUp: -1 };

/** @param {HTMLElement} popover @param {Element} opener */
function place(popover, opener) {
  const { style } = popover;
  const { top, bottom, right } = opener.getBoundingClientRect();
  const [isLow, width] = [top > innerHeight / 2, parseFloat(getComputedStyle(popover).width)];
  style.right = `${Math.max(MARGIN_PX, Math.min(innerWidth - right, innerWidth - width - MARGIN_PX))}px`;
  style.top = isLow ? "auto" : `${bottom + GAP_PX}px`;
  style.bottom = isLow ? `${innerHeight - top + GAP_PX}px` : "auto";
}

/** @param {HTMLElement} popover @param {KeyboardEvent} event */
function moveFocus(popover, event) {
  const buttons = [...popover.querySelectorAll("button")];
  const index = buttons.findIndex((button) => button === event.target);
  if (index < 0 || !STEPS[event.key]) return;
  buttons.at((index + STEPS[event.key]) % buttons.length)?.focus();
  event.preventDefault();
}

export function setUpPopovers() {
  for (const opener of document.querySelectorAll("[popovertarget]")) {
    const popover = byId(opener.getAttribute("popovertarget") ?? "");
    opener.addEventListener("click", () => place(popover, opener));
    popover.addEventListener("keydown", (event) => moveFocus(popover, event));
  }
}
