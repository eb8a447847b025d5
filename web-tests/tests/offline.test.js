// The .html file, opened from disk.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { eventually } from "../support/browser.js";
import { compile, pilotlight, scratchFile, scratchPath } from "../support/processes.js";
import { openTab } from "../support/suite.js";

test("a recording works with no request: filters, events, downloads, Back and a reload", async (t) => {
  const [html, folded] = ["stages.html", "stages.folded"].map(scratchPath);
  const [slow, quick] = ["slow", "quick"].map((name) => compile("profiler-user/tests/workloads/stages.c", name));
  pilotlight("record", "-e", "cpu-clock", "-e", "page-faults", "-c", "1", "-o", html, "-o", folded, "--", "sh", "-c", `${slow} 300; ${quick} 0`);
  const tab = await openTab(t, `file://${html}`);
  assert.equal((await tab.rows())[0][0], "parse");
  assert.deepEqual((await tab.names(1)).slice(0, 2), ["slow", "quick"]);
  assert.equal(String(await tab.download(".folded")), readFileSync(folded, "utf8"));
  const pprof = scratchFile("saved.pb.gz", await tab.download(".pb.gz"));
  assert.match(pilotlight("convert", pprof, "-o", "-"), /^slow;.*;parse \d+$/m);
  const { shared, profiles: [{ samples, weights }] } = JSON.parse(await tab.download(".speedscope.json"));
  assert.equal(shared.frames[samples[weights.indexOf(Math.max(...weights))].at(-1)].name, "parse");

  await tab.enter("#match", 'comm=~"q.*"');
  await tab.clickBox("quick", 1);
  await tab.choose("plan");
  await tab.reload();
  assert.deepEqual([await tab.crumbs(), (await tab.boxes(0))[0].total], [["all", "quick"], "100%"]);
  assert.match((await tab.rows("#lines"))[0][0], /^stages\.c:\d+$/);
  for (let steps = 0; steps < 3; steps++) await tab.page.goBack();
  await eventually(async () => (await tab.names(1))[0], "slow");

  await tab.select("#event", "page-faults");
  assert.match(await tab.text("#summary"), /page-faults/);
  await tab.enter("#match", "comm");
  assert.match(await tab.text("#message"), /Bad matcher/);
  assert.deepEqual(tab.requests.filter((url) => !url.startsWith(`file://${html}`)), []);
});

test("a diff lists what changed most, also with kernel frames hidden", async (t) => {
  const [before, after] = [100, 900].map((count) => scratchFile(`${count}.folded`, `app;idle 500\napp;save;sync_[k] ${count}\n`));
  pilotlight("diff", before, after, "--normalize", "none", "-o", scratchPath("diff.html"));
  const tab = await openTab(t, `file://${scratchPath("diff.html")}`);
  assert.deepEqual((await tab.rows())[0], ["synckernel", "+800", "+800%", "+800"]);
  await tab.press("k");
  assert.deepEqual((await tab.rows())[0], ["save", "+800", "+800%", "+800"]);
  assert.equal(await tab.verdict("save", 2), "grew");
  assert.equal(String(await tab.download(".folded")), "app;idle 500 500\napp;save 100 900\n");
});
