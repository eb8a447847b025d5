// The main path in Firefox: an agent's page, the files that it downloads, and `view`.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, statSync } from "node:fs";
import { after, test } from "node:test";

import { eventually } from "../support/browser.js";
import { launchFirefox, openInFirefox } from "../support/firefox.js";
import { compile, scratchFile, scratchPath, start, startAgent, startView, until } from "../support/processes.js";

const service = start(compile("web-tests/support/spiky.c", "spiky"));
const agent = await startAgent([service.child.pid], "-F", "499");
const quiet = { since: Date.now() };
const browser = await launchFirefox(scratchPath(""));
after(() => Promise.all([browser.close(), agent.stop(), service.stop()]));

async function open(t, url) {
  const tab = await openInFirefox(browser, url);
  t.after(() => assert.deepEqual(tab.faults, []));
  return tab;
}

async function download(tab, place, name) {
  await tab.page.bringToFront();
  await tab.click("#download");
  await tab.click(`#download-menu button:nth-child(${place})`);
  const path = scratchPath(name);
  await until("it is saved", () => existsSync(path) && statSync(path).size > 0);
  return `file://${path}`;
}

test("a spike is selected, zoomed into, searched, inspected, downloaded and compared", async (t) => {
  const tree = async (since) => (await fetch(`${agent.url}api/v1/tree?since=${since}`)).json();
  await until("the quiet time has samples", async () => (await tree(quiet.since)).total.samples >= 100);
  quiet.until = Date.now();
  // Windows end on whole seconds.
  const closed = (ms) => until("a window closes", async () => (await tree(quiet.since)).until_ms > Math.ceil(ms / 1000) * 1000);
  await closed(quiet.until + 1000);
  const spike = { since: Date.now() };
  service.child.stdin.write("600\n");
  await once(service.child.stdout, "data");
  spike.until = Date.now();
  const shown = { since: Math.floor(quiet.since / 1000) * 1000, until: Math.ceil(spike.until / 1000) * 1000 };
  // An open window would have grown by the time of the reload.
  await closed(spike.until);

  const tab = await (await open(t, `${agent.url}?since=${shown.since}&until=${shown.until}`)).settled();
  assert.equal(await tab.text("#legend"), "spiky");
  await tab.drag(spike, shown);
  assert.equal((await tab.rows())[0][0], "rebuild_index");
  await tab.clickBox("spiky", 1);
  const [red, , blue] = await tab.colour("_start", 1);
  assert.ok(red > blue);
  await tab.click("#function-rows tr");
  assert.deepEqual(await tab.rows("#callers"), [["main", "100%"]]);
  await tab.press("/", ..."rebuild", "Enter");
  assert.equal(await tab.text("#tooltip .name"), "rebuild_index");
  const look = async (at) => [await at.crumbs(), await at.rows(), await at.text("#matched")];
  const seen = await look(tab);
  await tab.reload();
  assert.deepEqual(await look(tab), seen);

  assert.deepEqual(await look(await (await open(t, await download(tab, 1, "profile.html"))).settled()), seen);
  const picture = await open(t, await download(tab, 2, "profile.svg"));
  await eventually(async () => /Matched: /.test(await picture.text("#matched")), true);

  await tab.page.bringToFront();
  await tab.drag(quiet, shown, { isBaseline: true });
  const [name, , growth] = (await tab.rows())[0];
  assert.deepEqual([name, growth], ["rebuild_index", "new"]);
});

test("files are opened and compared, and a filter applies when it is left", async (t) => {
  const view = await startView(scratchFile("old.folded", "app;idle 500\napp;save 100\n"));
  t.after(view.stop);
  const tab = await (await open(t, view.url)).settled();
  await (await tab.page.$("#file-picker")).uploadFile(scratchFile("new.folded", "app;idle 500\napp;save 900\n"));
  await eventually(async () => (await tab.rows())[0][0], "save");
  await tab.press("c");
  assert.deepEqual([await tab.verdict("save", 2), await tab.verdict("idle", 2)], ["grew", "noise"]);
  await tab.press("c", "f", "End", ...",comm=none");
  await tab.click("h1");
  assert.match(await tab.text("#message"), /No samples/);
});
