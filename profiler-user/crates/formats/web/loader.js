// Decides what to fetch for a state. A whole tree is fetched once and reshaped in the page; a pruned
// one is fetched again for each shape, zoom, search and chosen function.

import { eventsOfFiles } from "./files.js";
import { withLabel } from "./matchers.js";
import { keptLabels } from "./offline.js";
import { Profile } from "./profile.js";
import { escapeRegex, searchPattern } from "./search.js";
import { fetchSource, fetchTimeline, fetchTraces } from "./server.js";
import { Slot, memo } from "./slot.js";
import { hasBaselineRange, hasWaits, requestOf } from "./state.js";
import { PRUNED, splitFunctionId, splitStep } from "./symbols.js";
import { parseSpan, spanParameters } from "./time.js";
import { traceOf } from "./traces.js";

/** @import {State} from "./state.js" */
/** @import {About, Annotation, Catalog, Query, Source, Span, Timeline, Traces, TreeDocument} from "./types.js" */
/** @typedef {ReturnType<Profile["neighbours"]>} Neighbours */

/**
 * @typedef {object} Answer
 * @property {TreeDocument} doc
 * @property {Query} selection What was asked.
 * @property {Query} query What asks for the same samples again.
 * @property {number} arrivedAt
 */

/** @typedef {{subject: Query, query: Query, version: number}} Refetch How to get more of an answer. */

const MAX_THROUGH = 64;
/** Well below the server's limit on a request, even when every byte is escaped. */
const MAX_THROUGH_CHARACTERS = 12_000;
const TIMELINE_POINTS = "450";
const SHARE_POINTS = "120";

/** A pattern for one function. @param {string} id */
const exactly = (id) => `^${escapeRegex(splitFunctionId(id).name)}$`;

/** The last names on a zoom path. @param {string[]} zoom */
function throughOf(zoom) {
  const names = zoom.map((step) => splitStep(step).name).filter((name) => name !== PRUNED);
  let characters = 0;
  return [...new Set(names.reverse())]
    .slice(0, MAX_THROUGH)
    .filter((name) => (characters += name.length) <= MAX_THROUGH_CHARACTERS);
}

/** The range that the timeline shows: the one in the URL, or enough for both sides. @param {State} state */
function timelineRange(state) {
  if (state.timeline_since) return { since: state.timeline_since, until: state.timeline_until };
  const [after, before] = [parseSpan(state.since, state.until), parseSpan(state.baseline_since, state.baseline_until)];
  if (!after || !before || !hasBaselineRange(state)) return { since: state.since, until: state.until };
  const [since, until] = before.since < after.since ? [state.baseline_since, state.baseline_until] : [state.since, state.until];
  return {
    since: since || (until ? Math.min(before.since, after.since).toFixed(0) : ""),
    until: before.until > after.until ? state.baseline_until : state.until,
  };
}

/** @param {number | null | undefined} since @param {number | null | undefined} until @returns {Span | null} */
const spanOf = (since, until) => (since && until && until - since > 2 ? { since, until } : null);

/** The ranges that an answer really covers. @param {TreeDocument} doc */
const coveredBy = (doc) => ({ selection: spanOf(doc.since_ms, doc.until_ms), baseline: spanOf(doc.baseline_since_ms, doc.baseline_until_ms) });

/**
 * Later requests must see the same samples, though "the last 15 minutes" moves on. A millisecond is
 * left at each end, or a range would widen to the next block.
 * @param {State} state @param {TreeDocument} doc @returns {Query}
 */
function pinned(state, doc) {
  /** @param {Span | null} covered @param {string} since @param {string} until */
  const pin = (covered, since, until) => {
    const span = covered ? { since: covered.since + 1, until: covered.until - 1 } : parseSpan(since, until);
    return span ? spanParameters(span) : { since, until };
  };
  const { selection, baseline } = coveredBy(doc);
  const before = (baseline || hasBaselineRange(state)) && pin(baseline, state.baseline_since, state.baseline_until);
  return {
    ...requestOf(state),
    ...pin(selection, state.since, state.until),
    ...(before && { baseline_since: before.since, baseline_until: before.until }),
  };
}

export class Loader {
  /** Counts the times that all was loaded afresh. */
  #generation = 0;
  /** All that were seen, as an answer names only its own, and an error none. @type {Set<string>} */
  #events = new Set();
  #source;
  #about;
  #slots;
  #reshape = memo((/** @type {TreeDocument} */ doc, /** @type {Query | null} */ query, /** @type {boolean} */ hidesKernel) =>
    new Profile(doc, { keptLabels: query && keptLabels(doc, query), hidesKernel }));
  #localNeighbours = memo((/** @type {Profile} */ profile, /** @type {string} */ id) => profile.neighbours(id));
  #localSearch = memo((/** @type {Profile} */ profile, /** @type {string} */ text) => {
    const pattern = searchPattern(text);
    return pattern && profile.search(pattern).weight;
  });

  /** @param {Source} source @param {About} about @param {() => void} onLoaded */
  constructor(source, about, onLoaded) {
    this.#source = source;
    this.#about = about;
    this.#slots = {
      /** @type {Slot<Answer>} */ base: new Slot(onLoaded),
      /** @type {Slot<Profile>} */ shaped: new Slot(onLoaded),
      /** @type {Slot<{profile: Profile, scope: string, zoom: string[]}>} */ detail: new Slot(onLoaded),
      /** @type {Slot<Neighbours>} */ neighbours: new Slot(onLoaded),
      /** @type {Slot<Annotation[]>} */ annotations: new Slot(onLoaded),
      /** @type {Slot<Traces>} */ traces: new Slot(onLoaded),
      /** @type {Slot<number | null>} */ matched: new Slot(onLoaded),
      /** @type {Slot<Timeline>} */ timeline: new Slot(onLoaded),
      /** @type {Slot<Timeline[]>} */ share: new Slot(onLoaded),
      /** @type {Slot<Catalog>} */ catalog: new Slot(onLoaded),
    };
  }

  get isBusy() {
    return Object.values(this.#slots).some((slot) => slot.isPending);
  }

  /** For how long the oldest request has had no answer. */
  get waitedMs() {
    const now = Date.now();
    return Math.max(...Object.values(this.#slots).map(({ askedAt }) => now - (askedAt || now)));
  }

  refresh() {
    this.#generation++;
    for (const slot of Object.values(this.#slots)) slot.retry();
  }

  /** All that is known of a state so far. @param {State} state */
  load(state) {
    const { base, shaped, detail, neighbours, annotations, traces, timeline, share } = this.#slots;
    const { mode, files } = this.#about;
    const selection = requestOf(state);
    base.need(mode === "view" && files.length === 0 ? null : selection, this.#generation, async (signal) => {
      const doc = await this.#source.tree(selection, signal);
      return { doc, selection, query: mode === "agent" ? pinned(state, doc) : selection, arrivedAt: Date.now() };
    });
    const answer = base.value;
    const local = answer && this.#reshape(answer.doc, mode === "offline" ? answer.query : null, Boolean(state.hide_kernel));
    const refetch = this.#refetch(state, answer);
    const profile = this.#shaped(state, refetch) ?? local;
    const ofPruned = answer?.doc.is_pruned ? refetch : null;
    return {
      profile,
      query: answer?.query ?? selection,
      covered: answer && base.isCurrent ? coveredBy(answer.doc) : null,
      arrivedAt: answer?.arrivedAt ?? 0,
      graph: this.#detail(state, ofPruned, profile) ?? profile,
      matched: this.#matched(state, ofPruned, profile),
      neighbours: this.#neighbours(state, ofPruned, profile),
      annotations: this.#annotations(state, answer),
      traces: this.#traces(state, answer),
      ...this.#history(state),
      ...this.#catalog(state, answer),
      isLoading: base.isPending,
      error: base.error,
      problems: [shaped, detail, neighbours, annotations, traces, timeline, share].map((slot) => slot.error).filter((error) => error && error !== base.error),
    };
  }

  /**
   * The page can reshape a whole tree, but only the server can judge a diff with other self values.
   * @param {State} state @param {Answer | null} answer @returns {Refetch | null}
   */
  #refetch({ hide_kernel }, answer) {
    if (!answer || this.#about.mode === "offline") return null;
    if (!answer.doc.is_pruned && !(answer.doc.comparison && hide_kernel)) return null;
    return { subject: { ...answer.selection, hide_kernel }, query: { ...answer.query, hide_kernel }, version: answer.arrivedAt };
  }

  /** @param {Query} query @param {AbortSignal} signal */
  async #profile(query, signal) {
    return new Profile(await this.#source.tree(query, signal));
  }

  /** @param {State} state @param {Refetch | null} refetch */
  #shaped({ inverted, hide_kernel }, refetch) {
    const subject = refetch && (inverted || hide_kernel) ? [refetch.subject, inverted] : null;
    return this.#slots.shaped.need(subject, refetch?.version, (signal) => this.#profile({ ...refetch?.query, inverted }, signal));
  }

  /** @param {State} state @param {Refetch | null} refetch @param {Profile | null} whole */
  #detail({ zoom, inverted }, refetch, whole) {
    const { detail } = this.#slots;
    const scope = JSON.stringify([refetch?.subject, inverted]);
    const last = detail.value;
    const covering = last?.scope === scope && last.zoom.every((step, depth) => step === zoom[depth]) ? last : null;
    // Where the last answer was whole, zooming further into it needs no other.
    const path = covering && !covering.profile.doc.is_pruned ? covering.zoom : zoom;
    const through = throughOf(path);
    const isNeeded = refetch && whole?.doc.is_pruned && through.length > 0;
    const loaded = detail.need(isNeeded ? [scope, path] : null, refetch?.version, async (signal) =>
      ({ profile: await this.#profile({ ...refetch?.query, inverted, through }, signal), scope, zoom: path }));
    const profile = (loaded ?? covering)?.profile;
    return profile?.isEmpty ? null : profile;
  }

  /** @param {State} state @param {Refetch | null} refetch @param {Profile | null} profile */
  #matched({ search }, refetch, profile) {
    const pattern = searchPattern(search);
    const exact = this.#slots.matched.need(refetch && pattern && [refetch.subject, search], refetch?.version, async (signal) =>
      (await this.#source.tree({ ...refetch?.query, search: pattern?.source ?? "", max_nodes: "1" }, signal)).matched);
    const weight = exact ?? (profile && this.#localSearch(profile, search));
    return weight === null ? null : { weight, isExact: exact !== null || !profile?.doc.is_pruned };
  }

  /** Null while the server counts them. @param {State} state @param {Refetch | null} refetch @param {Profile | null} profile */
  #neighbours({ function: id }, refetch, profile) {
    const counted = this.#slots.neighbours.need(refetch && id ? [refetch.subject, id] : null, refetch?.version, async (signal) =>
      (await this.#profile({ ...refetch?.query, function: id, max_nodes: "1" }, signal)).neighbours(id));
    return refetch || !profile || !id ? counted : this.#localNeighbours(profile, id);
  }

  /** Of the later side, in a diff. @param {State} state @param {Answer | null} answer */
  #annotations({ source, function: id, hide_kernel }, answer) {
    const subject = answer && source && id && this.#about.mode !== "offline" ? [answer.selection, id, hide_kernel] : null;
    return this.#slots.annotations.need(subject, answer?.arrivedAt, (signal) => fetchSource({ ...answer?.query, function: id, hide_kernel }, signal));
  }

  /** Those that spent most under the chosen function. @param {State} state @param {Answer | null} answer */
  #traces(state, answer) {
    const subject = answer && state.function && !traceOf(state) && this.#about.mode !== "offline" ? [answer.selection, state.function] : null;
    const { since = "", until = "", match = "" } = answer?.query ?? {};
    const query = { since, until, match, event: answer?.doc.event.name ?? "", focus: exactly(state.function) };
    // It reads every window, so live mode does not ask again.
    return this.#slots.traces.need(subject, 0, (signal) => fetchTraces(query, signal));
  }

  /** @param {State} state */
  #history(state) {
    const { timeline, share } = this.#slots;
    const { match, event, group_by, focus } = state;
    const hide_idle = hasWaits(event) ? requestOf(state).hide_idle : "";
    const query = { ...timelineRange(state), match, event, group_by, focus, hide_idle, points: TIMELINE_POINTS };
    timeline.need(this.#about.mode === "agent" ? query : null, this.#generation, (signal) => fetchTimeline(query, signal));

    const shown = timeline.value;
    const span = shown && spanParameters({ since: shown.start_ms, until: shown.start_ms + shown.step_ms * shown.sampled_ms.length });
    const ofAll = { ...span, match, event, hide_idle, points: SHARE_POINTS };
    const name = exactly(state.function);
    const loaded = share.need(span && state.function ? [query, name] : null, span, (signal) =>
      Promise.all([fetchTimeline({ ...ofAll, focus: name }, signal), fetchTimeline(ofAll, signal)]));
    return { timeline: shown, share: loaded };
  }

  /** The labels and events to choose from, whichever event is chosen. @param {State} state @param {Answer | null} answer */
  #catalog(state, answer) {
    if (this.#about.mode === "view") return { labels: [], events: eventsOfFiles(this.#about, state.match) };
    const { catalog } = this.#slots;
    const trace = traceOf(state);
    const range = { ...timelineRange(state), ...(trace && { match: withLabel("", "trace_id", trace) }) };
    // A young agent has no labels yet.
    const version = answer?.doc.total.weight === 0;
    catalog.need(range, version, () => this.#source.catalog(range));
    for (const event of [...(catalog.value?.events ?? []), ...(answer?.doc.events ?? [])]) this.#events.add(event);
    return { labels: catalog.value?.labels ?? [], events: [...this.#events].sort() };
  }
}

/** @typedef {ReturnType<Loader["load"]>} Loaded */
