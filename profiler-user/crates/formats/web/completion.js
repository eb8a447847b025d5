// A field for label matchers, which completes names and values.

import { fill, make } from "./dom.js";
import { quote, unfinishedMatcher } from "./matchers.js";
import { currentState } from "./state.js";

const MAX_OFFERS = 50;

export class MatcherField {
  #list = make("ul", "completions");
  /** @type {{text: string, result: string, isWhole: boolean}[]} */ #offers = [];
  #active = -1;
  /** Lasts while the field has focus. @type {Map<string, Promise<string[]>>} */ #known = new Map();
  #input;
  #source;
  #onCommit;

  /** @param {HTMLInputElement} input @param {import("./types.js").Source} source @param {(text: string) => void} onCommit */
  constructor(input, source, onCommit) {
    this.#input = input;
    this.#source = source;
    this.#onCommit = onCommit;
    Object.assign(this.#list, { id: `${input.id}-completions`, role: "listbox", hidden: true });
    input.after(this.#list);
    input.role = "combobox";
    input.setAttribute("aria-controls", this.#list.id);
    input.addEventListener("focus", () => this.#suggest());
    input.addEventListener("input", () => this.#suggest());
    input.addEventListener("keydown", (event) => this.#onKey(event));
    input.addEventListener("blur", () => {
      this.#known.clear();
      this.#show([]);
      // Going to another window, perhaps to copy a name, does not end the typing.
      if (document.activeElement !== input && input.value !== input.defaultValue) onCommit(input.value.trim());
    });
    this.#list.addEventListener("mousedown", (event) => event.preventDefault());
  }

  /** The values of a label, or with none the labels. @param {string} label */
  #candidates(label) {
    const { since, until, event } = currentState();
    const query = { since, until, event };
    const ask = async () => (label ? this.#source.values(label, query) : (await this.#source.catalog(query)).labels);
    // The graph's own request reports a failure.
    const candidates = this.#known.get(label) ?? ask().catch(() => []);
    this.#known.set(label, candidates);
    return candidates;
  }

  async #suggest() {
    const { value } = this.#input;
    const matcher = unfinishedMatcher(value);
    this.#show([]);
    if (!matcher) return;
    const { start, label, operator, typed } = matcher;
    const candidates = await this.#candidates(operator ? label : "");
    if (this.#input.value !== value || document.activeElement !== this.#input) return;
    const position = (/** @type {string} */ text) => text.toLowerCase().indexOf(typed.toLowerCase());
    const fitting = candidates.filter((text) => position(text) >= 0).sort((a, b) => position(a) - position(b));
    this.#show(fitting.slice(0, MAX_OFFERS).map((text) => ({
      text, result: start + (operator ? label + operator + quote(text) : `${text}="`), isWhole: Boolean(operator),
    })));
  }

  /** @param {{text: string, result: string, isWhole: boolean}[]} offers */
  #show(offers, active = -1) {
    [this.#offers, this.#active] = [offers, active];
    fill(this.#list, ...offers.map(({ text }, index) => {
      const item = Object.assign(make("li", "", text), { role: "option", ariaSelected: String(index === active) });
      item.addEventListener("click", () => this.#accept(index));
      return item;
    }));
    this.#list.hidden = offers.length === 0;
    this.#input.ariaExpanded = String(offers.length > 0);
    this.#list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {number} index */
  #accept(index) {
    const { result, isWhole } = this.#offers[index];
    this.#input.value = result;
    this.#suggest();
    if (isWhole) this.#onCommit(result);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const count = this.#offers.length;
    if (event.key === "ArrowDown" && count > 0) this.#show(this.#offers, (this.#active + 1) % count);
    else if (event.key === "ArrowUp" && count > 0) this.#show(this.#offers, (Math.max(this.#active, 0) + count - 1) % count);
    else if (event.key === "Tab" && count > 0 && this.#input.value && !event.shiftKey) this.#accept(Math.max(this.#active, 0));
    else if (event.key === "Enter" && this.#active >= 0) this.#accept(this.#active);
    else if (event.key === "Enter" || event.key === "Escape") {
      if (event.key === "Escape") this.#input.value = this.#input.defaultValue;
      this.#input.blur();
    } else return;
    event.preventDefault();
  }
}
