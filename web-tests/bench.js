// node bench.js BINARY: times the page on large profiles, and speedscope on the same file. Prints one
// JSON object of arrays, with a value for each repeat. docs/page.md says what each figure covers.

import { closeSync, openSync, readFileSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

import { Tab, launchBrowser, openWindow } from "./support/browser.js";
import { scratchFile, scratchPath, startView } from "./support/processes.js";
import { distinctStacks } from "./support/stacks.js";

const REPEATS = 3;
const PATIENCE_MS = 300_000;
const BATCH_CHARACTERS = 1 << 20;
/** The second box of this row holds about a tenth of the profile. */
const ZOOM_DEPTH = 5;

process.env.PILOTLIGHT = process.argv[2] ?? "";
const speedscope = join(dirname(createRequire(import.meta.url).resolve("speedscope/package.json")), "dist/release/index.html");
const figures = { draw_ms: [], zoom_ms: [], open_ms: [], speedscope_open_ms: [], large_draw_ms: [], large_zoom_ms: [] };

function writeProfile(count) {
  const path = scratchPath(`${count}.folded`);
  const file = openSync(path, "w");
  let batch = "";
  for (const line of distinctStacks(count)) {
    batch += line;
    if (batch.length < BATCH_CHARACTERS) continue;
    writeSync(file, batch);
    batch = "";
  }
  writeSync(file, batch);
  closeSync(file);
  return path;
}

/**
 * Runs in the page. Gives the page's clock just after the first frame in which `isDrawn` holds,
 * as a task posted from an animation frame runs once that frame is painted.
 */
function installFrameTimer() {
  window.frameWhere = (isDrawn) => new Promise((resolve) => {
    const check = () => (isDrawn() ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(check));
    requestAnimationFrame(check);
  });
}

async function blankTab(context) {
  const tab = await Tab.open(context, "about:blank");
  tab.page.setDefaultTimeout(PATIENCE_MS);
  await tab.page.addInitScript(installFrameTimer);
  return tab;
}

/** A click, to the frame that shows it and to the frame that shows the detail fetched for it. */
async function timeZoom(tab) {
  const { name, x, y } = (await tab.boxes(ZOOM_DEPTH))[1];
  await tab.page.mouse.move(x, y);
  await tab.page.evaluate((wanted) => addEventListener("pointerup", ({ timeStamp }) => {
    const isZoomed = () => document.querySelector(".crumb[aria-current]").textContent === wanted;
    const conditions = [isZoomed, () => isZoomed() && document.body.ariaBusy === "false"];
    window.zoomed = Promise.all(conditions.map(async (condition) => (await window.frameWhere(condition)) - timeStamp));
  }), name);
  await tab.page.mouse.click(x, y);
  return tab.page.evaluate(() => window.zoomed);
}

async function timePilotlight(context, path) {
  const tab = await blankTab(context);
  const started = performance.now();
  const view = await startView(path);
  await tab.page.goto(view.url, { waitUntil: "commit" });
  const draw = await tab.page.evaluate(() =>
    window.frameWhere(() => document.body?.ariaBusy === "false" && !document.getElementById("panes").hidden));
  const open = performance.now() - started;
  const [zoom, detail] = await timeZoom(tab);
  await Promise.all([tab.page.close(), view.stop()]);
  if (tab.faults.length > 0) throw new Error(tab.faults.join("\n"));
  return { open, draw, zoom, detail };
}

/** Hands the file over as speedscope's own command does, in a script. It has drawn once it has the graph's canvases. */
async function timeSpeedscope(context, path) {
  const tab = await blankTab(context);
  const started = performance.now();
  const script = scratchFile("load.js", `speedscope.loadFileFromBase64("stacks.txt", "${readFileSync(path, "base64")}")`);
  await tab.page.goto(`file://${speedscope}#localProfilePath=${script}`, { waitUntil: "commit" });
  await tab.page.evaluate(() => window.frameWhere(() => document.querySelectorAll("canvas").length > 1));
  const open = performance.now() - started;
  await tab.page.close();
  return open;
}

function note(values) {
  for (const [name, ms] of Object.entries(values)) figures[name].push(Math.round(ms * 10) / 10);
}

const browser = await launchBrowser();
try {
  const context = await openWindow(browser);
  const path = writeProfile(100_000);
  for (let repeat = 0; repeat < REPEATS; repeat++) {
    const { open, draw, zoom } = await timePilotlight(context, path);
    note({ draw_ms: draw, zoom_ms: zoom, open_ms: open, speedscope_open_ms: await timeSpeedscope(context, path) });
  }
  const large = writeProfile(1_000_000);
  for (let repeat = 0; repeat < REPEATS; repeat++) {
    const { draw, detail } = await timePilotlight(context, large);
    note({ large_draw_ms: draw, large_zoom_ms: detail });
  }
} finally {
  await browser.close();
}
console.log(JSON.stringify(figures));
