// Light or dark: as the system says, until the user says otherwise.

import { stored } from "./storage.js";

const system = matchMedia("(prefers-color-scheme: dark)");
const choice = stored("localStorage", "theme");
/** @type {(() => void)[]} */
const listeners = [];

export const isDark = () => (choice.get() ? choice.get() === "dark" : system.matches);

/** @param {() => void} listener */
export const onThemeChange = (listener) => listeners.push(listener);

function apply() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  for (const listener of listeners) listener();
}

export function toggleTheme() {
  const wantsDark = !isDark();
  const name = wantsDark ? "dark" : "light";
  choice.set(wantsDark === system.matches ? "" : name);
  apply();
}

system.addEventListener("change", apply);
apply();
