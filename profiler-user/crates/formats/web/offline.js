// The profile inside an .html file as a source.

import { compileMatchers } from "./matchers.js";
import { Profile } from "./profile.js";
import { hasWaits } from "./state.js";
import { foldedText, speedscopeText } from "./writers.js";

/** @import {Query, Source, TreeDocument} from "./types.js" */

/** For each label set, whether it is shown; null if all are. @param {TreeDocument} doc @param {Query} query */
export function keptLabels(doc, { match, hide_idle }) {
  const hidesIdle = hide_idle && hasWaits(doc.event.name) && !/\b(reason\s*[!=]|trace_id\s*=[^~])/.test(String(match));
  const matches = compileMatchers(String(match));
  return match || hidesIdle ? doc.label_sets.map((labels) => matches(labels) && !(hidesIdle && labels.reason === "idle")) : null;
}

/** @param {{version: string, trees: TreeDocument[], charged_trees: TreeDocument[], pprof?: string}} embedded @returns {Source} */
export function offlineSource({ version, trees, charged_trees, pprof }) {
  /** @param {Query} query */
  const treeOf = ({ event, charge_runtime }) => {
    const shown = charge_runtime && charged_trees.length > 0 ? charged_trees : trees;
    const doc = event ? shown.find((tree) => tree.event.name === event) : shown[0];
    if (!doc) throw new Error(event ? `this file has no samples of the event \`${event}\`` : "this file has no samples");
    return { ...doc, events: trees.map((tree) => tree.event.name) };
  };
  /** @param {string[]} texts */
  const distinct = (texts) => [...new Set(texts)].sort();
  return {
    about: async () => ({ mode: "offline", version, host: trees[0]?.title ?? "", files: [], file_events: [] }),
    async tree(query) {
      // Refuses a bad filter here, as a server would.
      compileMatchers(String(query.match));
      return treeOf(query);
    },
    catalog: async (query) => ({ labels: distinct(treeOf(query).label_sets.flatMap(Object.keys)), events: treeOf(query).events }),
    values: async (label, query) =>
      distinct(treeOf(query).label_sets.filter((set) => Object.hasOwn(set, label)).map((set) => set[label])),
    formats: (isDiff) => [...(pprof ? ["whole"] : []), "folded", ...(isDiff ? [] : ["speedscope"])],
    async download(format, query) {
      if (format === "whole") return new Blob([Uint8Array.from(atob(pprof ?? ""), (byte) => byte.charCodeAt(0))]);
      const doc = treeOf(query);
      const profile = new Profile(doc, { keptLabels: keptLabels(doc, query), hidesKernel: Boolean(query.hide_kernel) });
      const zoom = { path: [query.zoom].flat(), isInverted: Boolean(query.inverted), collapses: Boolean(query.collapse) };
      return new Blob([(format === "folded" ? foldedText : speedscopeText)(profile, zoom)]);
    },
  };
}
