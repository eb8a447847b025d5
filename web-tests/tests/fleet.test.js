// The page over several real agents, of which one has stopped answering.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { compile, start, startAgent, startView, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const program = compile("profiler-user/tests/workloads/requests.c", "requests", "-DBUILT_IN", "-rdynamic");
const service = start(program, ["serving", "600000"]);
const idler = start("sleep", ["600"]);
const [busy, idle, gone] = await Promise.all([["busy", service], ["idle", idler], ["gone", idler]].map(([host, { child }]) =>
  startAgent([child.pid], "-F", "199", "--label", `host=${host}`)));
await gone.stop();
const page = await startView("--alive-timeout=1m", "--agent", [busy, idle, gone].map(({ url }) => url.replace("127.0.0.1", url === gone.url ? "127.0.0.5" : "127.0.0.1")).join(","));
after(() => Promise.all([page, busy, idle, service, idler].map(({ stop }) => stop())));
await until("both hosts have waits", async () => {
  const folded = await (await fetch(`${page.url}api/v1/profile?event=wall`)).text();
  return ["render", "ask_database", "sleep;"].every((name) => folded.includes(name));
});

test("the page splits an event by host, and names the agent that is missing", async (t) => {
  const tab = await openTab(t, `${page.url}?event=wall&group_by=host#show_idle=1`);
  assert.equal(await tab.text("#subject"), "3 agents");
  assert.deepEqual((await tab.texts("#legend button")).toSorted(), ["busy", "idle"]);
  assert.match(await tab.text("#warnings"), /Only 2 of the 3 agents.*127\.0\.0\.5/s);
});

test("an alert's link opens its host alone", async (t) => {
  const tab = await openTab(t, `${page.url}hosts/idle/?event=wall#show_idle=1`);
  assert.deepEqual((await tab.boxes(1)).map(({ name }) => name), ["sleep"]);
});

test("a trace is found on whichever host it ran", async (t) => {
  const tab = await openTab(t, `${page.url}?trace_id=5105`);
  assert.ok((await tab.rows()).some(([name]) => name === "ask_database"));
  assert.ok((await tab.texts("#legend button")).includes("running"));
});
