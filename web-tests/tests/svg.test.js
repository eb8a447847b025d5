// The .svg file, opened from disk.

import assert from "node:assert/strict";
import { test } from "node:test";

import { eventually } from "../support/browser.js";
import { pilotlight, scratchFile, scratchPath } from "../support/processes.js";
import { openUnsettled, viewOf } from "../support/suite.js";

function openSvg(t, name, folded) {
  pilotlight("convert", scratchFile(`${name}.folded`, folded), "-o", scratchPath(`${name}.svg`));
  return openUnsettled(t, `file://${scratchPath(`${name}.svg`)}`);
}

test("a search matches names as text and as a pattern, and nothing but names", async (t) => {
  const tab = await openSvg(t, "odd", "app;main.(*T).Hash 40\napp;Iter::operator++ 25\napp;malloc 10\napp;idle 25\n");
  tab.page.removeAllListeners("dialog");
  const cases = [["main.(*T).Hash", "40.0"], ["operator++", "25.0"], ["^MALLOC|idle", "35.0"], ["all", "10.0"], ["samples", "0.0"]];
  for (const [text, share] of cases) {
    tab.page.once("dialog", (dialog) => dialog.accept(text));
    await tab.page.click("#search");
    assert.equal(await tab.text("#matched"), `Matched: ${share}%`, text);
    await tab.page.reload();
    await eventually(() => tab.text("#matched"), `Matched: ${share}%`);
    await tab.page.click("#search");
  }
});

test("one that the server sends, in its sandbox, opens with a zoom and a search", async (t) => {
  const view = await viewOf(t, { "odd.folded": "app;</script>]]>&;leaf 40\napp;idle 60\n" });
  const query = new URLSearchParams([["format", "svg"], ["zoom", "0.app"], ["zoom", "0.</script>]]>&"], ["search", "]]>&"]]);
  const tab = await openUnsettled(t, `${view.url}api/v1/profile?${query}`);
  await eventually(() => tab.text("#matched"), "Matched: 40.0%");
  assert.deepEqual(await tab.texts("#frames g.hide title"), ["idle (60 samples, 60.00%)"]);
});

test("a tall SVG opens at its base, zooms, and has its controls in sight wherever it is scrolled", async (t) => {
  const { page } = await openSvg(t, "deep", `app;wide 90\napp;${"deep;".repeat(200)}leaf 10\n`);
  const wide = page.locator("#frames g", { hasText: "wide" }).locator("rect");
  const isInView = (part) => async () => {
    const { y } = await part.boundingBox();
    return y >= 0 && y < page.viewportSize().height;
  };
  await eventually(isInView(wide), true);
  await wide.click({ position: { x: 200, y: 5 } });
  await eventually(async () => parseFloat(await wide.getAttribute("width")), 100);
  page.removeAllListeners("dialog");
  page.once("dialog", (dialog) => dialog.accept("leaf"));
  await page.click("#search");
  for (const top of [1e6, 1000, 0]) {
    await page.evaluate((y) => scrollTo(0, y), top);
    for (const id of ["#title", "#search", "#unzoom", "#matched"]) await eventually(isInView(page.locator(id)), true);
  }
});

test("a diff colours only the changes that are beyond noise", async (t) => {
  const [before, after] = [[100, 400], [130, 900]].map(([noisy, grown]) => scratchFile(`${grown}.folded`, `app;a<b> ${noisy}\napp;c<d> ${grown}\n`));
  pilotlight("diff", before, after, "--normalize", "none", "-o", scratchPath("diff.svg"));
  const { page } = await openUnsettled(t, `file://${scratchPath("diff.svg")}`);
  const isRed = async (name) => {
    const [red, , blue] = (await page.locator("#frames g", { hasText: name }).locator("rect").getAttribute("fill")).match(/\d+/g).map(Number);
    return red > blue;
  };
  assert.deepEqual([await isRed("a<b>"), await isRed("c<d>")], [false, true]);
});
