// Keeps the keyboard's place while the page is drawn again.

/** @param {Element} element */
const keyOf = (element) => element.getAttribute("data-key") ?? element.textContent;

/** If `render` replaces the button that has the focus, its successor gets it. @param {() => void} render */
export function keepingFocus(render) {
  const focused = document.activeElement;
  const region = focused?.parentElement?.closest("[id]");
  render();
  if (!focused || focused.isConnected || !region || document.activeElement !== document.body) return;
  [...region.querySelectorAll("button")].find((button) => keyOf(button) === keyOf(focused))?.focus({ preventScroll: true });
}
