// From a deploy to its line: versions, a runtime's frames and source, on a real Python service.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";

import { pilotlight, scratchPath, start, startAgent, startView, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const workloads = fileURLToPath(new URL("../../profiler-user/tests/workloads/", import.meta.url));
const lines = readFileSync(`${workloads}cart.py`, "utf8").split("\n");
const slowLine = lines.findIndex((line) => line.endsWith("# slow"));
const HANDLER = "price_cart (cart.py)";

// Each line of input starts a version, which ends once it has used its CPU time.
const host = start("sh", ["-c", `while read -r version words; do DD_VERSION=$version /usr/bin/python3 ${workloads}cart.py $words; echo; done`]);
const agent = await startAgent([host.child.pid], "-F", "499", "--window", "500ms", "--source-root", workloads);
after(() => Promise.all([agent.stop(), host.stop()]));
let ended = 0;
host.child.stdout.on("data", (bytes) => (ended += bytes.length));
host.child.stdin.write("1.0 0.15 paced\n1.1 1.5 paced slow\n");
await until("both versions have run", () => ended === 2);
await until("the agent has all their samples", async () => (await (await fetch(`${agent.url}api/v1/tree`)).json()).total.weight > 1.4e9);

const firstRow = async (tab) => (await tab.rows())[0][0];

async function assertShowsSlowLine(tab) {
  await tab.choose(HANDLER);
  await tab.click("#source");
  assert.deepEqual((await tab.texts("#source-pane .hottest td")).slice(2), [String(slowLine + 1), lines[slowLine]]);
}

async function assertTogglesRuntime(tab) {
  assert.equal(await firstRow(tab), HANDLER);
  await tab.click("#show_runtime");
  assert.notEqual(await firstRow(tab), HANDLER);
  assert.ok((await tab.rows()).some(([name]) => /Py|python/.test(name)));
  await tab.press("x");
  assert.equal(await firstRow(tab), HANDLER);
}

test("one click on a deploy compares its versions, and the source pane has the line", async (t) => {
  const tab = await openTab(t, agent.url);
  assert.equal(await tab.text("#deploys"), "cart 1.0 → 1.1");
  await tab.click("#deploy-marks button");
  assert.deepEqual(["baseline_match", "match"].map((name) => tab.parameter(name)),
    ["1.0", "1.1"].map((version) => `service_name="cart",service_version="${version}"`));
  assert.equal(await firstRow(tab), HANDLER);
  await assertShowsSlowLine(tab);
});

test("the first view charges the interpreter to the script, on an agent, in view and offline", async (t) => {
  const [kept, page] = ["cart.pb.gz", "cart.html"].map(scratchPath);
  pilotlight("query", "--agent", agent.url, "-o", kept, "-o", page);
  const view = await startView(kept);
  t.after(view.stop);
  for (const url of [agent.url, pathToFileURL(page).href, view.url]) await assertTogglesRuntime(await openTab(t, url));
  await assertShowsSlowLine(await openTab(t, view.url));
});
