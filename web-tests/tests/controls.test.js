// The controls, by keyboard and in windows of any width.

import assert from "node:assert/strict";
import { copyFileSync } from "node:fs";
import { after, test } from "node:test";

import { eventually } from "../support/browser.js";
import { compile, scratchPath, start, startAgent, until } from "../support/processes.js";
import { openTab } from "../support/suite.js";

const program = compile("web-tests/support/spiky.c", "spiky");
const names = Array.from({ length: 10 }, (_, index) => `checkout-and-billing-service-${index}`);
const services = names.map((name) => {
  copyFileSync(program, scratchPath(name));
  return start(scratchPath(name));
});
const agent = await startAgent(services.map(({ child }) => child.pid), "-F", "199");
after(() => Promise.all([agent, ...services].map(({ stop }) => stop())));
const series = async () => (await (await fetch(`${agent.url}api/v1/timeline`)).json()).series;
await until("all have samples", async () => (await series()).length === names.length);
for (const { child } of services) child.kill("SIGSTOP");

/** The controls that a user cannot reach by scrolling down. */
const outOfReach = (tab) => tab.page.$$eval("button, input, select", (controls) => controls.filter((control) => {
  const popup = document.querySelector(":popover-open, dialog[open]");
  if (!control.checkVisibility() || control.closest("tbody, #inspector table") || (popup && !popup.contains(control))) return false;
  const { left, right } = control.getBoundingClientRect();
  const region = control.parentElement.getBoundingClientRect();
  return left < 0 || right > innerWidth || control.getBoundingClientRect().bottom > region.bottom + 1;
}).map((control) => control.id || control.textContent));

test("every control and every legend entry is in sight, from 360 px up", async (t) => {
  const tab = await openTab(t, `${agent.url}?baseline_match=%7B%7D#function=main`);
  assert.deepEqual((await tab.texts("#legend button")).sort(), names);
  for (const width of [1280, 820, 700, 360]) {
    await tab.page.setViewportSize({ width, height: 800 });
    await eventually(() => tab.page.evaluate(() => [innerWidth, document.documentElement.scrollWidth]), [width, width]);
    assert.deepEqual(await outOfReach(tab), [], `${width} px`);
  }
  for (const opener of ["#range", "#download", "#help"]) {
    await tab.click(opener);
    assert.deepEqual(await outOfReach(tab), [], opener);
    await tab.press("Escape");
  }
});

test("a filter applies when it is left, and Esc takes back what was typed", async (t) => {
  const [tab, match] = [await openTab(t, agent.url), `service_name="${names[3]}"`];
  await tab.page.fill("#match", match);
  await tab.click("h1");
  assert.deepEqual([tab.parameter("match"), await tab.texts("#legend button")], [match, [names[3]]]);
  await tab.page.fill("#match", "comm=other");
  await tab.press("Escape");
  assert.deepEqual([tab.parameter("match"), await tab.page.inputValue("#match")], [match, match]);
});

test("the keyboard reaches the download menu, and the graph shows that it has the focus", async (t) => {
  const tab = await openTab(t, agent.url);
  const focused = () => tab.page.evaluate(() => document.activeElement.id || document.activeElement.firstChild.textContent);
  await tab.press("d");
  await eventually(focused, "This page, offline");
  await tab.press("ArrowDown");
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.press("Enter")]);
  assert.equal(download.suggestedFilename(), "profile.svg");

  await tab.page.focus(".crumb");
  await tab.press("Tab");
  assert.equal(await focused(), "flame");
  assert.match(await tab.page.$eval("#flame", (graph) => getComputedStyle(graph).outline), /solid 2px/);
});

test("typed dates are local, and one that does not exist is named", async (t) => {
  const tab = await openTab(t, agent.url, { screen: { timezoneId: "America/Los_Angeles" } });
  await tab.click("#range");
  await tab.enter("#since", "2026-02-31");
  assert.match(await tab.page.innerText("#range-refused"), /no such time as “2026-02-31”/);
  await tab.page.fill("#until", "13:25");
  await tab.enter("#since", "2025-12-29");
  assert.deepEqual(["since", "until"].map((name) => new Date(Number(tab.parameter(name))).toJSON()), ["2025-12-29T08:00:00.000Z", "2025-12-29T21:25:00.000Z"]);
});
