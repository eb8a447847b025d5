// Starts pilotlight and workloads, in a scratch folder that goes when the process does.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const scratch = mkdtempSync(join(tmpdir(), "pilotlight-web-"));
const running = new Set();

process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
});

export const scratchPath = (name) => join(scratch, name);

export function scratchFile(name, content) {
  writeFileSync(scratchPath(name), content, { mode: 0o600 });
  return scratchPath(name);
}

function binary() {
  if (!process.env.PILOTLIGHT) throw new Error("set PILOTLIGHT to the path of the pilotlight binary");
  return process.env.PILOTLIGHT;
}

/** Runs pilotlight to its end, and gives what it printed. */
export const pilotlight = (...words) => execFileSync(binary(), words, { encoding: "utf8", stdio: "pipe" });

/** Compiles a C file, named from the repository's root. */
export function compile(source, name, ...flags) {
  const root = fileURLToPath(new URL("../../", import.meta.url));
  execFileSync("gcc", ["-O2", "-g", ...flags, `-ffile-prefix-map=${root}=`, "-o", scratchPath(name), root + source]);
  return scratchPath(name);
}

export function start(program, words = []) {
  const child = spawn(program, words);
  running.add(child);
  const exited = once(child, "exit").then(() => running.delete(child));
  const stop = () => {
    child.kill();
    child.kill("SIGCONT");
    return exited;
  };
  return { child, exited, stop };
}

async function serve(words) {
  const { child, stop } = start(binary(), words);
  const said = [];
  const url = await new Promise((resolve, reject) => {
    createInterface({ input: child.stderr }).on("line", (line) => {
      said.push(line);
      const address = /listening on (http:\/\/[\d.:]+)/.exec(line)?.[1];
      if (address) resolve(`${address}/`);
    });
    child.on("close", () => reject(new Error(`pilotlight ${words[0]} ended:\n${said.join("\n")}`)));
  });
  return { url, stop, child };
}

export const startView = (...files) => serve(["view", ...files, "--listen", "127.0.0.1:0", "--no-open"]);

/** An agent that samples only these processes. */
export async function startAgent(pids, ...options) {
  const defaults = [["--listen", "127.0.0.1:0"], ["--window", "1s"]].filter(([name]) => !options.includes(name));
  const agent = await serve([
    "agent", "-p", pids.join(","), ...defaults.flat(), "--max-cpu", "100%",
    "--data-dir", mkdtempSync(scratchPath("history-")), ...options,
  ]);
  await until("the agent samples", async () => (await fetch(`${agent.url}readyz`)).ok);
  return agent;
}

const PATIENCE_MS = 60_000;
const POLL_MS = 25;

/** Gives the first truthy result of `check`. */
export async function until(what, check) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline;) {
    const result = await check();
    if (result) return result;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  throw new Error(`gave up waiting until ${what}`);
}
