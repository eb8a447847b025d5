// node screenshots.js BINARY FOLDER: profiles a few real programs for a minute, as root, and saves a
// picture of each view in each theme.

import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

import { THROUGH_PROXY, Tab, launchBrowser, openWindow } from "./support/browser.js";
import { compile, scratchFile, scratchPath, start, startAgent, startView } from "./support/processes.js";

const [binary, folder] = process.argv.slice(2);
if (!folder) throw new Error("usage: node screenshots.js BINARY FOLDER");
process.env.PILOTLIGHT = binary;
mkdirSync(folder, { recursive: true });

const SERVICE = `
  const { createHash } = require("node:crypto"), { gzipSync } = require("node:zlib");
  function loadOrders() { return Array.from({ length: 3000 }, (_, id) => ({ id, price: Math.random() })); }
  function rankOrders(orders) { return orders.sort((a, b) => a.price - b.price); }
  function respond(text) { return createHash("sha256").update(gzipSync(text)).digest("hex"); }
  setInterval(function handleRequest() { respond(JSON.stringify(rankOrders(loadOrders()))); }, 30);`;

async function recordMinute() {
  const orders = compile("xtask/demo/demo.c", "orders");
  const node = start(process.execPath, ["--perf-basic-prof", "--no-opt", "--no-logfile-per-isolate", "--logfile=/dev/null", "-e", SERVICE]);
  const batch = start("sh", ["-c", `read go; ${orders}; ${orders}; echo; read end`]);
  const backup = start("sh", ["-c", `while head -c 120000 ${process.execPath} | xz > /dev/null; do sleep 0.9; done`]);
  const programs = [node, batch, backup];
  const agent = await startAgent(programs.map(({ child }) => child.pid), "-F", "199");
  const since = Date.now();
  await pause(28_000);
  batch.child.stdin.write("\n");
  await once(batch.child.stdout, "data");
  const spikeEnd = (Date.now() - since) / 1000;
  await pause(20_000);
  return { agent, since, until: Date.now(), spikeEnd, stop: () => Promise.all([agent, ...programs].map((each) => each.stop())) };
}

const { agent, since, until, spikeEnd, stop } = await recordMinute();
const range = (prefix, from, to) => `${prefix}since=${since + from * 1000}&${prefix}until=${since + Math.round(to * 1000)}`;
const spike = `${agent.url}?${range("", 27, spikeEnd + 1)}`;
const timeline = `#timeline_since=${since}&timeline_until=${until}`;
const offline = scratchPath("profile.html");
writeFileSync(offline, await (await fetch(`${agent.url}api/v1/profile?format=html`)).text());
const folded = async (query) => (await fetch(`${agent.url}api/v1/profile?${query}`)).text();
const files = await startView(scratchFile("main.folded", await folded(range("", 0, 26))), scratchFile("branch.folded", await folded(range("", 26, 52))));
const nothing = await startView();

const guarded = await startAgent([process.pid], "--token-file", scratchFile("token", "any-text-will-do"));

const hover = (name, depth) => async (tab) => {
  const { x, y } = await tab.box(name, depth);
  await tab.page.mouse.move(x, y);
};
const VIEWS = [
  ["graph", spike + timeline, hover("gather_entropy", 6)],
  ["function", `${spike}${timeline}&function=msort_with_tmp`],
  ["diff", `${spike}&${range("baseline_", 4, 24)}${timeline}`],
  ["inverted", `${spike}${timeline}&inverted=1&search=sort|cmp`, (tab) => tab.click("#unnamed")],
  ["zoom", `${spike}${timeline}&zoom=6.orders&zoom=0._start`, (tab) => tab.page.fill("#match", 'comm="')],
  ["table", `${agent.url}#layout=table`, (tab) => tab.click("#range")],
  ["empty", `${agent.url}?match=comm%3D%22order%22`],
  ["error", `${agent.url}?since=yesterday`],
  ["files", files.url, (tab) => tab.click("#compare")],
  ["drop", nothing.url],
  ["offline", `file://${offline}`, (tab) => tab.click("#download")],
  ["keys", spike, (tab) => tab.press("?")],
];
const SCREENS = {
  light: { colorScheme: "light", viewport: { width: 1440, height: 860 } },
  dark: { colorScheme: "dark", viewport: { width: 1440, height: 860 } },
  narrow: { colorScheme: "light", viewport: { width: 1024, height: 700 }, deviceScaleFactor: 2 },
};

const browser = await launchBrowser();
for (const [screen, options] of Object.entries(SCREENS)) {
  const context = await openWindow(browser, options);
  for (const [name, url, prepare] of VIEWS) {
    const tab = await (await Tab.open(context, url)).settled();
    await prepare?.(tab);
    await tab.page.screenshot({ path: join(folder, `${name}-${screen}.png`) });
    await tab.page.close();
    if (tab.faults.length > 0) throw new Error(tab.faults.join("\n"));
  }
  const { page } = await Tab.open(context, guarded.url, THROUGH_PROXY);
  await page.waitForSelector("#token");
  await page.screenshot({ path: join(folder, `token-${screen}.png`) });
  await context.close();
}
await Promise.all([browser.close(), files.stop(), nothing.stop(), guarded.stop(), stop()]);
