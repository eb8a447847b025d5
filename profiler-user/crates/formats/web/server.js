// The HTTP API as a source. URLs are relative, for the sake of proxies that add a prefix.

import { encode } from "./state.js";
import { askForToken, token } from "./token.js";

/** @import {Annotation, Query, Source, Timeline, Traces} from "./types.js" */

export const NO_ANSWER = "pilotlight does not answer; check that it is still running";
/** Longer than the server lets a query wait and run. */
const PATIENCE_MS = 120_000;

/** @param {string} route @param {Query} query @param {RequestInit} options */
async function request(route, query = {}, options = {}) {
  for (;;) {
    const sent = token.get();
    const headers = { ...options.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    // A dead connection would keep live mode waiting for ever. Reading a large upload may take longer.
    const signal = options.body ? null : AbortSignal.any([options.signal ?? [], AbortSignal.timeout(PATIENCE_MS)].flat());
    const response = await fetch(`api/v1/${route}?${encode(query)}`, { ...options, headers, signal }).catch((cause) => {
      throw new Error(NO_ANSWER, { cause });
    });
    if (response.ok) return response;
    if (response.status === 401 && (token.get() !== sent || (await askForToken()))) continue;
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error ?? `the server answered with status ${response.status}`);
  }
}

/** @param {Parameters<typeof request>} parts */
const json = async (...parts) => (await request(...parts)).json();

/** @type {Source} */
export const server = {
  about: () => json("about"),
  tree: (query, signal) => json("tree", query, { signal }),
  catalog: (query) => json("labels", query),
  values: async (label, query) => (await json(`label/${encodeURIComponent(label)}/values`, query)).values,
  formats: (isDiff) => ["html", "svg", "pprof", "folded", isDiff ? "json" : "speedscope"],
  download: async (format, query, isDiff) => (await request(isDiff ? "diff" : "profile", { ...query, format })).blob(),
};

/** @param {Query} query @param {AbortSignal} signal @returns {Promise<Timeline>} */
export const fetchTimeline = (query, signal) => json("timeline", query, { signal });

/** @param {Query} query @param {AbortSignal} signal @returns {Promise<Annotation[]>} */
export const fetchSource = async (query, signal) => (await json("source", query, { signal })).files;

/** @param {Query} query @param {AbortSignal} signal @returns {Promise<Traces>} */
export const fetchTraces = (query, signal) => json("traces", query, { signal });

/** Gives the name under which the file is kept. @param {File} body @returns {Promise<string>} */
export async function upload(body) {
  const query = { name: body.name, modified: String(body.lastModified) };
  return (await json("files", query, { method: "POST", headers: { "Pilotlight-Upload": "1" }, body })).name;
}
