//! What to sample, and how.

use anyhow::Result;
use engine::{EventSpec, Program, Rate, Source, Tuning};
use model::Extras;

use crate::target::Target;
use crate::{perf_event, privilege};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unwind {
    /// In the kernel where it knows the code, otherwise from a copy of the stack
    Auto,
    /// By frame pointers alone
    Fp,
    /// Always from a copy of the stack
    Snapshot,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub target: Target,
    pub events: Vec<EventSpec>,
    /// The library that the command preloads.
    pub sampler: Option<std::path::PathBuf>,
    pub extras: Extras,
    pub tuning: Tuning,
    /// Whether stacks are read only where user space has allowed it.
    pub has_gate: bool,
    /// Whether the rate may be lowered later.
    pub has_budget: bool,
    pub reads_requests: bool,
    pub unwind: Unwind,
    pub table_bytes: u64,
    /// For each CPU.
    pub snapshot_bytes_per_second: u64,
    pub ring_bytes: u64,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.target.check()?;
        perf_event::check_frequency(self.frequency())?;
        privilege::check(&self.target)
    }

    /// Whether samples are so few that a wake-up to learn new code costs more than their copies do.
    pub fn is_leisurely(&self) -> bool {
        const MOST_HERTZ: u64 = 50;
        let is_slow = |event: &EventSpec| match (&event.source, event.rate) {
            (Source::Counter(_), Rate::Frequency(frequency)) => frequency <= MOST_HERTZ,
            (Source::Echo(_) | Source::Companion, _) => true,
            _ => {
                event.program().is_some_and(|it| it.probes) && !self.tuning.memory.probes_collectors
            }
        };
        self.has_budget && self.unwind == Unwind::Auto && self.events.iter().all(is_slow)
    }

    /// 0 when no event has one.
    pub fn frequency(&self) -> u64 {
        self.main_rate().map_or(0, |(_, frequency)| frequency)
    }

    /// The first event that is sampled at a frequency, and that frequency.
    pub(super) fn main_rate(&self) -> Option<(usize, u64)> {
        self.events.iter().enumerate().find_map(|(index, event)| {
            match (&event.source, event.rate) {
                (Source::Counter(_), Rate::Frequency(frequency)) => Some((index, frequency)),
                _ => None,
            }
        })
    }

    /// Of the events that have one, each with the event's index.
    pub fn programs(&self) -> impl Iterator<Item = (u8, &'static Program)> {
        (0..).zip(&self.events).filter_map(|(index, event)| Some((index, event.program()?)))
    }
}
