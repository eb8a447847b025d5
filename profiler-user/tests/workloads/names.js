// Burns in a chain of functions whose names and scripts are each of V8's kinds of string.
'use strict';

const vm = require('node:vm');

// A script's name is kept as it is given, where a function's is copied into one piece.
const long = (text) => `/a/folder/with/a/long/name/${text}`;
const scripts = [
  ['plain', 'plain.js'],
  ['größe', long('joined-') + process.argv.length + '.js'],
  ['計算', `cut off${long('切片.js')}cut off`.split('cut off')[1]],
  ['𝒻', 'lone-\ud800.js'],
];

let callee = function burn() {
  require('node:fs').writeSync(1, 'ready\n');
  for (let seed = 1; ; ) seed = (seed * 31 + 7) & 0xfffff;
};
for (const [name, filename] of scripts) {
  const source = `(callee) => function ${name}() {\r\n\u2028 callee(); }`;
  callee = vm.runInThisContext(source, { filename, lineOffset: 10 })(callee);
}
const holder = {};
holder.inferred = function () {
  [0].forEach(() => callee());
};
// Node keeps the source of its own modules outside the heap.
new (require('node:events'))().on('go', holder.inferred).emit('go');
