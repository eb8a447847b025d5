// The page on waits: what the first view leaves out, and the clicks that bring it back.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { compile, start, startAgent, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const service = start(compile("profiler-user/tests/workloads/till.c", "till"), ["lock", "600", "."]);
const agent = await startAgent([service.child.pid], "-e", "wall", "-e", "off-cpu", "--wakers");
after(() => Promise.all([agent.stop(), service.stop()]));
for (const event of ["wall", "off-cpu"]) {
  const tree = `${agent.url}api/v1/tree?event=${event}&focus=debit`;
  await until(`${event} has waits`, async () => (await (await fetch(tree)).json()).total.weight > 10e9);
}

const first = async (tab) => (await tab.rows())[0][0];

test("waits are charged to the program, split by reason, and idle threads are one click away", async (t) => {
  const tab = await openTab(t, `${agent.url}?event=wall`);
  assert.deepEqual([await first(tab), (await tab.texts("#legend button"))[0]], ["debit", "lock"]);
  await tab.click("#show_idle");
  assert.deepEqual([await first(tab), (await tab.texts("#legend button"))[0]], ["stand_by", "idle"]);
  await tab.click("#show_runtime");
  assert.match(await first(tab), /futex/);
});

test("the graph has the holder above the waiter, and the table charges the waiter", async (t) => {
  const tab = await openTab(t, `${agent.url}?event=off-cpu&focus=debit`);
  assert.equal(await first(tab), "debit");
  await tab.click("#hide_kernel");
  assert.equal(await first(tab), "debit");
  await tab.enter("#search", "refresh_rates");
  assert.ok(Number.parseFloat(await tab.text("#matched")) > 90, await tab.text("#matched"));
});
