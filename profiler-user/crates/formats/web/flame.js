// The flame graph: what the pointer and the keys do to it.

import { follow, layOut, pathTo } from "./boxes.js";
import { repaintOnChange } from "./canvas.js";
import { renderCrumbs } from "./crumbs.js";
import { byId, typed } from "./dom.js";
import { describeBox } from "./figures.js";
import { ROW_PX, paintFlame } from "./flame_paint.js";
import { searchPattern } from "./search.js";
import { memo } from "./slot.js";
import { update } from "./state.js";
import { PRUNED } from "./symbols.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import {Box, Placed} from "./boxes.js" */
/** @import {Profile} from "./profile.js" */
/** @import {State} from "./state.js" */

export class Flame {
  #scroller = byId("flame");
  #canvas = typed("flame-canvas", HTMLCanvasElement);
  #outline = byId("flame-cursor");
  /** @type {{profile: Profile, top: Box, state: State} | null} */ #shown = null;
  /** @type {Placed[][]} */ #rows = [];
  /** @type {Placed | null} */ #cursor = null;
  /** Absent if the keys placed the cursor. @type {{clientX: number, clientY: number} | undefined} */ #pointer;
  #pointedFunction = "";
  #onPoint;
  #matches = memo((/** @type {Profile} */ profile, /** @type {string} */ search) => {
    const pattern = searchPattern(search);
    return pattern && profile.search(pattern).matches;
  });
  #layOut = memo((/** @type {Box} */ top, /** @type {number} */ width) => {
    this.#rows = layOut(top, width);
    byId("flame-extent").style.height = `${this.#rows.length * ROW_PX}px`;
    this.#pointAgain();
  });
  #rewind = memo((/** @type {string} */ _view) => {
    this.#scroller.scrollTo(0, 0);
    this.#point(null);
  });
  /** The keys' cursor, as a path that outlasts its box. @type {string[]} */ #cursorPath = [];
  #crumbs = memo((/** @type {string} */ path, /** @type {string} */ id) => renderCrumbs(JSON.parse(path), id));

  /** @param {(id: string) => void} onPoint Told the function under the cursor. */
  constructor(onPoint) {
    this.#onPoint = onPoint;
    const canvas = this.#canvas;
    repaintOnChange(this.#scroller, () => this.#paint());
    this.#scroller.addEventListener("scroll", () => this.#paint());
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.#scroller.addEventListener("blur", () => this.#point(null));
    canvas.addEventListener("pointermove", (event) => this.#point(this.#at(event), event));
    canvas.addEventListener("pointerleave", () => this.#point(null));
    canvas.addEventListener("click", (event) => this.#zoomInto(this.#at(event)));
    canvas.addEventListener("contextmenu", (event) => this.#choose(this.#at(event)) && event.preventDefault());
  }

  /** @param {Profile} profile @param {State} state */
  render(profile, state) {
    const top = follow(profile.root(Boolean(state.inverted), Boolean(state.collapse)), profile.symbols, state.zoom);
    this.#shown = { profile, top, state };
    this.#rewind(JSON.stringify([state.inverted, state.zoom]));
    this.#crumbs(JSON.stringify(this.zoom), profile.symbols.functionId(top.symbol));
    this.#paint();
    this.#reveal(state.function, state.search);
  }

  /** The path to the top box. */
  get zoom() {
    return this.#shown ? pathTo(this.#shown.top, this.#shown.profile.symbols) : [];
  }

  /** Scrolls to the widest box of a function that was just chosen, or else of a new search. */
  #reveal = memo((/** @type {string} */ id, /** @type {string} */ search) => {
    if (!this.#shown || !(id || search)) return;
    const { profile } = this.#shown;
    const matches = this.#matches(profile, search);
    const [widest] = this.#widestFirst((symbol) => (id ? profile.symbols.functionId(symbol) === id : matches?.[symbol]));
    const { scrollTop, clientHeight } = this.#scroller;
    const top = widest ? widest.depth * ROW_PX : scrollTop;
    if (top < scrollTop || top + ROW_PX > scrollTop + clientHeight) this.#scroller.scrollTo(0, top - clientHeight / 2);
  });

  /** @param {(symbol: number) => unknown} isWanted */
  #widestFirst(isWanted) {
    return this.#rows.flat().filter(({ box }) => isWanted(box.symbol)).sort((a, b) => b.width - a.width);
  }

  /** Outlines a function that is pointed at elsewhere. @param {string} id */
  mark(id) {
    if (id === this.#pointedFunction) return;
    this.#pointedFunction = id;
    this.#paint();
  }

  #paint() {
    if (!this.#shown || this.#scroller.clientWidth === 0) return;
    const { profile, top, state } = this.#shown;
    this.#canvas.style.height = `${this.#scroller.clientHeight}px`;
    this.#layOut(top, this.#canvas.clientWidth);
    paintFlame(this.#canvas, {
      profile,
      rows: this.#rows,
      scroll: this.#scroller.scrollTop,
      matches: this.#matches(profile, state.search),
      marked: this.#pointedFunction || state.function,
    });
  }

  /** Keeps the cursor and its tooltip when new samples move the boxes. */
  #pointAgain() {
    if (!this.#cursor || !this.#shown) return;
    const { profile, state } = this.#shown;
    const box = follow(profile.root(Boolean(state.inverted), Boolean(state.collapse)), profile.symbols, this.#cursorPath);
    this.#point(this.#pointer ? this.#at(this.#pointer) : (this.#rows.flat().find((placed) => placed.box === box) ?? null), this.#pointer);
  }

  /** @param {{clientX: number, clientY: number}} pointer */
  #at({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    const row = this.#rows[Math.floor((clientY - top + this.#scroller.scrollTop) / ROW_PX)];
    return row?.find(({ x, width }) => clientX - left >= x && clientX - left < x + width) ?? null;
  }

  /** @param {Placed | null} placed @param {{clientX: number, clientY: number}} [pointer] */
  #point(placed, pointer) {
    const wasPointing = Boolean(this.#cursor);
    [this.#cursor, this.#pointer] = [placed, pointer];
    this.#outline.hidden = !placed;
    this.#canvas.classList.toggle("pointing", Boolean(placed));
    if (!placed || !this.#shown) {
      if (wasPointing) hideTooltip();
      this.#onPoint("");
      return;
    }
    const { profile } = this.#shown;
    this.#outline.style.translate = `${placed.x}px ${placed.depth * ROW_PX}px`;
    this.#outline.style.width = `${Math.max(2, placed.width - 1)}px`;
    if (!pointer) {
      this.#cursorPath = pathTo(placed.box, profile.symbols);
      this.#outline.scrollIntoView({ block: "nearest" });
    }
    const { left, bottom } = this.#outline.getBoundingClientRect();
    showTooltip(pointer?.clientX ?? left, pointer?.clientY ?? bottom, describeBox(profile, placed.box));
    this.#onPoint(profile.symbols.functionId(placed.box.symbol));
  }

  /** The top box leads out by one step, and `[pruned]` into its parent. @param {Placed | null} placed */
  #zoomInto(placed) {
    if (!placed || !this.#shown) return;
    const { symbols } = this.#shown.profile;
    const isPruned = symbols.names[placed.box.symbol] === PRUNED;
    const box = placed.depth === 0 || isPruned ? placed.box.parent : placed.box;
    if (box) update({ zoom: pathTo(box, symbols) });
  }

  /** @param {Placed | null} placed */
  #choose(placed) {
    const id = placed && this.#shown?.profile.symbols.functionId(placed.box.symbol);
    if (id) update({ function: id });
    return Boolean(id);
  }

  /** @param {string} key @param {Placed} from */
  #neighbour(key, from) {
    const { box, depth } = from;
    if (key === "ArrowUp") return this.#rows[depth - 1]?.find((above) => above.box === box.parent);
    if (key === "ArrowDown") return this.#rows[depth + 1]?.find((below) => below.box.parent === box);
    return this.#rows[depth][this.#rows[depth].indexOf(from) + (key === "ArrowLeft" ? -1 : 1)];
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const from = this.#cursor ?? this.#rows[0]?.[0];
    if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key.startsWith("Arrow")) this.#point(this.#neighbour(event.key, from) ?? from);
    else if (event.key === "Enter") this.#zoomInto(this.#cursor);
    else if (event.key === " ") this.#choose(from);
    else return;
    event.preventDefault();
  }

  /** Moves the cursor to the next match of the search, widest first. */
  nextMatch() {
    const matches = this.#shown && this.#matches(this.#shown.profile, this.#shown.state.search);
    const found = this.#widestFirst((symbol) => matches?.[symbol]);
    this.#scroller.focus();
    this.#point(found[(found.findIndex((placed) => placed === this.#cursor) + 1) % found.length] ?? null);
  }
}
