// One browser for a file of tests, and tabs that must end with no fault.

import assert from "node:assert/strict";
import { after } from "node:test";

import { Tab, launchBrowser } from "./browser.js";
import { scratchFile, startView } from "./processes.js";

/** A client behind a proxy is no trusted local user. */
export const THROUGH_PROXY = { extraHTTPHeaders: { "X-Forwarded-For": "127.0.0.1" } };

const browser = await launchBrowser();
after(() => browser.close());

export async function openUnsettled(t, url, options) {
  const tab = await Tab.open(browser, url, options);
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
