// Takes files that are dropped on `pilotlight view`, or picked.

import { byId, onClick, typed } from "./dom.js";
import { messageOf } from "./format.js";
import { showFailure } from "./notices.js";
import { upload } from "./server.js";

/** @param {(name: string) => void} onAdded */
export function acceptFiles(onAdded) {
  const [picker, veil] = [typed("file-picker", HTMLInputElement), byId("drop")];
  /** @param {File[]} files */
  async function add(files) {
    const failures = [];
    byId("open").ariaBusy = "true";
    for (const file of files) {
      try {
        onAdded(await upload(file));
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
    add([...event.dataTransfer.files]);
  });
}
