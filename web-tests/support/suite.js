// One browser for a file of tests, and tabs that must end with no fault.

import assert from "node:assert/strict";
import { after } from "node:test";

import { Tab, launchBrowser, openWindow } from "./browser.js";
import { scratchFile, startView } from "./processes.js";

const browser = await launchBrowser();
const usualWindow = await openWindow(browser);
after(() => browser.close());

export async function openUnsettled(t, url, { headers, screen } = {}) {
  const tab = await Tab.open(screen ? await openWindow(browser, screen) : usualWindow, url, headers);
  t.after(async () => {
    await tab.page.close();
    assert.deepEqual(tab.faults, []);
  });
  return tab;
}

export const openTab = async (t, url, options) => (await openUnsettled(t, url, options)).settled();

/** Serves files, given as their names and contents, until the test ends. */
export async function viewOf(t, files) {
  const view = await startView(...Object.entries(files).map(([name, text]) => scratchFile(name, text)));
  t.after(view.stop);
  return view;
}
