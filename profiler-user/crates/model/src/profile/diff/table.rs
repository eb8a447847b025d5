//! Each function's values on both sides, with how they spread over the runs.

use foldhash::HashMap;

use crate::profile::Profile;
use crate::profile::frame::FrameKind;
use crate::profile::sample::{EventId, FrameId, Value};

/// One quantity on one side. A run that lacks it counts as a zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sum: Value,
    pub squares: f64,
}

impl Tally {
    pub fn add_run(&mut self, value: Value) {
        self.sum += value;
        self.squares += (value.weight as f64).powi(2);
    }
}

/// Before and after.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pair(pub [Tally; 2]);

impl Pair {
    pub fn sums(self) -> [Value; 2] {
        self.0.map(|tally| tally.sum)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Function {
    pub own: Pair,
    pub total: Pair,
}

#[derive(Default)]
pub struct Table {
    pub whole: Pair,
    /// By their labels.
    pub functions: HashMap<String, Function>,
}

impl Table {
    /// Of the stacks that `counts` accepts. It gets the number of the side.
    pub fn of(sides: [Side; 2], counts: impl Fn(usize, &[FrameId]) -> bool) -> Self {
        let mut table = Self::default();
        for (side, (profile, event)) in sides.into_iter().enumerate() {
            let runs = profile.runs();
            let mut by_run = vec![Vec::new(); runs.count];
            for (key, value) in profile.samples_of(event) {
                let stack = profile.stack(key.stack);
                if counts(side, stack) {
                    by_run[runs.of(key.labels)].push((stack, value));
                }
            }
            for stacks in by_run {
                table.whole.0[side].add_run(stacks.iter().map(|(_, value)| *value).sum());
                let functions = profile.functions_in(stacks.into_iter());
                for found in functions.iter().filter(|found| found.kind != FrameKind::Marker) {
                    let function = table.functions.entry(found.label()).or_default();
                    function.own.0[side].add_run(found.own);
                    function.total.0[side].add_run(found.total);
                }
            }
        }
        table
    }

    pub fn totals(&self) -> [Value; 2] {
        self.whole.sums()
    }
}

/// A profile, and the event of it that is compared.
pub type Side<'a> = (&'a Profile, EventId);
