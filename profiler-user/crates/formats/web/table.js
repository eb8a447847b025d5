// The table of functions. Rows are added as it scrolls.

import { button, byId, fill, make } from "./dom.js";
import { amount, grouped, growth, percent, printable, signedAmount } from "./format.js";
import { shortNames } from "./names.js";
import { searchPattern } from "./search.js";
import { memo } from "./slot.js";
import { currentState, update } from "./state.js";
import { splitFunctionId } from "./symbols.js";

/** @import {Profile, Row} from "./profile.js" */
/** @import {State} from "./state.js" */

/**
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(a: Row, b: Row) => number} compare
 * @property {(row: Row) => HTMLElement} cell
 */

const ROWS_AT_ONCE = 80;
const LONG_NAME_CHARACTERS = 32;

/** A figure with a bar under it. @param {string} text @param {number} share @param {string} className */
export function barCell(text, share, className = "") {
  const cell = make("td", `bar ${className}`, text);
  cell.style.setProperty("--share", `${Math.min(100, 100 * share || 0)}%`);
  return cell;
}

/** @param {string} id */
export function functionName(id) {
  const { name, isKernel } = splitFunctionId(id);
  const short = name.length > LONG_NAME_CHARACTERS && shortNames(name)[0];
  const label = make("span", "function", make("span", "name", short || name),
    short ? make("span", "whole", name) : false, isKernel && make("span", "tag", "kernel"));
  label.title = printable(name);
  return label;
}

/** @param {Row[]} rows @param {(row: Row) => number} measure */
const largestOf = (rows, measure) => rows.reduce((most, row) => Math.max(most, Math.abs(measure(row))), 0);

/** @param {Profile} profile @returns {Column[]} */
function plainColumns({ rows, whole, unit }) {
  /** @param {"self" | "total"} key @param {string} title @returns {Column} */
  const share = (key, title) => {
    const largest = largestOf(rows, (row) => row[key]);
    return {
      key, title,
      compare: (a, b) => b[key] - a[key] || b.total - a.total,
      cell: (row) => barCell(percent(row[key], whole), row[key] / largest, key),
    };
  };
  const self = share("self", "Self");
  return [
    self,
    { ...self, key: "amount", title: unit === "nanoseconds" ? "Time" : "Amount", cell: (row) => make("td", "faint", amount(row.self, unit)) },
    share("total", "Total"),
  ];
}

/** Only a real change has a colour. @param {number} change @param {boolean} isReal */
export function changeClass(change, isReal) {
  if (!isReal) return "noise";
  return change > 0 ? "grew" : "shrank";
}

/** @param {Profile} profile @returns {Column[]} */
function diffColumns(profile) {
  const { rows, unit } = profile;
  /** @param {"self" | "total"} value */
  const changeOf = (value) => (/** @type {Row} */ row) => row[value] - row[`${value}Before`];
  /** @param {"self" | "total"} value @returns {Column["cell"]} */
  const changeCell = (value) => {
    const largest = largestOf(rows, changeOf(value));
    return (row) => {
      const change = changeOf(value)(row);
      return barCell(signedAmount(change, unit), Math.abs(change) / largest, changeClass(change, profile.isReal(row, value)));
    };
  };
  const [realSelf, realTotal] = /** @type {const} */ (["self", "total"]).map((value) => new Set(rows.filter((row) => profile.isReal(row, value))));
  const [selfSize, totalSize] = [changeOf("self"), changeOf("total")].map((change) => (/** @type {Row} */ row) => Math.abs(change(row)));
  const ratio = (/** @type {Row} */ row) => (row.self === row.selfBefore ? 1 : Math.min(row.self / row.selfBefore, Number.MAX_VALUE));
  /** Real changes of self come first, then those that are all in callees. @param {(row: Row) => number} measure @returns {Column["compare"]} */
  const realFirst = (measure) => {
    const inCallees = (/** @type {Row} */ row) => (realTotal.has(row) && !realSelf.has(row) ? totalSize(row) : 0);
    return (a, b) => Number(realSelf.has(b)) - Number(realSelf.has(a)) || inCallees(b) - inCallees(a) || measure(b) - measure(a);
  };
  return [
    { key: "self", title: "Δ Self", compare: realFirst(selfSize), cell: changeCell("self") },
    { key: "growth", title: "Growth", compare: realFirst(ratio), cell: (row) => make("td", "faint", growth(row.selfBefore, row.self)) },
    { key: "total", title: "Δ Total", compare: (a, b) => totalSize(b) - totalSize(a), cell: changeCell("total") },
  ];
}

/** @type {Column} */
const NAME = {
  key: "name", title: "Function",
  compare: (a, b) => Number(a.id > b.id) - Number(a.id < b.id),
  cell: (row) => make("td", "", make("button", "plain", functionName(row.id))),
};

export class Table {
  #scroller = byId("functions");
  /** @type {Row[]} */ #rows = [];
  /** @type {Column[]} */ #columns = [];
  /** @type {Map<string, HTMLElement>} */ #elements = new Map();
  /** @type {(row: Row) => boolean} */ #isNoise = () => false;
  #chosen = "";
  #pointed = "";
  #onPoint;
  #rewind = memo((/** @type {string} */ _order) => this.#scroller.scrollTo(0, 0));

  /** @param {(id: string) => void} onPoint Told the function under the pointer. */
  constructor(onPoint) {
    this.#onPoint = onPoint;
    const scroller = this.#scroller;
    scroller.addEventListener("pointerleave", () => onPoint(""));
    scroller.addEventListener("scroll", () => {
      if (scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight) this.#extend(ROWS_AT_ONCE);
    });
  }

  /** @param {Profile} profile @param {State} state */
  render(profile, state) {
    this.#rewind(`${state.sort} ${state.search}`);
    this.#list(profile, state.sort, state.search);
    this.#elements.get(this.#chosen)?.classList.remove("chosen");
    this.#elements.get((this.#chosen = state.function))?.classList.add("chosen");
  }

  /** Highlights a function that is pointed at elsewhere. @param {string} id */
  mark(id) {
    this.#elements.get(this.#pointed)?.classList.remove("pointed");
    this.#elements.get((this.#pointed = id))?.classList.add("pointed");
  }

  #list = memo((/** @type {Profile} */ profile, /** @type {string} */ sort, /** @type {string} */ search) => {
    this.#isNoise = (row) => profile.isDiff && !profile.isReal(row, "self") && !profile.isReal(row, "total");
    this.#columns = [NAME, ...(profile.isDiff ? diffColumns(profile) : plainColumns(profile))];
    const sorted = this.#columns.find(({ key }) => key === sort) ?? this.#columns[1];
    const pattern = searchPattern(search);
    this.#rows = profile.rows.filter(({ id }) => !pattern || pattern.test(splitFunctionId(id).name)).sort(sorted.compare);
    fill(byId("function-head"), ...this.#columns.map((column) => {
      const count = column === NAME && make("span", "count", grouped(this.#rows.length));
      const sorter = button("plain", () => update({ sort: column.key }), column.title, count);
      sorter.dataset.key = column.key;
      const head = make("th", "", sorter);
      if (column === sorted) head.ariaSort = column === NAME ? "ascending" : "descending";
      return head;
    }));
    const { scrollTop } = this.#scroller;
    const count = Math.max(ROWS_AT_ONCE, scrollTop ? this.#elements.size : 0);
    this.#elements.clear();
    fill(byId("function-rows"));
    this.#extend(count);
    this.#scroller.scrollTop = scrollTop;
    byId("no-functions").hidden = this.#rows.length > 0;
  });

  /** @param {number} count */
  #extend(count) {
    for (const row of this.#rows.slice(this.#elements.size, this.#elements.size + count)) {
      const element = make("tr", row.id === this.#chosen ? "chosen" : "", ...this.#columns.map(({ cell }) => cell(row)));
      element.classList.toggle("pointed", row.id === this.#pointed);
      if (this.#isNoise(row)) {
        element.classList.add("noise");
        element.title = "Its change is within noise";
      }
      element.addEventListener("pointerenter", () => this.#onPoint(row.id));
      element.addEventListener("click", () => update({ function: currentState().function === row.id ? "" : row.id }));
      this.#elements.set(row.id, element);
      byId("function-rows").append(element);
    }
  }
}
