// The download menu. Files come through fetch, as a link cannot carry the token.

import { button, byId, fill, make } from "./dom.js";
import { messageOf } from "./format.js";
import { showFailure } from "./notices.js";

/** @import {Query, Source} from "./types.js" */

/** @type {Record<string, [title: string, ending: string]>} */
const FORMATS = {
  html: ["This page, offline", ".html"],
  svg: ["Flame graph", ".svg"],
  pprof: ["pprof", ".pb.gz"],
  folded: ["Folded stacks", ".folded"],
  speedscope: ["speedscope", ".speedscope.json"],
  json: ["Changes by function", ".json"],
};
/** The browser reads a blob some time after the click. */
const BLOB_LIFE_MS = 60_000;

/** @param {Blob} blob @param {string} name */
function save(blob, name) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(make("a", ""), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), BLOB_LIFE_MS);
}

/** @param {Source} source @param {Query} query @param {boolean} isDiff */
export function fillDownloads(source, query, isDiff) {
  const menu = byId("download-menu");
  fill(menu, ...source.formats(isDiff).map((format) => {
    const [title, ending] = FORMATS[format];
    return button("plain", async () => {
      menu.hidePopover();
      byId("download").ariaBusy = "true";
      try {
        save(await source.download(format, query, isDiff), (isDiff ? "diff" : "profile") + ending);
        showFailure("");
      } catch (error) {
        showFailure(`Cannot download: ${messageOf(error)}`);
      }
      byId("download").ariaBusy = "false";
    }, title, make("span", "faint", ending));
  }));
}
