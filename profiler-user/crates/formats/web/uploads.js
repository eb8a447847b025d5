// Takes files that are dropped on `pilotlight view`, or picked.

import { byId, onClick, typed } from "./dom.js";
import { messageOf } from "./format.js";
import { showFailure } from "./notices.js";
import { upload } from "./server.js";

const MAX_BYTES = 256 << 20;

/** A request that the browser cannot send fails as if the server were gone. @param {File} file @param {boolean} isFolder */
async function check(file, isFolder) {
  if (isFolder) throw new Error(`${file.name} is a folder; drop the files that are in it`);
  if (file.size > MAX_BYTES) throw new Error(`${file.name} is over 256 MiB; open it with \`pilotlight view FILE\``);
  await file.slice(0, 1).arrayBuffer().catch((cause) => {
    throw new Error(`the browser cannot read ${file.name}; check that you may read it, or open it with \`pilotlight view FILE\``, { cause });
  });
}

/** @param {(name: string) => Promise<void>} onAdded */
export function acceptFiles(onAdded) {
  const [picker, veil] = [typed("file-picker", HTMLInputElement), byId("drop")];
  /** @param {File[]} files @param {string[]} folders The names of those that are. */
  async function add(files, folders = []) {
    const failures = [];
    byId("open").ariaBusy = "true";
    for (const file of files) {
      try {
        await check(file, folders.includes(file.name));
        await onAdded(await upload(file));
      } catch (error) {
        failures.push(messageOf(error));
      }
    }
    byId("open").ariaBusy = "false";
    showFailure(failures.join("\n"));
  }
  onClick("open", () => picker.click());
  picker.addEventListener("change", () => {
    add([...(picker.files ?? [])]);
    picker.value = "";
  });
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    veil.hidden = false;
  });
  veil.addEventListener("dragleave", () => (veil.hidden = true));
  addEventListener("drop", (event) => {
    veil.hidden = true;
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry());
    add([...event.dataTransfer.files], entries.flatMap((entry) => (entry?.isDirectory ? entry.name : [])));
  });
}
