// The bearer token, kept for this tab only.

import { byId, typed } from "./dom.js";
import { stored } from "./storage.js";

export const token = stored("sessionStorage", "token");

/** @type {Promise<boolean> | null} */
let asking = null;

/** Requests that are refused together share one prompt. False if it is dismissed. */
export function askForToken() {
  const [dialog, input] = [typed("token-dialog", HTMLDialogElement), typed("token", HTMLInputElement)];
  return (asking ??= new Promise((resolve) => {
    byId("token-refused").hidden = !token.get();
    dialog.returnValue = "";
    dialog.addEventListener("close", () => {
      if (dialog.returnValue) token.set(input.value.trim());
      input.value = "";
      asking = null;
      resolve(Boolean(dialog.returnValue));
    }, { once: true });
    dialog.showModal();
  }));
}
