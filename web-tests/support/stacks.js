// Seeded profiles.

/** Gives whole numbers below a limit. */
export function seededRandom(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  return (limit) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.floor(((state >>> 0) / 2 ** 32) * limit);
  };
}

const WORDS = ["parse", "plan", "scan", "merge", "encode", "flush", "lookup", "render", "verify", "route"];
const FUNCTIONS = 20_000;
const CALLEES = 8;

/**
 * Yields `count` distinct folded lines. They are walks of 8 to 31 calls through a call graph in which
 * a function's first callees are the likeliest, so a few paths are wide and most are narrow.
 */
export function* distinctStacks(count, seed = 1) {
  const random = seededRandom(seed);
  // Short names keep a million stacks under the 256 MiB that `view` reads.
  const names = Array.from({ length: FUNCTIONS }, (_, index) => `${WORDS[random(WORDS.length)]}_${index.toString(36)}`);
  const callees = names.map(() => Array.from({ length: CALLEES }, () => random(FUNCTIONS)));
  const seen = new Set();
  while (seen.size < count) {
    const walk = [0];
    for (let left = 8 + random(24); left > 0; left--) {
      let choice = 0;
      while (choice < CALLEES - 1 && random(4) === 0) choice++;
      walk.push(callees[walk.at(-1)][choice]);
    }
    const key = String.fromCharCode(...walk);
    if (seen.has(key)) continue;
    seen.add(key);
    yield `server;${walk.map((index) => names[index]).join(";")} ${1 + random(10)}\n`;
  }
}
