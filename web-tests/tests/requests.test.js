// The page on requests: a link to one trace, a function's traces, and a split by endpoint.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { compile, start, startAgent, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const program = compile("profiler-user/tests/workloads/requests.c", "requests", "-DBUILT_IN", "-rdynamic");
const service = start(program, ["serving", "600000"]);
const agent = await startAgent([service.child.pid], "-F", "199");
after(() => Promise.all([agent.stop(), service.stop()]));
await until("the slow trace has run and waited", async () => {
  const folded = await (await fetch(`${agent.url}api/v1/profile?trace_id=5105&event=wall`)).text();
  return folded.includes("render") && folded.includes("ask_database");
});

async function assertShowsSlowTrace(tab) {
  const names = (await tab.rows()).map(([name]) => name);
  assert.deepEqual(["render", "ask_database", "parse"].map((name) => names.includes(name)), [true, true, false]);
  assert.ok((await tab.texts("#legend button")).includes("running"));
}

test("a link with only a trace's ID opens what it ran and what it waited for", async (t) => {
  await assertShowsSlowTrace(await openTab(t, `${agent.url}?trace_id=5105`));
});

test("a function lists the traces that spent most in it, and each opens", async (t) => {
  const tab = await openTab(t, `${agent.url}#function=render`);
  assert.deepEqual(await tab.texts("#traces button"), ["000000000000 /report ada"]);
  await tab.click("#traces button");
  await assertShowsSlowTrace(tab);
});

test("the timeline splits by a request's label, whose value then narrows the page", async (t) => {
  const tab = await openTab(t, `${agent.url}?group_by=http.route`);
  assert.equal(await tab.text("#legend button"), "/cart");
  await tab.click("#legend button");
  assert.deepEqual(await tab.texts("#legend button"), ["/cart"]);
});

test("a trace that was not sampled gets the reasons why", async (t) => {
  assert.match(await (await openTab(t, `${agent.url}?trace_id=f00d`)).text("#message"), /too short to be sampled/);
});
