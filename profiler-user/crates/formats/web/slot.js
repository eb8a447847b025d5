// Lets a synchronous render ask for what it needs: a slot loads when its subject changes, and the page
// renders again when the answer is there.

import { messageOf } from "./format.js";

/** @template Value */
export class Slot {
  /** The last answer, which stays while the next one loads. @type {Value | null} */
  value = null;
  error = "";
  /** When the request that is under way was made; 0 if none is. */
  askedAt = 0;
  #subject = "null";
  #subjectOfValue = "null";
  /** @type {string | null} */ #version = null;
  #abort = new AbortController();
  #onSettled;

  /** @param {() => void} onSettled */
  constructor(onSettled) {
    this.#onSettled = onSettled;
  }

  get isPending() {
    return this.askedAt > 0;
  }

  /** Whether `value` answers what was last asked for, if perhaps in an older version. */
  get isCurrent() {
    return this.#subjectOfValue === this.#subject;
  }

  /** Has the next `need` ask again, if the last request failed. */
  retry() {
    if (this.error && !this.isPending) this.#version = null;
  }

  /**
   * Gives the answer about `subject`, if there is one; null asks for nothing. A new `version` asks
   * again, and the old answer stands until that succeeds.
   * @param {unknown} subject @param {unknown} version @param {(signal: AbortSignal) => Promise<Value>} load
   */
  need(subject, version, load) {
    const [subjectText, versionText] = [subject, version].map((part) => JSON.stringify(part));
    if (subjectText !== this.#subject || versionText !== this.#version) {
      this.#abort.abort();
      const { signal } = (this.#abort = new AbortController());
      if (subjectText !== this.#subject) this.error = "";
      [this.#subject, this.#version, this.askedAt] = [subjectText, versionText, subject === null ? 0 : Date.now()];
      /** @param {Value | null} value @param {string} error */
      const settle = (value, error) => {
        if (signal.aborted) return;
        if (!error || !this.isCurrent) this.value = value;
        [this.#subjectOfValue, this.error, this.askedAt] = [subjectText, error, 0];
        this.#onSettled();
      };
      if (subject === null) [this.value, this.#subjectOfValue] = [null, subjectText];
      else load(signal).then((value) => settle(value, ""), (error) => settle(null, messageOf(error)));
    }
    return this.isCurrent ? this.value : null;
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
