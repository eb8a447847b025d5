// The one tooltip, which stays inside the window.

import { byId, fill } from "./dom.js";

const GAP_PX = 14;
const tooltip = byId("tooltip");

/** @param {number} x @param {number} y @param {import("./dom.js").Child[]} children */
export function showTooltip(x, y, children) {
  fill(tooltip, ...children);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = Math.max(0, Math.min(x + GAP_PX, innerWidth - width - GAP_PX));
  const top = y + GAP_PX + height < innerHeight ? y + GAP_PX : Math.max(0, y - GAP_PX - height);
  tooltip.style.translate = `${Math.round(left)}px ${Math.round(top)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
