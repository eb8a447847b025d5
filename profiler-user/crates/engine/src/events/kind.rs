//! What each kind of event must provide.

use std::time::Duration;

use model::{Counts, Event, Pid, Subject};

use super::source::{Program, Rate, Source, Tuning};
use crate::stages::{Unwound, UnwoundBatch};
use crate::unwind::BinarySet;

/// The options that go with `-e`.
#[derive(Clone, Copy, Debug)]
pub struct Asked {
    pub frequency: u64,
    pub count: Option<u64>,
    pub precise: u8,
}

#[derive(Clone, Debug)]
pub struct EventSpec {
    pub name: String,
    pub kind: &'static dyn Kind,
    pub source: Source,
    pub rate: Rate,
}

/// A value of the label `state`.
#[derive(Debug)]
pub struct State {
    pub name: &'static str,
    /// A frame that ends each stack in this state.
    pub leaf: Option<&'static str>,
}

pub trait Kind: std::fmt::Debug + Sync {
    /// Absent when `-e` names another kind.
    fn parse(&self, text: &str, asked: Asked) -> Option<EventSpec>;

    /// What a sample weighs, and whether weights add up over time.
    fn event(&self, spec: &EventSpec) -> Event;

    /// With the name and the description that `pilotlight events` gives it.
    fn program(&self) -> Option<(&'static Program, [&'static str; 2])> {
        None
    }

    /// The usual one is first.
    fn states(&self) -> &'static [State] {
        &[]
    }

    /// How the function starts at which a kernel chain leaves our own program.
    fn kernel_leaf(&self) -> Option<&'static str> {
        None
    }

    /// Present when a sample only begins what is measured. What goes on is counted at each `interval`.
    fn pairing(&self, _: Tuning, _interval: Option<Duration>) -> Option<Box<dyn Pairing>> {
        None
    }
}

/// Holds samples until it is known what they weigh.
pub trait Pairing: Send {
    fn begin(&mut self, sample: Unwound, binaries: BinarySet, counts: &Counts);

    /// Returns whether `end` had no beginning, and counts all the same, without a stack.
    fn end(&mut self, end: &Subject, time_ns: u64, out: &mut UnwoundBatch) -> bool;

    /// For a thread whose end will not come.
    fn forget(&mut self, tid: Pid);

    fn forget_all(&mut self);

    /// Counts what goes on, if it is time to or if sampling has ended.
    fn count_unfinished(&mut self, is_last: bool, out: &mut UnwoundBatch);
}

impl EventSpec {
    pub fn event(&self) -> Event {
        self.kind.event(self)
    }

    pub fn state(&self, subject: &Subject) -> Option<&'static State> {
        self.kind.states().get(usize::from(subject.state))
    }

    pub fn is_clock(&self) -> bool {
        matches!(self.source, Source::Counter(counter) if counter.is_clock())
    }

    /// One in how many hits BPF takes. It draws that one by lot, which the kernel's own period
    /// cannot, but hardware counters and clocks would fire too often to leave it to BPF.
    pub fn hits_per_sample(&self) -> u64 {
        match (&self.source, self.rate) {
            (Source::Counter(counter), _) if !counter.counts_occurrences() => 1,
            (_, Rate::Every(count)) => count,
            (_, Rate::Frequency(_)) => 1,
        }
    }
}
