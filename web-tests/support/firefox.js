// Opens the page in Debian's Firefox, through WebDriver BiDi. Playwright drives only its own build.

import puppeteer from "puppeteer-core";

import { Tab, onPath } from "./browser.js";

const PATIENCE_MS = 120_000;

/** With no names and no proxy, it reaches only the addresses that a test gives it. */
export function launchFirefox(downloads) {
  return puppeteer.launch({
    browser: "firefox",
    executablePath: onPath("firefox-esr"),
    timeout: PATIENCE_MS,
    defaultViewport: { width: 1280, height: 800 },
    extraPrefsFirefox: {
      "network.dns.disabled": true, "network.proxy.type": 0, "network.trr.mode": 5,
      "browser.download.folderList": 2, "browser.download.dir": downloads,
    },
  });
}

export async function openInFirefox(browser, url) {
  const page = await browser.newPage();
  const tab = Object.assign(new Tab(), { page });
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => tab.faults.push(error.stack));
  await page.goto(url);
  return tab;
}
