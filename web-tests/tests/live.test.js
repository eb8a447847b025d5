// The page on an agent that goes on: with two events, in live mode, and through outages.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";

import { eventually } from "../support/browser.js";
import { compile, start, startAgent, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const EVENTS = ["cpu-clock", "off-cpu"];
const service = start(compile("web-tests/support/spiky.c", "spiky"));
const agent = await startAgent([service.child.pid], "-F", "499", ...EVENTS.flatMap((event) => ["-e", event]));
after(() => Promise.all([agent.stop(), service.stop()]));
for (const event of EVENTS) {
  await until(`${event} has samples`, async () => (await (await fetch(`${agent.url}api/v1/tree?event=${event}`)).json()).total.samples > 50);
}

const eventMenu = async (tab) => [await tab.page.isVisible("#event"), await tab.texts("#event option"), await tab.page.inputValue("#event")];

async function refreshed(tab) {
  const summary = await tab.text("#summary");
  await until("the page has new samples", async () => (await tab.text("#summary")) !== summary);
  await tab.settled();
}

test("the Event menu keeps both events, whichever is chosen, also after a reload and on an error", async (t) => {
  const tab = await openTab(t, agent.url);
  assert.deepEqual(await eventMenu(tab), [true, EVENTS, "cpu-clock"]);
  await tab.enter("#match", 'comm="');
  assert.deepEqual(await eventMenu(tab), [true, EVENTS, "cpu-clock"]);
  await tab.enter("#match", "");
  await tab.select("#event", "off-cpu");
  await tab.reload();
  assert.deepEqual(await eventMenu(tab), [true, EVENTS, "off-cpu"]);
  assert.deepEqual([await tab.text("#timeline-title"), /off-cpu/.test(await tab.text("#summary"))], ["Waiting threads", true]);
  await tab.enter("#match", 'comm="');
  await tab.reload();
  assert.deepEqual(await eventMenu(tab), [true, EVENTS, "off-cpu"]);
  await tab.enter("#match", "");
  await tab.select("#event", "cpu-clock");
  assert.match(await tab.text("#summary"), /cpu-clock at 499 Hz/);
  assert.equal((await tab.rows())[0][0], "serve_request");
});

test("a live refresh keeps the tooltip, the focus and the keys' cursor", async (t) => {
  const tab = await openTab(t, `${agent.url}#live=1`);
  const focused = () => tab.page.evaluate(() => document.activeElement.textContent);
  const tooltip = async () => (await tab.page.isVisible("#tooltip")) && tab.text("#tooltip .name");
  const { x, y } = await tab.box("spiky", 1);
  await tab.page.mouse.move(x, y);
  await tab.page.focus("#function-rows button");
  await refreshed(tab);
  assert.deepEqual([await tooltip(), await focused()], ["spiky", "serve_request"]);

  await tab.page.mouse.move(0, 0);
  await tab.page.focus("#flame");
  await tab.press("ArrowDown", "ArrowDown");
  await refreshed(tab);
  assert.equal(await tooltip(), "_start");
});

test("live mode says when the agent hangs or is gone, and no longer once it is back", async (t) => {
  const first = await startAgent([service.child.pid], "-F", "499");
  t.after(first.stop);
  const tab = await openTab(t, `${first.url}?since=24h#live=1&function=main`);
  const says = (pattern) => async () => pattern.test(await tab.page.innerText("body"));
  await eventually(says(/serve_request/), true);

  first.child.kill("SIGSTOP");
  await eventually(says(/Out of date: this is from \d\d:\d\d:\d\d/), true);
  first.child.kill("SIGKILL");
  await once(first.child, "exit");
  await eventually(says(/Out of date.*does not answer/), true);
  await tab.choose("serve_request");
  await tab.press("d", "Enter");
  await eventually(says(/Cannot download/), true);

  const second = await startAgent([service.child.pid], "-F", "499", "--listen", new URL(first.url).host);
  t.after(second.stop);
  await eventually(says(/Out of date|does not answer/), false);
  await eventually(() => tab.rows("#callers"), [["main", "100%"]]);
});
