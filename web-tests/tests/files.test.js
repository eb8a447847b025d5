// `view` with files of several kinds, dropped files, and what it downloads.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { eventually } from "../support/browser.js";
import { pprofOf } from "../support/pprof.js";
import { compile, pilotlight, scratchFile, scratchPath } from "../support/processes.js";
import { openTab, openUnsettled, viewOf } from "../support/suite.js";

const stages = compile("profiler-user/tests/workloads/stages.c", "stages");
const [both, cpu, data] = ["both.pb.gz", "cpu.pb.gz", "whole.data"].map(scratchPath);
pilotlight("record", "-e", "cpu-clock", "-e", "page-faults", "-c", "1", "-o", both, "--", stages, "50");
pilotlight("record", "-o", cpu, "-o", data, "--", stages, "100");
const openFiles = async (t, files, options) => openTab(t, (await viewOf(t, files)).url, options);

test("files that may differ in kind open one at a time, and an event goes with the file that has it", async (t) => {
  const tab = await openFiles(t, { "both.pb.gz": readFileSync(both), "cpu.pb.gz": readFileSync(cpu), "text.folded": "app;from_text 9999\n" });
  const hasText = async () => (await tab.text("#function-rows")).includes("from_text");
  assert.deepEqual([await tab.page.inputValue("#file"), await hasText()], ["cpu.pb.gz", false]);
  await tab.select("#file", "");
  assert.deepEqual([await hasText(), await tab.texts("#event option")], [false, ["cpu-clock", "page-faults", "samples"]]);
  assert.match(await tab.text("#warnings"), /text\.folded/);
  await tab.select("#event", "page-faults");
  await tab.select("#file", "both.pb.gz");
  assert.equal(await tab.page.inputValue("#event"), "page-faults");
  await tab.select("#file", "text.folded");
  assert.deepEqual([await hasText(), tab.parameter("event")], [true, null]);
});

test("a heap profile is never added to CPU time or to folded text, and claims no samples", async (t) => {
  const heap = pprofOf([["inuse_objects", "count"], ["inuse_space", "bytes"]], [{ name: "main.leak", values: [64, 64 << 20] }]);
  const tab = await openFiles(t, { "heap.pprof": heap, "text.folded": "app;from_text 1833\n" });
  await tab.select("#file", "");
  assert.deepEqual(await tab.rows(), [["main.leak", "100%", "64 MiB", "100%"]]);
  assert.equal(await tab.text("#summary"), "64 MiB · inuse_space");
  await tab.dropPath(cpu);
  await tab.select("#file", "");
  assert.match(await tab.text("#summary"), /cpu-clock at \d+(\.\d)? Hz/);
  assert.match(await tab.text("#warnings"), /than cpu-clock: heap\.pprof, text\.folded/);
});

test("functions of one name in different files stay apart", async (t) => {
  const samples = [["flask", 30], ["jinja2", 10]].map(([folder, count]) => ({ name: "<module> (__init__.py)", file: `/lib/${folder}/__init__.py`, values: [count] }));
  const tab = await openFiles(t, { "imports.pprof": pprofOf([["samples", "count"]], samples) });
  const names = ["<module> (flask/__init__.py)", "<module> (jinja2/__init__.py)"];
  assert.deepEqual([await tab.texts("#function-rows .name"), await tab.names(1)], [names, names]);
});

test("a reader's warnings are shown with its file, in the page and in what is made from it", async (t) => {
  const [tab, whole] = [await openFiles(t, {}), readFileSync(data)];
  await tab.drop("cut.data", whole.subarray(0, whole.length / 2));
  assert.match(await tab.text("#warnings"), /^cut\.data: it is cut off/);
  assert.equal(await tab.text("#lost"), "lost: unknown");
  assert.match(String(await tab.download(".svg")), /<text[^<]*cut\.data: it is cut off/);
  pilotlight("convert", scratchPath("cut.data"), "-o", scratchPath("cut.html"));
  assert.match(await (await openTab(t, `file://${scratchPath("cut.html")}`)).text("#warnings"), /cut off/);

  await tab.drop("titled.folded", "My profile\napp;main 3\n");
  assert.match(await tab.text("#warnings"), /^titled\.folded: line 1.*title$/);
  await tab.dropPath(data);
  assert.deepEqual([/cut off|title/.test(await tab.text("#warnings")), await tab.text("#lost")], [false, "0% lost"]);
});

test("a folder and our own .svg are refused for what they are, and our own .html opens", async (t) => {
  const tab = await openFiles(t, {});
  mkdirSync(scratchPath("profiles"));
  await tab.dropPath(scratchPath("profiles"));
  assert.match(await tab.text("#failure"), /profiles is a folder/);
  const [svg, html] = ["own.svg", "own.html"].map(scratchPath);
  pilotlight("convert", scratchFile("own.folded", "app;hot 30\napp;cold 10\n"), "-o", svg, "-o", html);
  await tab.dropPath(svg);
  assert.match(await tab.text("#failure"), /own\.svg: it is an SVG picture/);
  await tab.dropPath(html);
  assert.deepEqual((await tab.rows())[0], ["hot", "75.0%", "30", "75.0%"]);
});

test("a file that is dropped after Compare is no part of the baseline", async (t) => {
  const tab = await openFiles(t, { "old.folded": "app;work 100\n" });
  await tab.click("#compare");
  await tab.drop("new.folded", "app;work 300\n");
  assert.match(await tab.text("#summary"), /^100 → 300 \(\+200%\)/);
  await tab.drop("newer.folded", "app;work 400\n");
  await tab.select("#normalize", "share");
  assert.match(await tab.text("#summary"), /^100 → 400 .*0% with the baseline scaled ×4, to the same total/);
});

test("the graph and the table have one verdict on each change", async (t) => {
  // `wobble` moves by 2.9 standard deviations, and `handler` only in its callees.
  const calls = (count) => Array.from({ length: 30 }, (_, index) => `app;handler;callee_${index} ${count}\n`).join("");
  const tab = await openFiles(t, {
    "a.folded": `app;steady 1000\napp;wobble 400\napp;fell 600\n${calls(4)}`,
    "b.folded": `app;steady 1000\napp;wobble 486\napp;fell 200\n${calls(12)}`,
  });
  await tab.click("#compare");
  await tab.select("#normalize", "none");
  const dimmed = await tab.texts("#function-rows tr.noise .name");
  for (const [name, verdict] of [["steady", "noise"], ["wobble", "noise"], ["fell", "shrank"], ["handler", "grew"]]) {
    assert.deepEqual([await tab.verdict(name, 2), dimmed.includes(name)], [verdict, verdict === "noise"], name);
  }
  await tab.press("i");
  assert.deepEqual([await tab.verdict("wobble", 1), await tab.verdict("fell", 1)], ["noise", "shrank"]);
});

test("downloads keep the zoom, the search and the shape", async (t) => {
  const tab = await openFiles(t, { "shop.folded": "shop;parse;lex 400\nshop;parse;read;sys_read_[k] 100\nshop;walk;walk;lex 500\n" });
  await tab.press("k");
  await tab.clickBox("parse", 2);
  await tab.enter("#search", "read");
  assert.equal(String(await tab.download(".folded")), "shop;parse;lex 400\nshop;parse;read 100\n");
  const look = async (at) => [await at.crumbs(), await at.rows(), await at.text("#matched"), await at.names(1), await at.names(2)];
  assert.deepEqual(await look(await openTab(t, `file://${scratchFile("view.html", await tab.download(".html"))}`)), await look(tab));

  const drawn = async (name) => {
    const picture = await openUnsettled(t, `file://${scratchFile(name, await tab.download(".svg"))}`);
    await eventually(() => picture.text("#matched"), "Matched: 10.0%");
    return (await picture.texts("#frames g:not(.hide, .parent) title")).sort();
  };
  assert.deepEqual(await drawn("zoomed.svg"), ["lex (400 samples, 40.00%)", "parse (500 samples, 50.00%)", "read (100 samples, 10.00%)"]);
  await tab.press("i", "r");
  await tab.clickBox("lex", 1);
  await tab.clickBox("walk", 1);
  assert.deepEqual(await drawn("inverted.svg"), ["shop (500 samples, 50.00%)", "walk (500 samples, 50.00%)"]);
  assert.equal(String(await tab.download(".folded")), "shop;walk;walk;lex 500\n");
});

test("callers and callees are counted before pruning", async (t) => {
  // No end of a stack is shared, so pruning from either loses `shared` in the lightest.
  const fan = (caller, callee, count, weight) =>
    Array.from({ length: count }, (_, index) => `app;${caller}_${index};${caller};shared;${callee};${callee}_${index} ${weight}\n`).join("");
  const tab = await openFiles(t, { "wide.folded": fan("heavy", "left", 5000, 11) + fan("light", "right", 25_000, 1) });
  await tab.page.evaluate(() => (location.hash = "function=shared"));
  await eventually(() => tab.rows("#callers"), [["heavy", "68.8%"], ["light", "31.3%"]]);
  assert.deepEqual(await tab.rows("#callees"), [["left", "68.8%"], ["right", "31.3%"]]);
});
