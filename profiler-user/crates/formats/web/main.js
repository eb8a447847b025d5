// Finds out where the page runs, and renders it whenever the URL changes or an answer arrives.

import { renderCompare, setUpCompare } from "./compare.js";
import { renderControls, setUpControls } from "./controls.js";
import { button, byId, fill, onClick } from "./dom.js";
import { setUpDownloads } from "./downloads.js";
import { correction, withNewFile } from "./files.js";
import { Flame } from "./flame.js";
import { keepingFocus } from "./focus.js";
import { messageOf, printable } from "./format.js";
import { Inspector } from "./inspector.js";
import { setUpKeys } from "./keys.js";
import { Loader } from "./loader.js";
import { forgetOutage, renderNotices, showMessage } from "./notices.js";
import { offlineSource } from "./offline.js";
import { setUpPopovers } from "./popovers.js";
import { renderRange, setUpRange } from "./range.js";
import { server } from "./server.js";
import { memo } from "./slot.js";
import { currentState, update, watchState } from "./state.js";
import { renderStatus } from "./status.js";
import { Table } from "./table.js";
import { onThemeChange, toggleTheme } from "./theme.js";
import { TimelineView } from "./timeline.js";
import { followTraceLink } from "./traces.js";
import { acceptFiles } from "./uploads.js";

/** @import {About, Source} from "./types.js" */

const LIVE_INTERVAL_MS = 3000;
/** After this long with no answer, live mode says that it is out of date. */
const LATE_MS = 2500;

/** A refresh would take the element from under a click or a drag. */
const isPressed = () => document.querySelector(":active") !== null;

/** @param {About} about */
const subjectOf = ({ mode, files, host }) => (mode === "view" ? files.join(", ") : host);

/** @param {Source} source @param {About} about */
function run(source, about) {
  const loader = new Loader(source, about, render);
  /** @type {Flame} */
  const flame = new Flame((id) => table.mark(id));
  const table = new Table((id) => flame.mark(id));
  const [timeline, inspector] = [new TimelineView(), new Inspector()];

  const onAnswer = memo((/** @type {number} */ _arrivedAt) => forgetOutage());

  function render() {
    const change = correction(currentState(), about);
    if (change) update(change, "replaceState");
    else keepingFocus(draw);
  }

  function draw() {
    const state = currentState();
    const loaded = loader.load(state);
    onAnswer(loaded.arrivedAt);
    const { profile, graph } = loaded;
    document.title = printable([state.match, subjectOf(about), "pilotlight"].filter(Boolean).join(" · "));
    fill(byId("subject"), subjectOf(about));
    renderControls(state, about, loaded);
    renderRange(state, loaded.covered?.selection);
    renderCompare(state, about, loaded);
    renderNotices(state, about, loaded, Boolean(state.live) && loader.waitedMs > LATE_MS, refresh);
    renderStatus(profile);
    timeline.render(loaded, state);
    inspector.render(loaded, state);
    if (profile && graph && !profile.isEmpty) {
      table.render(profile, state);
      flame.render(graph, state);
    }
    document.body.classList.toggle("stale", loaded.isLoading && !(state.live && loaded.covered));
    document.body.classList.toggle("live", Boolean(state.live));
    document.body.ariaBusy = String(loader.isBusy);
  }

  function refresh() {
    loader.refresh();
    render();
  }

  document.body.dataset.mode = about.mode;
  fill(byId("version"), `pilotlight ${about.version}`);
  setUpControls(source, () => flame.nextMatch());
  setUpRange();
  setUpCompare(source, about);
  setUpKeys(about, () => flame.nextMatch(), refresh);
  setUpDownloads(source, () => {
    const { query, profile } = loader.load(currentState());
    return { query, isDiff: Boolean(profile?.isDiff), hasRuntime: Boolean(profile?.doc.has_runtime), zoom: flame.zoom };
  });
  if (about.mode === "view") {
    acceptFiles(async (name) => {
      Object.assign(about, await source.about());
      loader.refresh();
      update(withNewFile(currentState(), about, name));
      render();
    });
  }
  if (about.mode === "agent") {
    setInterval(() => {
      if (!currentState().live || document.hidden || isPressed()) return;
      if (loader.isBusy) render();
      else refresh();
    }, LIVE_INTERVAL_MS);
  }
  watchState(render);
  onThemeChange(render);
  render();
}

/** @param {Source} source */
async function start(source) {
  try {
    const about = await source.about();
    await followTraceLink(source);
    run(source, about);
  } catch (error) {
    showMessage("This cannot be shown", [messageOf(error)], [button("", () => location.reload(), "Try again")]);
    document.body.ariaBusy = "false";
  }
}

setUpPopovers();
onClick("theme", toggleTheme);
const openingView = document.getElementById("opening-view")?.getAttribute("content");
// The mark tells a view that was reset from a file that was just opened.
if (openingView && !location.hash && history.state === null) history.replaceState({}, "", `#${openingView}`);
const embedded = document.getElementById("embedded")?.textContent;
start(embedded ? offlineSource(JSON.parse(embedded)) : server);
