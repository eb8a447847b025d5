// The page on a real agent, which samples a real process.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";

import { THROUGH_PROXY, eventually } from "../support/browser.js";
import { compile, scratchFile, start, startAgent, until } from "../support/processes.js";
import { openTab, openUnsettled } from "../support/suite.js";

const TOKEN = "a-token-for-the-tests-of-the-page";
const service = start(compile("web-tests/support/spiky.c", "spiky"));
const agent = await startAgent([service.child.pid], "-F", "499", "--token-file", scratchFile("token", TOKEN));
after(() => Promise.all([agent.stop(), service.stop()]));

/** Lasts until a window that began in it has been closed with samples, so it has a window to itself. */
async function quietTime() {
  const since = Date.now();
  const beyondWindow = since + 1500;
  await until("the quiet time has samples", async () => {
    if (Date.now() <= beyondWindow) return false;
    const tree = await (await fetch(`${agent.url}api/v1/tree?since=${since}`)).json();
    return tree.total.samples >= 100;
  });
  return { since, until: Date.now() };
}

/** Lasts until the open window, which holds all before now, has been closed. Windows end on whole seconds. */
async function windowEdge() {
  const edge = Math.ceil((Date.now() + 100) / 1000) * 1000;
  await until("a window closes", async () => (await (await fetch(`${agent.url}api/v1/tree`)).json()).until_ms > edge + 100);
}

const quiet = await quietTime();
await windowEdge();
const spike = { since: Date.now() };
service.child.stdin.write("1000\n");
await once(service.child.stdout, "data");
spike.until = Date.now();
await windowEdge();
const shown = { since: Math.floor(quiet.since / 1000) * 1000, until: Math.ceil(Date.now() / 1000) * 1000 };
const linkTo = ({ since, until: end }) => `${agent.url}?since=${since}&until=${end}`;
const functionsOf = async (tab) => (await tab.rows()).map(([name]) => name);

test("a spike is found by dragging, compared with the quiet time, and seen again from the link", async (t) => {
  const tab = await openTab(t, linkTo(shown));
  assert.equal(await tab.text("#legend"), "spiky");

  await tab.drag(quiet, shown);
  assert.ok((await functionsOf(tab)).includes("serve_request"));
  assert.ok(!(await functionsOf(tab)).includes("rebuild_index"));
  await tab.drag(spike, shown);
  assert.ok(Math.abs(tab.parameter("since") - spike.since) < (shown.until - shown.since) / 100);
  assert.equal((await functionsOf(tab))[0], "rebuild_index");

  await tab.choose("rebuild_index");
  assert.deepEqual(await tab.rows("#callers"), [["main", "100%"]]);
  assert.match((await tab.rows("#lines"))[0][0], /^spiky\.c:\d+$/);
  assert.ok(Number(/[\d.]+/.exec(await tab.text("#share-peak"))) > 50);

  await tab.drag(quiet, shown, { isBaseline: true });
  const [name, change, growth] = (await tab.rows())[0];
  assert.deepEqual([name, change[0], growth], ["rebuild_index", "+", "new"]);

  const look = async (at) => [await at.rows(), await at.boxes(1), await at.text("#inspected"), await at.page.locator("#brush").boundingBox()];
  const seen = await look(tab);
  assert.deepEqual(await look(await openTab(t, tab.page.url())), seen);
  assert.equal(JSON.parse(await tab.download(".json")).functions[0].name, "rebuild_index");

  await tab.page.goBack();
  await eventually(() => tab.page.isVisible("#baseline"), false);
});

test("labels complete, and a filter that matches nothing says what exists", async (t) => {
  const tab = await openTab(t, linkTo(shown));
  const offers = () => tab.page.locator("#match-completions li").allTextContents();
  await tab.press("f", "c", "o", "m");
  await eventually(offers, ["comm"]);
  await tab.press("Tab");
  await eventually(offers, ["spiky"]);
  await tab.press("ArrowDown", "Enter");
  assert.equal(tab.parameter("match"), 'comm="spiky"');

  await tab.enter("#match", 'comm="spike"');
  assert.match(await tab.text("#message"), /No samples.*did you mean `spiky`/);
  await tab.enter("#match", 'comm="');
  assert.match(await tab.text("#message"), /closing quote is missing/);
  await tab.click("text=Clear the filter");
  await tab.page.selectOption("#group-by", "pid");
  await tab.settled();
  assert.deepEqual([await tab.text("#legend"), ...(await tab.names(1))], Array(2).fill(String(service.child.pid)));
});

test("ranges are typed and stepped, and a baseline is another range or other labels", async (t) => {
  const tab = await openTab(t, linkTo(shown));
  const range = (prefix = "") => ["since", "until"].map((name) => Number(tab.parameter(prefix + name)));
  await tab.click("#range");
  await tab.enter("#since", "soon");
  assert.ok(await tab.page.isVisible("#range-refused"));
  await tab.page.fill("#until", String(spike.until));
  await tab.enter("#since", new Date(spike.since).toISOString());
  assert.deepEqual(range(), [spike.since, spike.until]);
  const justBefore = [2 * spike.since - spike.until, spike.since];
  await tab.click("#compare");
  const [baselineSince, baselineUntil] = range("baseline_");
  assert.ok(baselineUntil < spike.since && baselineUntil - baselineSince > 0.97 * (spike.until - spike.since));

  await tab.page.selectOption("#baseline-range", "same");
  await tab.enter("#baseline-match", 'comm=~"sp.*"');
  assert.equal((await tab.boxes(0))[0].total, "0%");
  await tab.click("#stop-comparing");
  await tab.click("#legend button");
  await tab.press("[");
  assert.deepEqual([tab.parameter("match"), range()], ['service_name="spiky"', justBefore]);
});

test("live mode takes in new samples", async (t) => {
  const tab = await openTab(t, linkTo(spike));
  await tab.click("#range");
  await tab.click("#quick-ranges >> text='1h'");
  await tab.press("l");
  assert.deepEqual([tab.parameter("since"), tab.parameter("until"), await tab.text("#range")], ["1h", null, "Last 1h"]);
  const samples = async () => Number(/([\d,]+) samples/.exec(await tab.text("#summary"))[1].replaceAll(",", ""));
  const first = await samples();
  await until("there are more samples", async () => (await samples()) > first);
});

test("the token is asked for until it is right, and stays out of the URL", async (t) => {
  const tab = await openUnsettled(t, linkTo(spike), { headers: THROUGH_PROXY });
  await tab.page.fill("#token", "wrong");
  await tab.page.keyboard.press("Enter");
  await tab.page.waitForSelector("#token-refused");
  await tab.enter("#token", TOKEN);
  assert.equal((await functionsOf(tab))[0], "rebuild_index");
  await tab.reload();
  assert.match(String(await tab.download(".folded")), /^spiky;.*;main;rebuild_index \d+$/m);
  assert.ok(![tab.page.url(), ...tab.requests].some((url) => url.includes(TOKEN)));
});
