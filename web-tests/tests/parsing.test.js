// What people type: matchers, times and searches; and the names that compilers make.

import assert from "node:assert/strict";
import { test } from "node:test";

import { compileMatchers, requiredValue, unfinishedMatcher, withLabel } from "../../profiler-user/crates/formats/web/matchers.js";
import { shortNames } from "../../profiler-user/crates/formats/web/names.js";
import { searchPattern } from "../../profiler-user/crates/formats/web/search.js";
import { ageText, parseAge, parseSpan, parseTime } from "../../profiler-user/crates/formats/web/time.js";
import { seededRandom } from "../support/stacks.js";

test("matchers accept what Prometheus's do", () => {
  const cases = [
    ['comm="api"', true], ["{ comm = api , pid != '7' }", true], ['comm=~"ap"', false], ["comm=~`a.*|b`", true],
    ['comm!~"a.*"', false], ['pod=""', true], ['constructor=""', true], ["{}", true], ['comm="api",pid="7"', false],
  ];
  for (const [text, expected] of cases) assert.equal(compileMatchers(text)({ comm: "api", pid: "8" }), expected, text);
  for (const text of ["comm", 'comm="api', 'comm="a" pid="7"', 'comm=~"("']) assert.throws(() => compileMatchers(text), Error, text);
});

test("any value survives being written into a matcher", () => {
  const [random, letters] = [seededRandom(1), [...'"\'`\\,{}=~ \nn.']];
  for (let round = 0; round < 500; round++) {
    const value = Array.from({ length: random(8) }, () => letters[random(letters.length)]).join("");
    const text = withLabel('pid=~"\\d+",comm="old"', "comm", value);
    assert.equal(requiredValue(text, "comm"), value);
    assert.ok(compileMatchers(text)({ pid: "12", comm: value }), text);
  }
});

test("completion knows whether a label or a value is being typed", () => {
  assert.deepEqual(unfinishedMatcher('pid="1,2", co'), { start: 'pid="1,2", ', label: "co", operator: "", typed: "co" });
  assert.deepEqual(unfinishedMatcher('comm!="a,b'), { start: "", label: "comm", operator: "!=", typed: "a,b" });
  assert.equal(unfinishedMatcher('comm="done"'), null);
});

test("times are read as the API reads them", () => {
  const now = 1_800_000_000_000;
  const cases = [
    ["now", now], ["now-2h", now - 72e5], ["1h30m", now - 54e5], ["500ms", now - 500], ["1798168320", 1_798_168_320_000],
    ["1798168320123", 1_798_168_320_123], ["2026-12-25T03:12:00Z", 1_798_168_320_000], ["soon", NaN],
  ];
  for (const [text, expected] of cases) assert.equal(parseTime(text, now), expected, text);
  assert.deepEqual(parseSpan("", "1h", now), { since: now - 45e5, until: now - 36e5 });
  assert.equal(parseSpan("1h", "2h", now), null);
  assert.equal(parseAge(ageText(90_061_000)), 90_061_000);
});

test("a date or a time of day is local, and one that does not exist is refused", () => {
  process.env.TZ = "America/Los_Angeles";
  const [now, at] = [Date.parse("2026-12-29T13:27:00-08:00"), (time) => Date.parse(`2026-12-${time}:00-08:00`)];
  const times = [["2026-12-29", "29T00:00"], ["2026-12-29 9:05", "29T09:05"], ["13:25", "29T13:25"], ["13:30", "28T13:30"]];
  for (const [text, expected] of times) assert.equal(parseTime(text, now), at(expected), text);
  for (const text of ["2026-02-31", "2026-02-31T10:00:00Z", "2026-03-08 02:30", "24:10", "12/11/2026", "room 1", "15"]) {
    assert.equal(parseTime(text, now), NaN, text);
  }
  const spans = [["13:25", "13:30", "29T13:25", "29T13:30"], ["23:50", "0:10", "28T23:50", "29T00:10"], ["9:00", "2026-12-20 10:00", "20T09:00", "20T10:00"]];
  for (const [from, to, since, until] of spans) assert.deepEqual(parseSpan(from, to, now), { since: at(since), until: at(until) });
  assert.equal(parseSpan("13:20", "13:10", now), null);
});

test("a search matches as text and as a pattern", () => {
  const cases = [["^PARSE|scan$", "parse_line"], ["run (job.py)", "run (job.py)"], ["operator[", "operator[]"]];
  for (const [text, name] of cases) assert.match(name, searchPattern(text));
  assert.doesNotMatch("main", searchPattern("parse|"));
});

test("a long name is shortened to its end", () => {
  const cases = [
    ["void node::(anonymous namespace)::Stream<a::B>::Write<false>(v8::Info const&) const", ["Stream::Write", "Write"]],
    ["bool ns::Key::operator<(ns::Key const&)", ["Key::operator<", "operator<"]],
    ["core::iter::map<fn() -> u8>::{{closure}}", ["map::{{closure}}"]],
    ["<a::B as c::D>::next", ["next"]],
    ["java.util.HashMap$Node.<init>", ["HashMap$Node.<init>", "<init>"]],
    ["run (job.py)", []],
    ["libz.so.1.2.13+0x5d80", []],
  ];
  for (const [name, expected] of cases) assert.deepEqual(shortNames(name), expected);
});
