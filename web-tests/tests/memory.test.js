// The page on memory: levels are sizes and no rates, and a kill is a mark that opens what was held.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { compile, start, startAgent, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const service = start(compile("profiler-user/tests/workloads/seep.c", "seep"), ["500000", "500000"]);
const agent = await startAgent([service.child.pid]);
after(() => Promise.all([agent.stop(), service.stop()]));
service.child.stdin.write("\n");
const tree = `${agent.url}api/v1/tree?event=resident`;
await until("it has grown", async () => (await (await fetch(tree)).json()).total.weight > 100e6);

test("size is shown as it was last read, however long the range", async (t) => {
  const tab = await openTab(t, `${agent.url}?event=resident&since=1h`);
  assert.equal(await tab.text("#timeline-title"), "Resident memory");
  assert.equal((await tab.names(2))[0], "[anonymous memory]");
  assert.match(await tab.text("#summary"), /^(9\d|10\d)(\.\d+)? MiB/);
});

test("a kill's mark has its victim as text, and opens that moment", async (t) => {
  const [tab, time_ms] = [await openTab(t, agent.url), Date.now() - 500];
  // Only a guest may have a real one.
  await tab.page.route("**/api/v1/timeline*", async (route) => {
    const timeline = await (await route.fetch()).json();
    await route.fulfill({ json: { ...timeline, kills: [{ service: "<b>cart", time_ms, resident_bytes: 2 ** 26 }] } });
  });
  await tab.reload();
  assert.equal(await tab.text("#kills"), "<b>cart ran out of memory");
  await tab.click("#kill-marks button");
  const asked = new URL(tab.page.url()).searchParams;
  assert.deepEqual([asked.get("event"), asked.get("match")], ["oom-kill", 'service_name="<b>cart"']);
  await tab.page.unrouteAll({ behavior: "wait" });
});
