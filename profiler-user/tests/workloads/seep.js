// seep.js ROUNDS: in each round, small makes 1,000 bytes and large 3,000. It talks as Seep.java does.
// An array has 48 bytes beside its elements.
const { readSync, writeSync } = require("node:fs");

const [holder, nap] = [{ last: null }, new Int32Array(new SharedArrayBuffer(4))];

function small() {
  holder.last = new Array(119);
}

function large() {
  holder.last = new Array(369);
}

function main() {
  writeSync(1, "ready\n");
  readSync(0, Buffer.alloc(1));
  for (let round = Number(process.argv[2]); round > 0; round--) {
    // In a fixed order, the same ones would meet the ends of pages after each collection.
    for (let turn = 0; turn < 2; turn++) (Math.random() < 0.5 ? small : large)();
    if (round % 200 === 0) Atomics.wait(nap, 0, 0, 1);
  }
  writeSync(1, "done\n");
  readSync(0, Buffer.alloc(1));
}

main();
