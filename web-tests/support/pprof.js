// Writes small pprof files, as other profilers do.

function varint(value) {
  return value < 128 ? [value] : [(value % 128) | 128, ...varint(Math.floor(value / 128))];
}

const number = (field, value) => [field << 3, ...varint(value)];
const nested = (field, ...parts) => [(field << 3) | 2, ...varint(parts.flat().length), ...parts.flat()];

/** `types` are names and units. Each sample has one frame, with a `name` and a `file`, and `values`. */
export function pprofOf(types, samples) {
  const strings = [""];
  const text = (field, value) => number(field, strings.push(value) - 1);
  const records = [
    ...types.map(([name, unit]) => nested(1, text(1, name), text(2, unit))),
    ...samples.flatMap(({ name, file = "", values }, index) => [
      nested(2, number(1, index + 1), ...values.map((value) => number(2, value))),
      nested(4, number(1, index + 1), nested(4, number(1, index + 1), number(2, 1))),
      nested(5, number(1, index + 1), text(2, name), text(4, file)),
    ]),
  ];
  return Buffer.from([...records, ...strings.map((string) => nested(6, [...Buffer.from(string)]))].flat());
}
