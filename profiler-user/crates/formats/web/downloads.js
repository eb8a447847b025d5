// The download menu. Files come through fetch, as a link cannot carry the token.

import { button, byId, fill, make, onClick } from "./dom.js";
import { messageOf } from "./format.js";
import { showFailure } from "./notices.js";
import { currentState, viewText } from "./state.js";
import { splitStep } from "./symbols.js";

/** @import {State} from "./state.js" */
/** @import {Query, Source} from "./types.js" */
/** @typedef {{query: Query, isDiff: boolean, hasRuntime: boolean, zoom: string[]}} Shown `zoom` is as far as the graph could follow it. */

/** @type {Record<string, [title: string, ending: string]>} */
const FORMATS = {
  html: ["This page, offline", ".html"],
  svg: ["Flame graph", ".svg"],
  pprof: ["pprof", ".pb.gz"],
  whole: ["pprof, of the whole file", ".pb.gz"],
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

/** @param {Source} source @param {string} format @param {Shown} shown */
async function fileOf(source, format, { query, isDiff, zoom }) {
  const state = { ...currentState(), zoom };
  const { hide_kernel, inverted, collapse, search } = state;
  if (format !== "html") return source.download(format, { ...query, hide_kernel, inverted, collapse, search, zoom }, isDiff);
  // The page keeps all its stacks, and opens as this one is now. Encoded text holds no markup.
  const page = await (await source.download(format, { ...query, charge_runtime: "", hide_idle: "" }, isDiff)).text();
  const view = viewText({ ...state, live: "", timeline_since: "", timeline_until: "" }).replaceAll("&", "&amp;");
  return new Blob([page.replace("<head>", () => `<head>\n<meta id="opening-view" name="view" content="${view}">`)]);
}

/** @param {State} state @param {Shown} shown */
function leftOut({ hide_kernel, show_runtime }, { zoom, hasRuntime }) {
  const last = zoom.at(-1);
  return [
    last && `Zoomed into ${splitStep(last).name}.`,
    hide_kernel && "Without kernel frames.",
    hasRuntime && !show_runtime && "Without runtime frames.",
  ].filter(Boolean).join(" ");
}

/** @param {Source} source @param {() => Shown} shown In live mode it changes while the menu is open. */
export function setUpDownloads(source, shown) {
  const menu = byId("download-menu");
  /** @param {string} format */
  async function download(format) {
    menu.hidePopover();
    byId("download").ariaBusy = "true";
    try {
      const now = shown();
      save(await fileOf(source, format, now), (now.isDiff ? "diff" : "profile") + FORMATS[format][1]);
      showFailure("");
    } catch (error) {
      showFailure(`Cannot download: ${messageOf(error)}`);
    }
    byId("download").ariaBusy = "false";
  }
  onClick("download", () => {
    const { isDiff } = shown();
    const items = source.formats(isDiff).map((format) =>
      button("plain", () => download(format), FORMATS[format][0], make("span", "faint", FORMATS[format][1])));
    items[0].autofocus = true;
    const note = leftOut(currentState(), shown());
    fill(menu, ...items, note !== "" && make("p", "faint", note));
  });
}
