// Changes of version: marks on the timeline, each of which compares its two versions.

import { placeMark } from "./chart.js";
import { button, byId, fill } from "./dom.js";
import { printable } from "./format.js";
import { withLabel } from "./matchers.js";
import { currentState, update } from "./state.js";
import { clockText, spanParameters } from "./time.js";

/** @import {Deploy, Span} from "./types.js" */

const MAX_NAMED = 2;

/** @param {Deploy} deploy @param {Span} shown */
function compare({ service, namespace, container, from, to, before_ms, after_ms }, shown) {
  const labels = Object.entries({ service_name: service, namespace, container }).filter(([, value]) => value);
  const ofService = labels.reduce((match, [label, value]) => withLabel(match, label, value), currentState().match);
  const [before, after] = [before_ms, after_ms].map(([since, until]) => spanParameters({ since, until }));
  const timeline = spanParameters(shown);
  update({
    ...after, match: withLabel(ofService, "service_version", to),
    baseline_since: before.since, baseline_until: before.until, baseline_match: withLabel(ofService, "service_version", from),
    timeline_since: timeline.since, timeline_until: timeline.until, live: "", normalize: "", zoom: [],
  });
}

/** @param {Deploy[]} deploys @param {Span} span */
export function renderDeploys(deploys, span) {
  /** @param {Deploy} deploy @param {string} className @param {boolean} hasText */
  const comparer = (deploy, className, hasText) => {
    const text = `${deploy.service} ${deploy.from} → ${deploy.to}`;
    const element = button(className, () => compare(deploy, span), hasText && text);
    element.title = element.ariaLabel = printable(`Compare ${text}, deployed at ${clockText(deploy.time_ms)}`);
    return element;
  };
  const shown = deploys.filter(({ time_ms }) => time_ms >= span.since && time_ms <= span.until);
  fill(byId("deploys"), ...shown.slice(-MAX_NAMED).map((deploy) => comparer(deploy, "link", true)));
  fill(byId("deploy-marks"), ...shown.map((deploy) => placeMark(comparer(deploy, "plain deploy", false), deploy.time_ms, span)));
}
