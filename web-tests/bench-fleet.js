// node bench-fleet.js URL: opens a page, and prints as JSON when it was drawn and what it warned of.

import { Tab, launchBrowser, openWindow } from "./support/browser.js";

const browser = await launchBrowser();
try {
  const { page } = await Tab.open(await openWindow(browser), "about:blank");
  await page.goto(process.argv[2] ?? "", { waitUntil: "commit" });
  const timeOf = async (condition) => (await page.waitForFunction(condition, null, { polling: 20, timeout: 120_000 })).jsonValue();
  const graph_ms = await timeOf(() => document.querySelector("#status:not([hidden]) #summary b") && performance.now());
  const all_ms = await timeOf(() => document.body.ariaBusy === "false" && performance.now());
  const warnings = await page.locator("#warnings").textContent();
  console.log(JSON.stringify({ graph_ms, all_ms, warnings, pruned: Number(/(\d+)% is in rare stacks/.exec(warnings)?.[1] ?? 0) }));
} finally {
  await browser.close();
}
