// Lets a synchronous render ask for what it needs: a slot loads when its key changes, and the page
// renders again when the answer is there.

import { messageOf } from "./format.js";

/** @template Value */
export class Slot {
  /** The last answer, which stays while the next one loads. @type {Value | null} */
  value = null;
  error = "";
  isPending = false;
  #key = "null";
  #abort = new AbortController();
  #onSettled;

  /** @param {() => void} onSettled */
  constructor(onSettled) {
    this.#onSettled = onSettled;
  }

  /**
   * Gives the answer for this key, if it is there. A key of null asks for nothing.
   * @param {unknown} key @param {(signal: AbortSignal) => Promise<Value>} load
   */
  need(key, load) {
    const text = JSON.stringify(key);
    if (text !== this.#key) {
      this.#abort.abort();
      const { signal } = (this.#abort = new AbortController());
      [this.#key, this.error, this.isPending] = [text, "", key !== null];
      /** @param {Value | null} value @param {string} error */
      const settle = (value, error) => {
        if (signal.aborted) return;
        [this.value, this.error, this.isPending] = [value, error, false];
        this.#onSettled();
      };
      if (key === null) this.value = null;
      else load(signal).then((value) => settle(value, ""), (error) => settle(null, messageOf(error)));
    }
    return this.isPending ? null : this.value;
  }
}

/**
 * Runs `compute` only when an argument differs from the last call's.
 * @template {unknown[]} Arguments @template Result
 * @param {(...values: Arguments) => Result} compute @returns {(...values: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{values: Arguments, result: Result} | null} */
  let last = null;
  return (...values) => {
    const kept = last;
    if (kept && values.every((value, index) => value === kept.values[index])) return kept.result;
    last = { values, result: compute(...values) };
    return last.result;
  };
}
