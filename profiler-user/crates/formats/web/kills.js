// Kills for lack of memory: marks on the timeline, each of which shows what its victim held.

import { placeMark } from "./chart.js";
import { button, byId, fill } from "./dom.js";
import { amount, printable } from "./format.js";
import { withLabel } from "./matchers.js";
import { currentState, update } from "./state.js";
import { clockText, spanParameters } from "./time.js";

/** @import {Kill, Span} from "./types.js" */

/** @param {Kill} kill @param {Span} shown */
function open({ service, time_ms }, shown) {
  const timeline = spanParameters(shown);
  update({
    ...spanParameters({ since: time_ms, until: time_ms + 1 }), event: "oom-kill", match: withLabel(currentState().match, "service_name", service),
    timeline_since: timeline.since, timeline_until: timeline.until, live: "", zoom: [],
  });
}

/** @param {Kill[]} kills @param {Span} span */
export function renderKills(kills, span) {
  /** @param {Kill} kill @param {string} className @param {boolean} hasText */
  const opener = (kill, className, hasText) => {
    const element = button(className, () => open(kill, span), hasText && `${kill.service} ran out of memory`);
    element.title = element.ariaLabel = printable(
      `Show what ${kill.service} held when it was killed at ${clockText(kill.time_ms)}, with ${amount(kill.resident_bytes, "bytes")} resident`);
    return element;
  };
  const shown = kills.filter(({ time_ms }) => time_ms >= span.since && time_ms <= span.until);
  fill(byId("kills"), ...shown.slice(-1).map((kill) => opener(kill, "link", true)));
  fill(byId("kill-marks"), ...shown.map((kill) => placeMark(opener(kill, "plain deploy kill", false), kill.time_ms, span)));
}
