// Prometheus's label matchers, read as the server reads them.

/** @typedef {{label: string, operator: string, value: string}} Matcher */

const MATCHER = /\s*([\w.-]+)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`|(?!['`])[^,\s"]*)\s*(?:,|$)/sy;
/** @type {Record<string, string>} */
const ESCAPES = { "n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'" };

/** @param {string} text */
function unquote(text) {
  if (text.startsWith("`")) return text.slice(1, -1);
  if (!/^["']/.test(text)) return text;
  return text.slice(1, -1).replace(/\\(.)/gs, (whole, letter) => ESCAPES[letter] ?? whole);
}

/** @param {string} value */
export const quote = (value) => `"${value.replace(/["\\]/g, "\\$&").replace(/\n/g, "\\n")}"`;

/** @param {string} text @returns {Matcher[] | null} */
function parse(text) {
  const inner = text.trim().replace(/^\{(.*)\}$/s, "$1").trim();
  const matchers = [];
  for (MATCHER.lastIndex = 0; MATCHER.lastIndex < inner.length;) {
    const parts = MATCHER.exec(inner);
    if (!parts) return null;
    matchers.push({ label: parts[1], operator: parts[2], value: unquote(parts[3]) });
  }
  return matchers;
}

/** As back ends write it. @param {string} name */
const plainName = (name) => name.replace(/[.-]/g, "_");

/** @param {string} text @returns {(labels: Record<string, string>) => boolean} */
export function compileMatchers(text) {
  const matchers = parse(text);
  if (!matchers) throw new Error(`bad matcher \`${text}\`: write it as in comm="nginx",thread=~"worker.*"`);
  const tests = matchers.map(({ label, operator, value }) => {
    const pattern = operator.endsWith("~") ? new RegExp(`^(?:${value})$`, "s") : null;
    return (/** @type {Record<string, string>} */ labels) => {
      const found = Object.entries(labels).find(([name]) => plainName(name) === plainName(label))?.[1] ?? "";
      return (pattern ? pattern.test(found) : found === value) !== operator.startsWith("!");
    };
  });
  return (labels) => tests.every((test) => test(labels));
}

/** The value that a label must equal, if any. @param {string} text @param {string} label */
export function requiredValue(text, label) {
  return parse(text)?.find((matcher) => matcher.label === label && matcher.operator === "=")?.value;
}

/**
 * Replaces what the matchers say of one label; with no value, they say nothing of it.
 * @param {string} text @param {string} label @param {string | undefined} value
 */
export function withLabel(text, label, value) {
  const matchers = (parse(text) ?? []).filter((matcher) => matcher.label !== label);
  if (value !== undefined) matchers.push({ label, operator: "=", value });
  return matchers.map((matcher) => matcher.label + matcher.operator + quote(matcher.value)).join(",");
}

/**
 * The matcher that is being typed at the end of `text`. With no operator yet, `typed` begins a label.
 * @param {string} text
 */
export function unfinishedMatcher(text) {
  const start = /^(?:\s*\{)?(?:(?:"(?:[^"\\]|\\.)*"|[^",])*,)*\s*/s.exec(text)?.[0] ?? "";
  const parts = /^([\w.-]*)\s*(?:(=~|!~|!=|=)\s*"?((?:[^"\\]|\\.)*))?$/s.exec(text.slice(start.length));
  return parts && { start, label: parts[1], operator: parts[2] ?? "", typed: parts[3] ?? parts[1] };
}
