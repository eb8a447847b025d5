// Shorter forms of C++, Rust and Java names, whose ends say more than their beginnings.

const OPERATOR = /operator ?(?:\(\)|\[\]|[<>=!+\-*/%&|^~]+)|->/y;

/** Packages, then a class and a method. */
const JAVA_METHOD = /^(?:[a-z]\w*\.)+([A-Z][^.\s]*)\.([^.\s]+)$/;

/** Leaves out parameters and generics. @param {string} name */
function withoutBrackets(name) {
  let [bare, depth] = ["", 0];
  for (let index = 0; index < name.length;) {
    OPERATOR.lastIndex = index;
    const part = OPERATOR.exec(name)?.[0] ?? name[index];
    index += part.length;
    if (part === "<" || part === "(") depth++;
    else if (part === ">" || part === ")") depth--;
    else if (depth === 0) bare += part;
  }
  return depth === 0 ? bare : "";
}

/** The last two parts of a path, and then the last; nothing for a name with no path. @param {string} name */
export function shortNames(name) {
  const java = JAVA_METHOD.exec(name);
  if (java) return [`${java[1]}.${java[2]}`, java[2]];
  if (!name.includes("::")) return [];
  const parts = withoutBrackets(name).replace(/ const\b/g, "").split("::").filter(Boolean);
  const last = parts.at(-1);
  if (!last || parts.length === 1) return parts;
  const owner = parts[parts.length - 2].split(" ").at(-1);
  const both = owner ? `${owner}::${last}` : last;
  return last.startsWith("{") ? [both] : [both, last];
}
