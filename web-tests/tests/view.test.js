// The page on `pilotlight view`, with profiles whose figures are known.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";

import { THROUGH_PROXY, eventually } from "../support/browser.js";
import { openTab, viewOf } from "../support/suite.js";

const SHOP = `shop;main;parse;lex_[i] 400
shop;main;parse;read;sys_read_[k] 100
shop;main;walk;walk;walk;copy 250
shop;main;copy 50
shop;main;render_[j] 100
shop;[truncated];libz.so+0x1f0 100
`;
const openShop = async (t, options) => openTab(t, (await viewOf(t, { "shop.folded": SHOP })).url, options);

test("a click zooms, and crumbs, Back and a reload keep their places", async (t) => {
  const tab = await openShop(t);
  const totals = (await tab.boxes(3)).slice(0, 4).map(({ name, total }) => `${name} ${total}`);
  assert.deepEqual(totals, ["parse 50.0%", "walk 25.0%", "render 10.0%", "copy 5.0%"]);
  await tab.clickBox("parse", 3);
  await tab.reload();
  assert.deepEqual(await tab.crumbs(), ["all", "shop", "main", "parse"]);
  assert.deepEqual(await tab.names(1), ["lex", "read"]);
  await tab.click(".crumb >> text=shop");
  assert.deepEqual(await tab.names(1), ["main", "[truncated]"]);
  await tab.page.goBack();
  await eventually(() => tab.names(0), ["parse"]);
});

test("keys walk, zoom, reshape and search the graph", async (t) => {
  const tab = await openShop(t);
  await tab.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter");
  assert.deepEqual(await tab.crumbs(), ["all", "shop", "main", "walk"]);
  await tab.press("Backspace");
  assert.deepEqual(await tab.names(0), ["main"]);
  await tab.press("r");
  assert.deepEqual(await tab.names(4), ["lex", "read", "copy"]);
  await tab.press("i");
  assert.deepEqual((await tab.names(1)).slice(0, 2), ["lex", "copy"]);
  assert.ok((await tab.names(1)).includes("sys_read"));
  await tab.press("k");
  assert.equal((await tab.box("read", 1)).self, "10.0%");
  await tab.press("/", ..."copy|WALK", "Enter");
  assert.equal(await tab.text("#matched"), "30.0% matched");
  assert.equal(await tab.text("#tooltip .name"), "copy");
  assert.deepEqual((await tab.rows()).map(([name]) => name), ["copy", "walk"]);
  await tab.press("Escape", "?");
  assert.equal(await tab.text("#matched"), "");
  assert.match(await tab.page.innerText("dialog[open]"), /Collapse recursion/);
});

test("the table sorts, and a function shows its callers and callees", async (t) => {
  const tab = await openShop(t);
  assert.deepEqual((await tab.rows())[0], ["lex", "40.0%", "400", "40.0%"]);
  await tab.click("#function-head >> text=Total");
  assert.deepEqual((await tab.rows()).find(([name]) => name !== "shop"), ["main", "0%", "0", "90.0%"]);
  await tab.choose("copy");
  assert.deepEqual(await tab.rows("#callers"), [["walk", "83.3%"], ["main", "16.7%"]]);
  await tab.clickBox("parse", 3, { button: "right" });
  assert.deepEqual(await tab.rows("#callees"), [["lex", "80.0%"], ["read", "20.0%"]]);
});

test("choosing a function 1,200 frames down scrolls to it, and a link can zoom there", async (t) => {
  const path = Array.from({ length: 1200 }, (_, depth) => `a_function_with_a_name_that_is_long_enough_to_fill_a_request_${depth}`);
  const tab = await openTab(t, (await viewOf(t, { "deep.folded": `app;${path.join(";")};leaf 9\n` })).url);
  await tab.choose("leaf");
  const { x, y, height } = await tab.page.locator("#flame").boundingBox();
  await tab.page.mouse.click(x + 50, y + height - 10);
  await tab.reload();
  assert.deepEqual([(await tab.crumbs()).slice(0, 3), await tab.names(0)], [["all", "app", "1197 more"], ["leaf"]]);
});

test("gaps are in sight at 1024 px, and colours tell kinds apart on a sharp canvas", async (t) => {
  const tab = await openShop(t, { screen: { viewport: { width: 1024, height: 700 }, deviceScaleFactor: 2 } });
  assert.deepEqual(await tab.page.locator("#status button").allInnerTexts(), ["lost: unknown", "10.0% truncated", "10.0% unnamed"]);
  await tab.click("#unnamed");
  assert.match(await tab.page.innerText(":popover-open"), /DEBUGINFOD_URLS/);
  await tab.press("Escape");
  assert.deepEqual(await tab.page.$eval("#flame-canvas", (canvas) => [canvas.width / canvas.clientWidth, document.body.scrollWidth]), [2, 1024]);

  const strongest = async (name, depth) => {
    const colour = await tab.colour(name, depth);
    return ["red", "green", "blue"][colour.indexOf(Math.max(...colour))];
  };
  assert.deepEqual([await strongest("parse", 3), await strongest("render", 3), await strongest("sys_read", 5)], ["red", "green", "blue"]);
  const light = await tab.colour("copy", 3);
  assert.deepEqual(await tab.colour("copy", 6), light);
  await tab.press("t");
  assert.ok((await tab.colour("copy", 3)).every((part, index) => part < light[index]));
});

test("someone with no right to the profile is told why", async (t) => {
  const tab = await openShop(t, { headers: THROUGH_PROXY });
  assert.match(await tab.text("#message"), /only the user who started it/);
});

test("every format downloads", async (t) => {
  const tab = await openShop(t);
  assert.deepEqual(String(await tab.download(".folded")).split("\n").sort(), SHOP.split("\n").sort());
  assert.ok(gunzipSync(await tab.download(".pb.gz")).includes("sys_read"));
  assert.equal(JSON.parse(await tab.download(".speedscope.json")).profiles[0].type, "sampled");
  assert.match(String(await tab.download(".svg")), /<svg.*parse/s);
  assert.match(String(await tab.download(".html")), /id="embedded".*sys_read/s);
});

test("dropped files open and compare, and what is no profile names the formats", async (t) => {
  const view = await viewOf(t, {});
  const tab = await openTab(t, view.url);
  assert.match(await tab.text("#message"), /Drop a profile/);
  await tab.drop("letter.txt", "Dear reader,\nthis is no profile.\n");
  for (const format of ["folded", "pprof", "perf.data"]) assert.ok((await tab.text("#failure")).includes(format));

  await tab.drop("old.folded", SHOP);
  await tab.drop("new.folded", SHOP.replace("copy 250", "copy 750").replace("shop;main;render_[j] 100\n", ""));
  assert.deepEqual((await tab.rows())[0].slice(0, 3), ["copy", "57.1%", "800"]);
  await tab.press("c");
  await tab.page.selectOption("#normalize", "none");
  await tab.settled();
  assert.deepEqual((await tab.rows()).slice(0, 2), [["copy", "+500", "+167%", "+500"], ["render", "−100", "gone", "−100"]]);
  const [grew, gone] = [await tab.colour("walk", 3), await tab.colour("render", 3)];
  assert.ok(grew[0] > grew[2] && gone[2] > gone[0]);
  await tab.click("#swap");
  assert.deepEqual((await tab.rows())[1], ["render", "+100", "new", "+100"]);

  await view.stop();
  await tab.click("#swap");
  assert.match(await tab.text("#message"), /still running/);
});

test("zooming into a pruned tree fetches what was too narrow, and figures stay exact", async (t) => {
  // More nodes than the server sends, with the lightest of them under `rare`.
  const fan = (branch, count, weight) => Array.from({ length: count }, (_, index) => `app;${branch};${branch}_${index};copy ${weight}\n`).join("");
  const view = await viewOf(t, { "wide.folded": fan("common", 30_000, 10) + fan("rare", 5000, 4) + "app;rare;needle 5\n" });
  const tab = await openTab(t, view.url);
  assert.deepEqual((await tab.rows())[0].slice(0, 3), ["copy", "100%", "320k"]);
  await tab.enter("#search", "^rare_");
  assert.equal(await tab.text("#matched"), "6.2% matched");
  await tab.press("Escape");
  const zoomedToRare = await tab.box("rare", 2);
  assert.ok((await tab.boxes(3)).some(({ name, x }) => name === "[pruned]" && Math.abs(x - zoomedToRare.x) < 2));

  await tab.clickBox("rare", 2);
  assert.deepEqual(await tab.crumbs(), ["all", "app", "rare"]);
  assert.ok(!(await tab.names(1)).includes("[pruned]"));
  const linked = await openTab(t, `${tab.page.url()}&zoom=0.needle&function=needle`);
  assert.deepEqual(await linked.crumbs(), ["all", "app", "rare", "needle"]);
  assert.deepEqual(await linked.rows("#callers"), [["rare", "100%"]]);
  await linked.press("i");
  assert.equal((await linked.box("copy", 1)).total, "100%");
});
