// Follows inferno's script in an .svg, after search.js. It gives the graph the page's search, keeps
// its controls in sight, and opens it as the page was.

/* global opening, searchPattern, zoom, orig_save, searchcolor, get_params, parse_params, search:writable, searching:writable */
/* exported search, searching */

const BAR_PADDING_PX = 8;

/** @param {string} id */
const partOf = (id) => /** @type {SVGGraphicsElement} */ (document.querySelector(`#${id}`));

/** Every box that is drawn, with its place in the graph's own units. The root has no name. */
function drawnBoxes() {
  const boxes = [...partOf("frames").children].map((group) => {
    const rectangle = /** @type {SVGRectElement} */ (group.querySelector("rect"));
    const [start, weight, y] = ["fg:x", "fg:w", "y"].map((name) => Number(rectangle.getAttribute(name)));
    const title = group.querySelector("title")?.textContent ?? "";
    return { group, rectangle, start, end: start + weight, y, name: title.slice(0, title.lastIndexOf(" (")) };
  });
  const [root, ...others] = boxes.sort((a, b) => b.y - a.y);
  return { root, boxes: others };
}

/** Unlike inferno's, this looks at names alone, and its share is of the whole graph. @param {string} text */
search = (text) => {
  const pattern = searchPattern(text);
  if (!pattern) return;
  const { root, boxes } = drawnBoxes();
  let [weight, countedUntil] = [0, 0];
  for (const { rectangle, start, end } of boxes.filter(({ name }) => pattern.test(name)).sort((a, b) => a.start - b.start)) {
    orig_save(rectangle, "fill");
    rectangle.setAttribute("fill", searchcolor);
    weight += Math.max(0, end - Math.max(start, countedUntil));
    countedUntil = Math.max(countedUntil, end);
  }
  searching = 1;
  history.replaceState(null, "", parse_params({ ...get_params(), s: text }));
  partOf("search").classList.add("show");
  partOf("search").textContent = "Reset Search";
  partOf("matched").classList.remove("hide");
  partOf("matched").textContent = `Matched: ${opening.omitsBoxes ? "≥ " : ""}${((100 * weight) / root.end).toFixed(1)}%`;
};

/** Puts texts on a strip of background, and gives what moves the strip. @param {string[]} ids @param {number} top @param {number} height */
function bar(ids, top, height) {
  const { documentElement: graph } = document;
  const [group, strip] = ["g", "rect"].map((tag) => document.createElementNS(graph.namespaceURI, tag));
  for (const [name, value] of Object.entries({ y: top, height, width: "100%", fill: opening.background })) strip.setAttribute(name, String(value));
  group.append(strip, ...ids.map(partOf));
  graph.append(group);
  return (/** @type {number} */ shift) => group.setAttribute("transform", `translate(0 ${shift})`);
}

/** @param {number} height Of the whole picture. */
function keepControlsInSight(height) {
  const { root } = drawnBoxes();
  const base = root.y + root.rectangle.height.baseVal.value + 1;
  const moveHead = bar(["title", "subtitle", "unzoom", "search"], 0, Number(partOf("subtitle").getAttribute("y")) + BAR_PADDING_PX);
  const moveFoot = bar(["details", "matched", "notes"], base, height - base);
  const place = () => {
    moveHead(scrollY);
    moveFoot(Math.min(0, scrollY + innerHeight - height));
  };
  for (const event of ["scroll", "resize"]) addEventListener(event, place);
  partOf("search").style.opacity = "1";
  place();
  return height - base;
}

/** The last box on a path of names that is drawn. @param {string[]} path */
function follow(path) {
  const { root, boxes } = drawnBoxes();
  let box = root;
  for (const step of path) {
    const { start, end, y } = box;
    const above = boxes.filter((other) => other.y < y && other.start >= start && other.end <= end);
    const next = above.find((other) => other.y === above[0].y && other.name === step);
    if (!next) break;
    box = next;
  }
  return box;
}

// inferno resets the graph in a timer of its own, which comes first.
addEventListener("load", () => setTimeout(() => {
  const footPx = keepControlsInSight(Number(document.documentElement.getAttribute("height")));
  const isAsOpened = !location.search.match(/[?&][sxy]=/);
  const { group, y, rectangle } = follow(isAsOpened ? opening.zoom : []);
  if (isAsOpened && opening.zoom.length > 0) zoom(group);
  if (isAsOpened) search(opening.search);
  // The top of a tall graph is a few thin spikes, and would open as a nearly blank page.
  scrollTo(0, y + rectangle.height.baseVal.value + 1 + footPx - innerHeight);
}));
