// The chosen function's source, with each line's share of its total.

import { byId, fill, make, press } from "./dom.js";
import { percent } from "./format.js";
import { memo } from "./slot.js";
import { currentState, update } from "./state.js";
import { barCell } from "./table.js";

/** @import {Annotation} from "./types.js" */

export const toggleSource = () => update({ source: currentState().source ? "" : "1" });

/** @param {Annotation} annotation @param {number} whole */
function listing({ file, source, warning, lines }, whole) {
  const hottest = Math.max(...lines.map((line) => line.total));
  /** @param {number} weight @param {string} className */
  const share = (weight, className) => (weight ? barCell(percent(weight, whole), weight / whole, className) : make("td", ""));
  const rows = lines.map(({ line, self, total, text }, index) => {
    const row = make("tr", total === hottest ? "hottest" : "", share(self, "self"), share(total, "total"),
      make("td", "faint", line ? String(line) : "?"), make("td", "code", text ?? ""));
    row.classList.toggle("after-gap", text !== null && index > 0 && lines[index - 1].line + 1 < line);
    return row;
  });
  const head = make("tr", "faint", ...["Self", "Total", "Line"].map((title) => make("th", "", title)),
    make("th", "", source && source !== file ? `${file}, from ${source}` : file));
  return [warning !== null && make("p", "doubt", warning), make("table", "", head, ...rows)];
}

const reveal = memo((/** @type {string} */ _id) => {
  const [pane, row] = [byId("source-pane"), byId("source-pane").querySelector(".hottest")];
  if (row) pane.scrollTop += Math.max(0, row.getBoundingClientRect().bottom - pane.getBoundingClientRect().bottom + pane.clientHeight / 3);
});

const renderFiles = memo((/** @type {Annotation[] | null} */ annotations, /** @type {number} */ whole) => {
  const otherwise = make("p", "faint", annotations ? "It is not in this selection." : "Loading…");
  fill(byId("source-pane"), ...(annotations?.length ? annotations.flatMap((each) => listing(each, whole)) : [otherwise]));
});

/** @param {boolean} isOpen @param {Annotation[] | null} annotations @param {import("./profile.js").Row | undefined} row */
export function renderSource(isOpen, annotations, row) {
  press("source", isOpen);
  byId("source-pane").hidden = !isOpen;
  byId("inspector").classList.toggle("with-source", isOpen);
  renderFiles(annotations, row?.total ?? 0);
  reveal(isOpen && annotations && row ? row.id : "");
}
