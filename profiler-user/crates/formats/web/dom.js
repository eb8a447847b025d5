// Builds elements. Text only ever enters as text nodes, so markup in a name stays text.

import { printable } from "./format.js";

/** @typedef {Node | string | false} Child */

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  const kept = children.filter((child) => child !== false);
  parent.replaceChildren(...kept.map((child) => (typeof child === "string" ? printable(child) : child)));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {Child[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, ...children);
  return element;
}

/** @param {string} className @param {() => void} onClick @param {Child[]} children */
export function button(className, onClick, ...children) {
  const element = make("button", className, ...children);
  element.type = "button";
  element.addEventListener("click", onClick);
  return element;
}

/** @param {string} colour */
export function swatch(colour) {
  const element = make("i", "swatch");
  element.style.background = colour;
  return element;
}

/**
 * @template {HTMLElement} Type
 * @param {string} id @param {new () => Type} type
 */
export function typed(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** @param {string} id */
export const byId = (id) => typed(id, HTMLElement);

/** @param {string} id @param {() => void} action */
export const onClick = (id, action) => byId(id).addEventListener("click", action);

/** @param {string} id @param {unknown} isPressed */
export const press = (id, isPressed) => byId(id).setAttribute("aria-pressed", String(Boolean(isPressed)));

/**
 * Leaves an unchanged list alone, as it may be open.
 * @param {HTMLSelectElement} select @param {string[][]} options Values and texts. @param {string} chosen
 * @param {string} otherwise Stands for an empty `chosen` that is not among them.
 */
export function offer(select, options, chosen, otherwise = "") {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen || otherwise]];
  if (all.length !== select.length || all.some(([value, text], index) => select.options[index].value !== value || select.options[index].textContent !== printable(text))) {
    select.replaceChildren(...all.map(([value, text]) => new Option(printable(text), value)));
  }
  select.value = chosen;
}

/**
 * Shows a value of the state, but keeps what is being typed until that value changes.
 * @param {HTMLInputElement} input @param {string} value
 */
export function reflect(input, value) {
  if (input.defaultValue !== value) input.value = input.defaultValue = value;
}
