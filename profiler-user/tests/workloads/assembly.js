// Spins in WebAssembly, under JavaScript and above it: run, outer, middle, back, and a function with no name.
"use strict";

const list = (items) => [items.length, ...items.flat()];
const sized = (bytes) => [bytes.length, ...bytes];
const text = (name) => sized([...Buffer.from(name)]);
const section = (id, bytes) => [id, ...sized(bytes)];

const [I32, LOOP, END, BRANCH_IF, CALL, GET, TEE, CONSTANT, ADD, SUBTRACT] = [
  0x7f, 0x03, 0x0b, 0x0d, 0x10, 0x20, 0x22, 0x41, 0x6a, 0x6b,
];
const calling = (callee) => sized([0, GET, 0, CALL, callee, CONSTANT, 1, ADD, END]);
const counting = sized([0, LOOP, 0x40, GET, 0, CONSTANT, 1, SUBTRACT, TEE, 0, BRANCH_IF, 0, END, GET, 0, END]);

// Function 0 is imported, and the last has no name.
const bytes = [
  ...[0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
  ...section(1, list([[0x60, 1, I32, 1, I32]])),
  ...section(2, list([[...text("host"), ...text("back"), 0, 0]])),
  ...section(3, list([0, 0, 0])),
  ...section(7, list([[...text("a"), 0, 1], [...text("b"), 0, 3]])),
  ...section(10, list([calling(2), calling(0), counting])),
  ...section(0, [
    ...text("name"),
    ...section(0, text("shop")),
    ...section(1, list([[1, ...text("outer")], [2, ...text("middle")]])),
  ]),
];
const { a, b } = new WebAssembly.Instance(new WebAssembly.Module(Uint8Array.from(bytes)), { host: { back } }).exports;

function back(turns) {
  return b(turns) + 1;
}

function run() {
  for (;;) a(1_000_000);
}

console.log("ready");
run();
