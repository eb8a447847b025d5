// The shapes of the API's answers, which docs/api.md describes.

/**
 * @typedef {object} TreeDocument
 * @property {string} title
 * @property {number | null} since_ms
 * @property {number | null} until_ms
 * @property {number | null} [baseline_since_ms]
 * @property {number | null} [baseline_until_ms]
 * @property {string[]} warnings
 * @property {{name: string, unit: string, title: string, step: number}} event
 * @property {string[]} events
 * @property {{samples: number, weight: number}} total
 * @property {number} lost
 * @property {boolean} has_uncounted_loss
 * @property {boolean} has_runtime
 * @property {number} truncated
 * @property {number} unnamed
 * @property {{path: string, weight: number}[]} unnamed_files
 * @property {number | null} matched
 * @property {boolean} is_pruned
 * @property {string[]} names
 * @property {string[]} files
 * @property {Record<"name" | "kind" | "file" | "line" | "self", number[]>} frames
 * @property {Record<"name" | "kernel" | "self" | "total", number[]>} functions
 * @property {Record<"parent" | "frame", number[]>} nodes
 * @property {Record<"node" | "labels" | "weight", number[]> & {before?: number[] | null}} samples
 * @property {Record<"caller" | "callee" | "weight" | "before", number[]>} [calls]
 * @property {Record<string, string>[]} label_sets
 * @property {Comparison | null} comparison
 */

/**
 * @typedef {object} Comparison
 * @property {string} normalization
 * @property {number} scale
 * @property {number} before_total
 * @property {number} after_total
 * @property {Change[]} functions
 */

/**
 * @typedef {{name: string} & Record<`${"before" | "after"}_${"self" | "total"}`, number>
 *   & Record<`${"self" | "total"}_significant`, boolean>} Change
 */

/**
 * @typedef {object} Timeline
 * @property {string} event
 * @property {string} unit
 * @property {number} start_ms
 * @property {number} step_ms
 * @property {number[]} sampled_ms
 * @property {{name: string, values: number[]}[]} series
 * @property {Deploy[]} deploys
 * @property {boolean} is_level
 * @property {Kill[]} kills
 * @property {string[]} warnings
 */

/** @typedef {{service: string, time_ms: number, resident_bytes: number}} Kill */

/** @typedef {Record<"service" | "namespace" | "container" | "from" | "to", string> & Record<"before_ms" | "after_ms", number[]> & {time_ms: number}} Deploy */

/**
 * @typedef {object} Annotation
 * @property {string} file
 * @property {string | null} source
 * @property {string | null} warning
 * @property {{line: number, self: number, total: number, text: string | null}[]} lines
 */

/** @typedef {{mode: "agent" | "view" | "offline", version: string, host: string, files: string[], file_events: string[][]}} About */

/** @typedef {{unit: string, warnings: string[], traces: {trace_id: string, weight: number, labels: Record<string, string>}[]}} Traces */

/** @typedef {{labels: string[], events: string[]}} Catalog */

/** @typedef {Record<string, string | string[]>} Query */

/** @typedef {{since: number, until: number}} Span Unix milliseconds. */

/**
 * Where profiles come from: a server, or the page itself.
 * @typedef {object} Source
 * @property {() => Promise<About>} about
 * @property {(query: Query, signal: AbortSignal) => Promise<TreeDocument>} tree
 * @property {(query: Query) => Promise<Catalog>} catalog
 * @property {(label: string, query: Query) => Promise<string[]>} values
 * @property {(isDiff: boolean) => string[]} formats
 * @property {(format: string, query: Query, isDiff: boolean) => Promise<Blob>} download
 */

export {};
