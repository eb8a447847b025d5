//! One function: how to find it, who calls it, what it calls, and its lines.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::Profile;
use super::frame::{Frame, FrameKind};
use super::functions::FunctionTotals;
use super::sample::{EventId, FrameId, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Callers,
    Callees,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineTotals {
    pub own: u64,
    /// With all that the line calls.
    pub total: u64,
}

/// The sampled lines of one build of a function, in one file.
#[derive(Debug, PartialEq, Eq)]
pub struct Listing<'a> {
    pub file: &'a str,
    /// The path and the build ID of the executable file, for native code.
    pub module: [&'a str; 2],
    pub start_line: u32,
    pub lines: BTreeMap<u32, LineTotals>,
}

impl Profile {
    /// The functions of that name; else those that have it as a word; else as any part. The
    /// heaviest is first.
    pub fn find_functions(&self, event: EventId, part: &str) -> Vec<FunctionTotals<'_>> {
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        let likeness = |function: &FunctionTotals| {
            let name = function.label();
            // In `run (app.py)`, the file's name is no word of the function's.
            let own = name.split(" (").next().unwrap_or_default();
            let is_word = |(at, _)| {
                !own[..at].ends_with(is_letter) && !own[at + part.len()..].starts_with(is_letter)
            };
            let tests = [
                name == part || own == part,
                own.match_indices(part).any(is_word),
                name.contains(part),
            ];
            tests.iter().position(|&holds| holds && function.kind != FrameKind::Marker)
        };
        let mut functions = self.functions(event);
        let best = functions.iter().filter_map(likeness).min();
        functions.retain(|function| best.is_some() && likeness(function) == best);
        functions.sort_by_key(|function| Reverse(function.total.weight));
        functions
    }

    /// For each frame, whether it is of the function with that label.
    fn frames_of(&self, label: &str) -> Vec<bool> {
        let is_it = |frame: &Frame| {
            let name = self.string(frame.name);
            label.starts_with(name) && frame.kind.label(name) == label
        };
        self.frames().map(is_it).collect()
    }

    /// The values of the label `name` in the samples whose stacks hold the function.
    pub fn values_with(&self, event: EventId, function: &str, name: &str) -> BTreeSet<&str> {
        let is_it = self.frames_of(function);
        let holding = self
            .samples_of(event)
            .filter(|(key, _)| self.stack(key.stack).iter().any(|frame| is_it[frame.index()]));
        holding.filter_map(|(key, _)| self.label(key.labels, name)).collect()
    }

    /// By their labels, heaviest first. A call counts once in a stack.
    pub fn calls(&self, event: EventId, label: &str, direction: Direction) -> Vec<(String, Value)> {
        let (is_it, mut sums) = (self.frames_of(label), HashMap::<_, Value>::default());
        let (own, other) = if direction == Direction::Callers { (1, 0) } else { (0, 1) };
        let function =
            |frame: FrameId| (self.frame(frame).name, self.frame(frame).kind == FrameKind::Kernel);
        for (stack, value) in self.stacks_of(event) {
            let calls = stack.windows(2).filter(|call| is_it[call[own].index()]);
            for neighbour in calls.map(|call| function(call[other])).collect::<HashSet<_>>() {
                *sums.entry(neighbour).or_default() += value;
            }
        }
        let labelled = |((name, is_kernel), value)| {
            let kind = if is_kernel { FrameKind::Kernel } else { FrameKind::Native };
            (kind.label(self.string(name)), value)
        };
        let mut calls: Vec<(String, Value)> = sums.into_iter().map(labelled).collect();
        calls.sort_by(|a, b| b.1.weight.cmp(&a.1.weight).then_with(|| a.0.cmp(&b.0)));
        calls
    }

    /// Heaviest first. Frames that have no line are at line 0.
    pub fn listings(&self, event: EventId, label: &str) -> Vec<Listing<'_>> {
        let (is_it, mut all) =
            (self.frames_of(label), BTreeMap::<_, BTreeMap<u32, LineTotals>>::new());
        let place = |frame: FrameId| {
            let Frame { file, module, start_line, line, .. } = *self.frame(frame);
            ((file, module, start_line), line)
        };
        for (stack, Value { weight, .. }) in self.stacks_of(event) {
            let own = stack.iter().filter(|frame| is_it[frame.index()]);
            let leaf = stack.last().filter(|frame| is_it[frame.index()]).map(|&frame| place(frame));
            for (listing, line) in own.map(|&frame| place(frame)).collect::<HashSet<_>>() {
                let totals = all.entry(listing).or_default().entry(line).or_default();
                totals.total = totals.total.saturating_add(weight);
                if leaf == Some((listing, line)) {
                    totals.own = totals.own.saturating_add(weight);
                }
            }
        }
        let listing = |((file, module, start_line), lines)| {
            let module = self.module(module);
            let module = [module.path, module.build_id].map(|id| self.string(id));
            Listing { file: self.string(file), module, start_line, lines }
        };
        let mut listings: Vec<_> = all.into_iter().map(listing).collect();
        listings.sort_by_cached_key(|it| {
            Reverse(it.lines.values().map(|line| u128::from(line.total)).sum::<u128>())
        });
        listings
    }

    /// Makes each line a function of its own, as `run (app.py:12)`.
    pub fn split_by_lines(&mut self) {
        let change = |frame: &Frame| {
            let (name, file) = (self.string(frame.name), self.string(frame.file));
            let base = file.rsplit('/').next().filter(|_| frame.line != 0)?;
            let start = match name
                .strip_suffix(')')
                .filter(|name| !base.is_empty() && name.ends_with(base))
            {
                Some(scripted) => scripted.to_owned(),
                None => format!("{name} ({base}"),
            };
            Some([format!("{start}:{})", frame.line), file.to_owned()])
        };
        self.rename_frames(self.frames().map(change).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arbitrary::spelt;

    const STACKS: [&str; 4] = [
        "main@10 sort@21 sort@21 sort@23",
        "main@11 sort@21 compare@30",
        "main@11 sort@21 k:fault",
        "main@12 resort@40 a.sort@50",
    ];
    const ONE: u64 = 10_000_000;

    #[test]
    fn recursion_counts_once_in_a_line_and_in_a_call() {
        let (profile, event) = (spelt(&STACKS), EventId(0));
        let lines = [
            (21, LineTotals { own: 0, total: 3 * ONE }),
            (23, LineTotals { own: ONE, total: ONE }),
        ];
        assert_eq!(
            profile.listings(event, "sort"),
            [Listing { file: "a.c", module: [""; 2], start_line: 20, lines: lines.into() }]
        );
        for (direction, expected) in [
            (Direction::Callers, &[("main", 3), ("sort", 1)][..]),
            (Direction::Callees, &[("compare", 1), ("fault_[k]", 1), ("sort", 1)]),
        ] {
            let calls = profile.calls(event, "sort", direction);
            assert_eq!(
                Vec::from_iter(calls.iter().map(|(name, value)| (&**name, value.samples))),
                expected
            );
        }
    }

    #[test]
    fn whole_name_comes_before_a_word_and_a_word_before_a_part() {
        for (stacks, part, expected) in [
            (&STACKS[..], "sort", &["sort"][..]),
            (&STACKS[3..], "sort", &["a.sort"]),
            (&STACKS[3..], "esor", &["resort"]),
            (&STACKS[..], "x", &[]),
        ] {
            let profile = spelt(stacks);
            assert_eq!(
                Vec::from_iter(profile.find_functions(EventId(0), part).iter().map(|it| it.name)),
                expected
            );
        }
    }
}
