// Browsers may forbid storage, as for a file in a sandboxed frame. Values then last until a reload.

/** @param {"localStorage" | "sessionStorage"} area @param {string} name */
export function stored(area, name) {
  const key = `pilotlight.${name}`;
  let value = "";
  /** @param {(storage: Storage) => void} use */
  const attempt = (use) => {
    try {
      use(window[area]);
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
    }
  };
  attempt((storage) => (value = storage.getItem(key) ?? ""));
  return {
    get: () => value,
    set(/** @type {string} */ text) {
      value = text;
      attempt((storage) => storage.setItem(key, text));
    },
  };
}
