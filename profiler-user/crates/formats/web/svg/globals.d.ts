// What controls.js finds in an .svg.

/** From format/svg.rs. */
declare const opening: { zoom: string[]; search: string; omitsBoxes: boolean; background: string };
declare const searchPattern: typeof import("../search.js").searchPattern;

// From inferno.
declare let search: (text: string) => void;
declare let searching: number;
declare const searchcolor: string;
declare function zoom(group: Element): void;
declare function orig_save(element: Element, attribute: string): void;
declare function get_params(): Record<string, string>;
declare function parse_params(parameters: Record<string, string>): string;
