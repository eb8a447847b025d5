// Which of the files in `view` is shown, and which is the baseline.

import { quote, requiredValue, withLabel } from "./matchers.js";
import { escapeRegex } from "./search.js";
import { hasBaseline } from "./state.js";

/** @import {State} from "./state.js" */
/** @import {About} from "./types.js" */

/** Accepts every sample, where an empty filter leaves the choice to the page. */
export const EVERYTHING = "{}";
const CPU = "cpu-clock";
/** The event of folded text, which does not say what it counts. */
export const BARE = "samples";

/** As the server chooses. @param {string[]} events */
export const mainEvent = (events) => (events.includes(CPU) ? CPU : (events[0] ?? ""));

/** Of the file that a filter names, or else of all. @param {About} about @param {string} match */
export function eventsOfFiles({ files, file_events }, match) {
  return file_events[files.indexOf(requiredValue(match, "file") ?? "")] ?? [...new Set(file_events.flat())];
}

/** @param {About} about @param {boolean} offersAll */
export function fileOptions({ files }, offersAll) {
  return [...(offersAll ? [["", `All ${files.length} files`]] : []), ...files.map((name) => [name, name])];
}

/**
 * What must change for a state to suit the files: those that may differ in kind are shown one at a
 * time, and an event goes when a file that lacks it is chosen.
 * @param {State} state @param {About} about @returns {Partial<State> | null}
 */
export function correction(state, about) {
  const kinds = about.file_events.map(mainEvent);
  if (!state.match && !hasBaseline(state) && kinds.some((kind, index) => index > 0 && (kind === BARE || kind !== kinds[0]))) {
    const wanted = state.event || CPU;
    const file = about.files.findLast((_, index) => about.file_events[index].includes(wanted)) ?? about.files.at(-1);
    return { match: withLabel("", "file", file) };
  }
  const isLeftOver = eventsOfFiles(about, "").includes(state.event) && !eventsOfFiles(about, state.match).includes(state.event);
  return isLeftOver ? { event: "" } : null;
}

/** The last file, or the chosen one, against another. @param {State} state @param {About} about @returns {Partial<State>} */
export function comparedFiles(state, { files }) {
  if (files.length < 2) return { baseline_match: state.match || EVERYTHING };
  const after = requiredValue(state.match, "file") ?? files[files.length - 1];
  const before = files.find((file) => file !== after);
  return { match: withLabel(state.match, "file", after), baseline_match: withLabel(state.match, "file", before) };
}

/** Shows a new file. A baseline keeps to the files that it had. @param {State} state @param {About} about @param {string} name */
export function withNewFile(state, { files }, name) {
  if (!hasBaseline(state)) return { match: withLabel("", "file", name), zoom: [] };
  const [baseline, earlier] = [state.baseline_match, files.filter((file) => file !== name)];
  const kept = earlier.length > 1 ? `file=~${quote(earlier.map(escapeRegex).join("|"))}` : withLabel("", "file", earlier[0] ?? name);
  const pinned = [withLabel(baseline, "file", undefined), kept].filter(Boolean).join(",");
  return { match: withLabel(state.match, "file", name), baseline_match: requiredValue(baseline, "file") ? baseline : pinned, zoom: [] };
}
