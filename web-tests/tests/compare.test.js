// Compare and downloads on an agent with the default windows of 10 s, which a range cannot split.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";

import { AXIS_PX } from "../support/browser.js";
import { compile, scratchFile, start, startAgent, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const [WINDOW_MS, SPIKE_MS] = [10_000, 15_000];
const service = start(compile("web-tests/support/spiky.c", "spiky"));
const agent = await startAgent([service.child.pid], "-F", "199", "--window", "10s");
after(() => Promise.all([agent.stop(), service.stop()]));
const tree = async (query) => (await fetch(`${agent.url}api/v1/tree?${query}`)).json();

// The spike starts well inside a window, which the time just before it would share.
const started = Date.now();
await until("a quiet window has closed", async () => {
  const { since_ms: since, until_ms: end } = await tree(`since=${Date.now() - 500}`);
  return since > started + 500 && end > since + 2000 && end < since + WINDOW_MS / 2;
});
const spike = { since: Date.now() };
while (Date.now() < spike.since + SPIKE_MS) {
  service.child.stdin.write("60\n");
  await once(service.child.stdout, "data");
  await pause(100);
}
spike.until = Date.now();

test("Compare on a spike of 15 s finds it new, shows what each side covers, and gives both true totals", async (t) => {
  const shown = { since: Math.floor(started / 1000) * 1000, until: Math.ceil(spike.until / 1000) * 1000 };
  const tab = await openTab(t, `${agent.url}?since=${shown.since}&until=${shown.until}`);
  await tab.drag(spike, shown);
  await tab.click("#compare");
  const [name, , growth] = (await tab.rows())[0];
  assert.deepEqual([name, growth], ["rebuild_index", "new"]);

  const [plot, baseline, selection] = await Promise.all(["#plot", "#baseline-brush", "#brush"].map((id) => tab.page.locator(id).boundingBox()));
  const covered = await tree(`since=${spike.since}&until=${spike.until}`);
  const timeAt = (x) => shown.until - ((plot.x + plot.width - x) / (plot.width - AXIS_PX)) * (shown.until - shown.since);
  assert.ok(Math.abs(timeAt(selection.x) - covered.since_ms) < 200, "the selection snaps to its first window");
  assert.ok(Math.abs(baseline.x + baseline.width - selection.x) < 2, "the baseline ends where it begins");

  const quiet = await tree(`since=${tab.parameter("baseline_since")}&until=${tab.parameter("baseline_until")}`);
  const [, number, unit] = /^([\d.]+) (m?s) → [\d.]+ s/.exec(await tab.text("#summary"));
  assert.equal(Number(number), Number((quiet.total.weight / (unit === "s" ? 1e9 : 1e6)).toPrecision(3)));
});

test("a diff up to now downloads with the page's numbers, after the clock and its window have moved on", async (t) => {
  const tab = await openTab(t, `${agent.url}?since=3s&baseline_since=1h&baseline_until=14s`);
  const look = async (at) => [await at.rows(), await at.text("#summary")];
  const [seen, seenAt] = [await look(tab), Date.now()];
  service.child.stdin.write("400\n");
  await once(service.child.stdout, "data");
  // The agent remembers only its last few profiles, and asking for more would push out the page's.
  const labels = async () => (await (await fetch(`${agent.url}api/v1/labels?since=${seenAt + 1000}`)).json()).labels;
  await until("the agent has those samples", async () => Date.now() > seenAt + 1000 && (await labels()).length > 0);
  const saved = scratchFile("diff.html", await tab.download(".html"));
  assert.deepEqual(await look(await openTab(t, `file://${saved}`)), seen);
});
