// Drives the page in a browser on PATH, by what a user sees and does.

import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import assert from "node:assert/strict";

import { chromium } from "playwright-core";

import { scratchFile, until } from "./processes.js";

const ROW_PX = 20;
/** The width of the timeline's axis. */
export const AXIS_PX = 56;

/** With these headers, a client is no trusted local user. */
export const THROUGH_PROXY = { "X-Forwarded-For": "127.0.0.1" };

export function onPath(program) {
  const path = process.env.PATH.split(delimiter).map((folder) => join(folder, program)).find(existsSync);
  if (!path) throw new Error(`${program} is not on PATH`);
  return path;
}

export function launchBrowser() {
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath: onPath("chromium"), args });
}

/** A window costs far more to open than a tab, so a blank tab keeps it open. */
export async function openWindow(browser, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  await context.newPage();
  return context;
}

/** Waits until `read` gives `expected`, and otherwise fails with the difference. */
export async function eventually(read, expected) {
  let last;
  await until("it matches", async () => isDeepStrictEqual((last = await read()), expected)).catch((error) => {
    assert.deepEqual(last, expected);
    throw error;
  });
}

export class Tab {
  /** Exceptions, dialogs and violations of the Content-Security-Policy. */
  faults = [];
  requests = [];

  static async open(context, url, headers = {}) {
    const page = await context.newPage();
    await page.setExtraHTTPHeaders(headers);
    const tab = Object.assign(new Tab(), { page });
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => tab.faults.push(error.stack));
    page.on("dialog", (dialog) => tab.faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && tab.faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith("data:") || tab.requests.push(request.url()));
    await page.goto(url);
    return tab;
  }

  /** Waits until nothing is loading. */
  async settled() {
    await this.page.waitForSelector('body[aria-busy="false"]');
    return this;
  }

  async reload() {
    await this.page.reload();
    await this.settled();
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
    await this.settled();
  }

  async click(selector) {
    await this.page.click(selector);
    await this.settled();
  }

  async enter(selector, text) {
    await this.page.fill(selector, text);
    await this.press("Enter");
  }

  text(selector) {
    return this.page.$eval(selector, (element) => element.textContent);
  }

  texts(selector) {
    return this.page.$$eval(selector, (elements) => elements.map((element) => element.textContent));
  }

  crumbs() {
    return this.texts(".crumb");
  }

  parameter(name) {
    return new URL(this.page.url()).searchParams.get(name);
  }

  async select(selector, value) {
    await this.page.selectOption(selector, value);
    await this.settled();
  }

  /** The texts of the cells in each row. */
  rows(selector = "#function-rows") {
    return this.page.$$eval(`${selector} tr`, (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
  }

  async choose(name) {
    await this.page.locator("#function-rows").getByText(name, { exact: true }).click();
    await this.settled();
  }

  /** Finds the boxes of a row of the graph by sweeping a pointer along it and reading the tooltip. */
  boxes(depth) {
    return this.page.$eval("#flame-canvas", (canvas, offset) => {
      const { left, right, top } = canvas.getBoundingClientRect();
      const [tooltip, cursor] = ["tooltip", "flame-cursor"].map((id) => document.getElementById(id));
      const [found, y] = [[], top + offset];
      for (let x = Math.ceil(left) + 1; x < right; x++) {
        canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: x, clientY: y }));
        if (tooltip.hidden) continue;
        const box = cursor.getBoundingClientRect();
        const [total, self] = [...tooltip.querySelectorAll(".strong")].map((cell) => cell.textContent);
        found.push({ name: tooltip.firstChild.textContent, total, self, x: box.left + box.width / 2, y });
        x = Math.max(x, Math.ceil(box.right) + 1);
      }
      canvas.dispatchEvent(new PointerEvent("pointerleave"));
      return found;
    }, (depth + 0.5) * ROW_PX);
  }

  async names(depth) {
    return (await this.boxes(depth)).map(({ name }) => name);
  }

  async box(name, depth) {
    const boxes = await this.boxes(depth);
    return boxes.find((box) => box.name === name) ?? assert.fail(`no ${name} among ${boxes.map((box) => box.name)}`);
  }

  async clickBox(name, depth, options) {
    const { x, y } = await this.box(name, depth);
    await this.page.mouse.click(x, y, options);
    await this.settled();
  }

  /** The red, green and blue of a box. */
  async colour(name, depth) {
    return this.page.$eval("#flame-canvas", (canvas, { x, y }) => {
      const { left, top } = canvas.getBoundingClientRect();
      const aboveText = y - top - 8;
      return [...canvas.getContext("2d").getImageData((x - left) * devicePixelRatio, aboveText * devicePixelRatio, 1, 1).data.slice(0, 3)];
    }, await this.box(name, depth));
  }

  /** Whether a box of a diff is drawn as grown, as shrunk or as noise. */
  async verdict(name, depth) {
    const [red, , blue] = await this.colour(name, depth);
    if (Math.abs(red - blue) < 12) return "noise";
    return red > blue ? "grew" : "shrank";
  }

  /** Drags over `range` on a timeline that shows `shown`. */
  async drag(range, shown, { isBaseline = false } = {}) {
    const { keyboard, mouse } = this.page;
    const { x, y, width, height } = await (await this.page.$("#plot")).boundingBox();
    const moveTo = (ms) => mouse.move(x + AXIS_PX + ((width - AXIS_PX) * (ms - shown.since)) / (shown.until - shown.since), y + height / 2);
    if (isBaseline) await keyboard.down("Shift");
    await moveTo(range.since);
    await mouse.down();
    await moveTo(range.until);
    await mouse.up();
    if (isBaseline) await keyboard.up("Shift");
    await this.settled();
  }

  /** Gives the bytes of the download with this ending. */
  async download(ending) {
    await this.page.click("#download");
    const [download] = await Promise.all([
      this.page.waitForEvent("download"),
      this.page.locator("#download-menu").getByText(ending, { exact: true }).click(),
    ]);
    assert.ok(download.suggestedFilename().endsWith(ending));
    return readFile(await download.path());
  }

  /** Drops a file or a folder, as from a file manager. */
  async dropPath(path) {
    await this.page.$eval("#open", (button) => button.removeAttribute("aria-busy"));
    const session = await this.page.context().newCDPSession(this.page);
    const data = { items: [], files: [path], dragOperationsMask: 1 };
    // The first move brings up the veil, which the second enters.
    for (const type of ["dragEnter", "dragOver", "dragOver", "dragOver", "drop"]) await session.send("Input.dispatchDragEvent", { type, x: 200, y: 300, data });
    await this.page.waitForSelector('#open[aria-busy="false"]');
    await this.settled();
  }

  drop(name, content) {
    return this.dropPath(scratchFile(name, content));
  }
}
