//! What each kind of event must provide.

use std::time::Duration;

use host::Host;
use model::{Counts, Event, Frame, MemoryNote, Pid, Profile, Stance, Subject, Tallies};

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
    pub stance: Stance,
}

pub trait Kind: std::fmt::Debug + Sync {
    /// Absent when `-e` names another kind.
    fn parse(&self, text: &str, asked: Asked) -> Option<EventSpec>;

    /// What a sample weighs, and whether weights add up over time.
    fn event(&self, spec: &EventSpec) -> Event;

    fn program(&self) -> Option<&'static Program> {
        None
    }

    /// Names and descriptions for `pilotlight events`, of a kind with a program.
    fn offers(&self) -> &'static [[&'static str; 2]] {
        &[]
    }

    /// What a frame near the leaf of one of its stacks is, if any are special.
    fn frame_judge(&self) -> Option<fn(&Profile, &Frame) -> Standing> {
        None
    }

    /// The usual one is first.
    fn states(&self) -> &'static [State] {
        &[]
    }

    /// How the function starts at which a kernel chain leaves our own program.
    fn kernel_leaf(&self, _: &Subject) -> Option<&'static str> {
        None
    }

    /// Present when a sample only begins what is measured. What goes on is counted at each `interval`.
    fn pairing(
        &self,
        _: &'static dyn Host,
        _: Tuning,
        _interval: Option<Duration>,
    ) -> Option<Box<dyn Pairing>> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Native,
    Script,
    OfRuntime,
    /// Of a runtime that is not allocating for the program, or has counted that already.
    Collecting,
    /// At the leaf it says nothing of the program.
    Plumbing,
    /// It is there only because we are.
    Ours,
}

/// Holds samples until it is known what they weigh.
pub trait Pairing: Send {
    fn take(
        &mut self,
        sample: Unwound,
        binaries: BinarySet,
        out: &mut UnwoundBatch,
        counts: &Counts,
    );

    fn tally(&mut self, _: Tallies, _time_ns: u64, _: &mut UnwoundBatch, _: &Counts) {}

    fn note(&mut self, _: MemoryNote, _time_ns: u64, _: &mut UnwoundBatch, _: &Counts) {}

    /// The ID now belongs to a new process, or else its process has given up its memory for a new program.
    fn begin_process(&mut self, _: Pid, _is_new: bool) {}

    /// Returns whether `end` had no beginning, and counts all the same, without a stack.
    fn end(&mut self, _: &Subject, _time_ns: u64, _: &mut UnwoundBatch) -> bool {
        false
    }

    /// For a thread whose end will not come.
    fn forget(&mut self, _tid: Pid) {}

    fn forget_all(&mut self);

    /// Counts what goes on, if it is time to or if sampling has ended.
    fn count_unfinished(&mut self, _is_last: bool, _: &mut UnwoundBatch) {}
}

impl EventSpec {
    pub fn event(&self) -> Event {
        self.kind.event(self)
    }

    pub fn state(&self, subject: &Subject) -> Option<&'static State> {
        self.kind.states().get(usize::from(subject.state))
    }

    pub fn program(&self) -> Option<&'static Program> {
        if matches!(self.source, Source::Companion) { None } else { self.kind.program() }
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
