// Burns in run, outer, middle and inner, in whatever tier V8's flags allow. The argument says what
// `inner` does. Each call is on the line that the tests look for by its comment.
'use strict';

const { Worker, isMainThread, workerData } = require('node:worker_threads');
const fs = require('node:fs');
const zlib = require('node:zlib');

const mode = isMainThread ? process.argv[2] : workerData;
const noise = Buffer.from(Array.from({ length: 1 << 18 }, () => 64 * Math.random()));
const kept = [];

const bodies = {
  arithmetic: function inner(seed) {
    for (let turn = 0; turn < 5000; turn++) seed = (seed * 31 + turn) & 0xfffff; // in inner
    return seed;
  },
  // So short that its first and last instructions, which have no frame, take a large share.
  brief: function inner(seed) { return (seed * 31 + 7) & 0xfffff; }, // in inner
  garbage: function inner(seed) {
    for (let turn = 0; turn < 200; turn++) kept[(seed++ * 7919) % 20000] = [seed, {}]; // in inner
    return seed & 0xfffff;
  },
  // Short enough for Maglev to inline.
  litter: function inner(seed) {
    kept[seed % 20000] = [seed, {}];
    return (seed + 7919) & 0xfffff;
  },
  library: function inner(seed) {
    return (seed + zlib.deflateSync(noise).length) & 0xfffff; // in inner
  },
};
const inner = bodies[mode === 'worker' ? 'arithmetic' : mode];
const repeats = mode === 'brief' || mode === 'litter' ? 20000 : 1;

function middle(seed) {
  for (let turn = 0; turn < repeats; turn++) seed = inner(seed); // in middle
  return seed;
}

function outer(seed) {
  return middle(seed) + 1; // in outer
}

function run(rounds) {
  let seed = 1;
  for (let round = 0; round < rounds; round++) seed = outer(seed); // in run
  return seed;
}

if (mode === 'worker' && isMainThread) {
  new Worker(__filename, { workerData: mode });
} else {
  const start = process.cpuUsage();
  while (process.cpuUsage(start).user < 200_000) run(2);
  fs.writeSync(1, 'ready\n');
  run(1e9);
}
