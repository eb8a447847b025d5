// Decides what to fetch for a state. A whole tree is fetched once and reshaped in the page; a pruned
// one is fetched again for each shape, zoom, search and chosen function.

import { keptLabels } from "./offline.js";
import { Profile } from "./profile.js";
import { escapeRegex, searchPattern } from "./search.js";
import { fetchTimeline } from "./server.js";
import { Slot, memo } from "./slot.js";
import { hasBaseline, selectionOf } from "./state.js";
import { PRUNED, splitFunctionId, splitStep } from "./symbols.js";
import { parseSpan, spanParameters } from "./time.js";

/** @import {State} from "./state.js" */
/** @import {About, Query, Source, Timeline, TreeDocument} from "./types.js" */
/** @typedef {ReturnType<Profile["neighbours"]>} Neighbours */

const MAX_THROUGH = 64;
/** Well below the server's limit on a request, even when every byte is escaped. */
const MAX_THROUGH_CHARACTERS = 12_000;
const TIMELINE_POINTS = "450";
const SHARE_POINTS = "120";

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
  if (!after || !before || !(state.baseline_since || state.baseline_until)) return { since: state.since, until: state.until };
  const [since, until] = before.since < after.since ? [state.baseline_since, state.baseline_until] : [state.since, state.until];
  return {
    since: since || (until ? Math.min(before.since, after.since).toFixed(0) : ""),
    until: before.until > after.until ? state.baseline_until : state.until,
  };
}

export class Loader {
  /** Counts the times that all was loaded afresh. */
  #generation = 0;
  #source;
  #about;
  #slots;
  #reshape = memo((/** @type {TreeDocument} */ doc, /** @type {string} */ match, /** @type {boolean} */ hidesKernel) =>
    new Profile(doc, { keptLabels: keptLabels(doc, match), hidesKernel }));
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
      /** @type {Slot<{doc: TreeDocument, query: Query}>} */ base: new Slot(onLoaded),
      /** @type {Slot<{profile: Profile, shape: string}>} */ shaped: new Slot(onLoaded),
      /** @type {Slot<{profile: Profile, scope: string, zoom: string[]}>} */ detail: new Slot(onLoaded),
      /** @type {Slot<Neighbours>} */ neighbours: new Slot(onLoaded),
      /** @type {Slot<number | null>} */ matched: new Slot(onLoaded),
      /** @type {Slot<Timeline>} */ timeline: new Slot(onLoaded),
      /** @type {Slot<Timeline[]>} */ share: new Slot(onLoaded),
      /** @type {Slot<string[]>} */ labels: new Slot(onLoaded),
    };
  }

  get isBusy() {
    return Object.values(this.#slots).some((slot) => slot.isPending);
  }

  refresh() {
    this.#generation++;
  }

  /** All that is known of a state so far. @param {State} state */
  load(state) {
    const { base, shaped, detail, neighbours, timeline, share } = this.#slots;
    const selection = selectionOf(state);
    const hasNothing = this.#about.mode === "view" && this.#about.files.length === 0;
    base.need(hasNothing ? null : [selection, this.#generation], async (signal) => {
      const doc = await this.#source.tree(selection, signal);
      return { doc, query: this.#pinned(state, doc) };
    });
    const { doc = null, query = selection } = base.value ?? {};
    const isOffline = this.#about.mode === "offline";
    const local = doc && this.#reshape(doc, isOffline ? String(query.match) : "", Boolean(state.hide_kernel));
    const refetched = doc?.is_pruned && !isOffline ? { ...query, hide_kernel: state.hide_kernel } : null;
    const profile = this.#shaped(state, refetched) ?? local;
    return {
      profile,
      query,
      graph: this.#detail(state, refetched, profile) ?? profile,
      matched: this.#matched(state, refetched, profile),
      neighbours: this.#neighbours(state, refetched, profile),
      ...this.#history(state),
      isStale: base.isPending,
      error: base.error,
      problems: [shaped, detail, neighbours, timeline, share].map((slot) => slot.error).filter(Boolean),
    };
  }

  /**
   * Later requests must see the same samples, though "the last 15 minutes" moves on. A millisecond
   * is left at each end, or the range would widen to the next block.
   * @param {State} state @param {TreeDocument} doc @returns {Query}
   */
  #pinned(state, { since_ms, until_ms }) {
    const selection = selectionOf(state);
    if (this.#about.mode !== "agent" || hasBaseline(state) || !since_ms || !until_ms || until_ms - since_ms < 3) return selection;
    return { ...selection, ...spanParameters({ since: since_ms + 1, until: until_ms - 1 }) };
  }

  /** @param {Query} query @param {AbortSignal} signal */
  async #profile(query, signal) {
    return new Profile(await this.#source.tree(query, signal));
  }

  /** @param {State} state @param {Query | null} query */
  #shaped({ inverted, hide_kernel, live }, query) {
    const { shaped } = this.#slots;
    const shape = `${inverted} ${hide_kernel}`;
    const key = query && (inverted || hide_kernel) ? { ...query, inverted } : null;
    const loaded = shaped.need(key && [key, this.#generation], async (signal) =>
      ({ profile: await this.#profile({ ...key }, signal), shape }));
    return (live && shaped.value?.shape === shape ? shaped.value : loaded)?.profile;
  }

  /** @param {State} state @param {Query | null} query @param {Profile | null} whole */
  #detail({ zoom, inverted }, query, whole) {
    const { detail } = this.#slots;
    const scope = JSON.stringify([query, inverted, this.#generation]);
    const last = detail.value;
    const covering = last?.scope === scope && last.zoom.every((step, depth) => step === zoom[depth]) ? last : null;
    // Where the last answer was whole, zooming further into it needs no other.
    const path = covering && !covering.profile.doc.is_pruned ? covering.zoom : zoom;
    const through = throughOf(path);
    const isNeeded = query && whole?.doc.is_pruned && through.length > 0;
    const loaded = detail.need(isNeeded ? [scope, path] : null, async (signal) =>
      ({ profile: await this.#profile({ ...query, inverted, through }, signal), scope, zoom: path }));
    const profile = (loaded ?? covering)?.profile;
    return profile?.isEmpty ? null : profile;
  }

  /** @param {State} state @param {Query | null} query @param {Profile | null} profile */
  #matched({ search }, query, profile) {
    const pattern = searchPattern(search);
    const key = query && pattern && { ...query, search: pattern.source, max_nodes: "1000" };
    const exact = this.#slots.matched.need(key, async (signal) => (await this.#source.tree({ ...key }, signal)).matched);
    const weight = exact ?? (profile && this.#localSearch(profile, search));
    return weight === null ? null : { weight, isExact: exact !== null || !profile?.doc.is_pruned };
  }

  /** @param {State} state @param {Query | null} query @param {Profile | null} profile */
  #neighbours({ function: id }, query, profile) {
    const key = query && id ? { ...query, through: splitFunctionId(id).name } : null;
    const loaded = this.#slots.neighbours.need(key && [key, id], async (signal) => {
      const fromRoot = await this.#profile({ ...key }, signal);
      if (!fromRoot.doc.is_pruned) return fromRoot.neighbours(id);
      // Pruning from the root keeps more of a function that is called from all over.
      const fromLeaves = await this.#profile({ ...key, inverted: "1" }, signal);
      const [first, second] = [fromRoot.neighbours(id), fromLeaves.neighbours(id)];
      return first.weight >= second.weight ? first : second;
    });
    return loaded ?? (profile && id ? this.#localNeighbours(profile, id) : null);
  }

  /** @param {State} state */
  #history(state) {
    const { timeline, share, labels } = this.#slots;
    const isAgent = this.#about.mode === "agent";
    const { match, event, group_by, focus } = state;
    const range = timelineRange(state);
    const query = { ...range, match, event, group_by, focus, points: TIMELINE_POINTS };
    timeline.need(isAgent ? [query, this.#generation] : null, (signal) => fetchTimeline(query, signal));
    labels.need(isAgent && timeline.value ? range : null, () => this.#source.labels(range));

    const shown = timeline.value;
    const span = shown && { since: shown.start_ms, until: shown.start_ms + shown.step_ms * shown.sampled_ms.length };
    const key = span && state.function ? { ...spanParameters(span), match, event, points: SHARE_POINTS } : null;
    const name = `^${escapeRegex(splitFunctionId(state.function).name)}$`;
    const loaded = share.need(key && [key, name], (signal) =>
      Promise.all([fetchTimeline({ ...key, focus: name }, signal), fetchTimeline({ ...key }, signal)]));
    return { timeline: shown, share: state.live ? share.value : loaded, labels: labels.value ?? [] };
  }
}

/** @typedef {ReturnType<Loader["load"]>} Loaded */
