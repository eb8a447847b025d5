// Markup and escapes in names, labels and URLs stay text, wherever the page runs.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { eventually } from "../support/browser.js";
import { compile, pilotlight, scratchFile, scratchPath, start, startAgent, until } from "../support/processes.js";
import { openTab, viewOf } from "../support/suite.js";

const NAME = `</script><!--<img src=x onerror=alert(1)>"'&lt`;
const LABEL = "<img src=y>";
const FOLDED = `${LABEL};main;${NAME} 90\n${LABEL};main;red\x1b[31m\u202ename 10\n`;

async function assertStaysText(t, url) {
  const tab = await openTab(t, url);
  const injected = () => tab.page.locator("body :is(img, script)").count();
  await tab.choose(NAME);
  assert.equal(await tab.text("#inspected .name"), NAME);
  await tab.enter("#search", NAME);
  assert.equal(await tab.text("#tooltip .name"), NAME);
  await tab.press("Enter");
  await tab.reload();
  const crumbs = await tab.crumbs();
  assert.deepEqual([crumbs[1], crumbs.at(-1), await tab.page.inputValue("#search")], [LABEL, NAME, NAME]);
  await tab.enter("#search", "");
  assert.doesNotMatch(await tab.text("#function-rows"), /[\p{Cc}\u202e]/u);
  await tab.page.fill("#match", url.startsWith("file:") ? "" : `${await tab.page.isVisible("#open") ? "file" : "comm"}="<`);
  if (!url.startsWith("file:")) await eventually(() => tab.page.locator("#match-completions li").allTextContents(), [LABEL]);
  assert.equal(await injected(), 0);

  const text = encodeURIComponent(NAME);
  for (const names of [["match", "since", "baseline_until", "event", "group_by", "focus", "normalize"], ["zoom", "function", "sort", "layout", "timeline_since"]]) {
    await tab.page.goto(`${url}?${names.map((name) => `${name}=${text}`).join("&")}`);
    await tab.settled();
    assert.ok((await tab.text("body")).includes(NAME));
    assert.equal(await injected(), 0);
  }

  // Were markup ever to get in, the policy would keep it from running.
  await tab.page.removeAllListeners("console");
  const blocked = await tab.page.evaluate(() => new Promise((resolve) => {
    addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
    document.body.setAttribute("onclick", "alert(1)");
    document.body.click();
  }));
  assert.equal(blocked, "script-src-attr");
}

test("in view", async (t) => assertStaysText(t, (await viewOf(t, { [LABEL]: FOLDED })).url));

test("in the offline file", async (t) => {
  pilotlight("convert", scratchFile("markup.folded", FOLDED), "-o", scratchPath("markup.html"));
  await assertStaysText(t, `file://${scratchPath("markup.html")}`);
});

test("on an agent", async (t) => {
  const program = compile("web-tests/support/spiky.c", LABEL);
  execFileSync("objcopy", ["--strip-debug", "--redefine-sym", `serve_request=${NAME}`, program]);
  const service = start(program);
  const agent = await startAgent([service.child.pid], "-F", "499");
  t.after(() => Promise.all([agent.stop(), service.stop()]));
  await until("it has been sampled", async () => (await (await fetch(`${agent.url}api/v1/profile`)).text()).includes(NAME));
  await assertStaysText(t, agent.url);
});
