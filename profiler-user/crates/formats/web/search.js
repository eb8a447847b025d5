// Turns what is typed into the search box into a pattern.

/** @param {string} text */
export const escapeRegex = (text) => text.replace(/[\\.+*?()|[\]{}^$]/g, "\\$&");

/**
 * Names are full of brackets and stars, so the text matches as it stands, and also as a regular
 * expression if it is one.
 * @param {string} text
 */
export function searchPattern(text) {
  if (!text) return null;
  const literal = escapeRegex(text);
  try {
    const pattern = new RegExp(text, "i");
    return pattern.test("") ? new RegExp(literal, "i") : new RegExp(`${text}|${literal}`, "i");
  } catch {
    return new RegExp(literal, "i");
  }
}
