// Finds out where the page runs, and renders it whenever the URL changes or an answer arrives.

import { renderCompare, setUpCompare } from "./compare.js";
import { renderControls, setUpControls } from "./controls.js";
import { anchorPopovers, button, byId, fill, onClick } from "./dom.js";
import { fillDownloads } from "./downloads.js";
import { Flame } from "./flame.js";
import { messageOf, printable } from "./format.js";
import { Inspector } from "./inspector.js";
import { setUpKeys } from "./keys.js";
import { Loader } from "./loader.js";
import { withLabel } from "./matchers.js";
import { renderNotices, showMessage } from "./notices.js";
import { offlineSource } from "./offline.js";
import { renderRange, setUpRange } from "./range.js";
import { server } from "./server.js";
import { currentState, update, watchState } from "./state.js";
import { renderStatus } from "./status.js";
import { Table } from "./table.js";
import { onThemeChange, toggleTheme } from "./theme.js";
import { TimelineView } from "./timeline.js";
import { acceptFiles } from "./uploads.js";

/** @import {About, Source} from "./types.js" */

const LIVE_INTERVAL_MS = 3000;

/** @param {About} about */
const subjectOf = ({ mode, files, host }) => (mode === "view" ? files.join(", ") : host);

/** @param {Source} source @param {About} about */
function run(source, about) {
  const loader = new Loader(source, about, render);
  /** @type {Flame} */
  const flame = new Flame((id) => table.mark(id));
  const table = new Table((id) => flame.mark(id));
  const [timeline, inspector] = [new TimelineView(), new Inspector()];

  function render() {
    const state = currentState();
    const loaded = loader.load(state);
    const { profile, graph } = loaded;
    document.title = printable([state.match, subjectOf(about), "pilotlight"].filter(Boolean).join(" · "));
    fill(byId("subject"), subjectOf(about));
    renderControls(state, about, loaded);
    renderRange(state);
    renderCompare(state, about, profile?.doc.comparison);
    renderNotices(state, about, loaded, refresh);
    renderStatus(profile);
    timeline.render(loaded.timeline, loaded.labels, state);
    inspector.render(loaded, state);
    if (profile && graph && !profile.isEmpty) {
      table.render(profile, state);
      flame.render(graph, state);
    }
    document.body.classList.toggle("stale", loaded.isStale && !state.live);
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
  onClick("download", () => {
    const { query, profile } = loader.load(currentState());
    fillDownloads(source, query, Boolean(profile?.isDiff));
  });
  if (about.mode === "view") {
    acceptFiles((name) => {
      if (!about.files.includes(name)) about.files.push(name);
      loader.refresh();
      update({ match: withLabel("", "file", name), event: "", zoom: [] });
      render();
    });
  }
  if (about.mode === "agent") {
    setInterval(() => currentState().live && !document.hidden && !loader.isBusy && !timeline.isDragging && refresh(), LIVE_INTERVAL_MS);
  }
  watchState(render);
  onThemeChange(render);
  render();
}

/** @param {Source} source */
async function start(source) {
  try {
    run(source, await source.about());
  } catch (error) {
    showMessage("This cannot be shown", [messageOf(error)], [button("", () => location.reload(), "Try again")]);
    document.body.ariaBusy = "false";
  }
}

anchorPopovers();
onClick("theme", toggleTheme);
const embedded = document.getElementById("embedded")?.textContent;
start(embedded ? offlineSource(JSON.parse(embedded)) : server);
