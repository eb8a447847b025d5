//! How capture attaches a kind of event.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use model::{Pid, Record};
use perf_event_open_sys::bindings as perf;

/// A perf event that overflows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    /// perf's `type`.
    pub kind: u32,
    pub config: u64,
    pub excludes_user: bool,
    pub excludes_kernel: bool,
    pub precise: u8,
}

impl Counter {
    pub fn is_software(&self) -> bool {
        self.kind == perf::PERF_TYPE_SOFTWARE
    }

    pub fn is_clock(&self) -> bool {
        self.is_software() && self.config <= perf::PERF_COUNT_SW_TASK_CLOCK.into()
    }

    pub fn counts_occurrences(&self) -> bool {
        self.is_software() && !self.is_clock()
    }

    /// The scheduler reports its events with made-up registers.
    pub fn has_real_registers(&self) -> bool {
        let made_up = [perf::PERF_COUNT_SW_CONTEXT_SWITCHES, perf::PERF_COUNT_SW_CPU_MIGRATIONS];
        !(self.is_software() && made_up.map(u64::from).contains(&self.config))
    }
}

#[derive(Clone, Debug)]
pub enum Source {
    Counter(Counter),
    Tracepoint { group: String, name: String },
    Uprobe { path: PathBuf, symbol: String },
    Kprobe { symbol: String },
    Program(&'static Program),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    Every(u64),
}

/// A BPF program that one kind has to itself, on a raw tracepoint.
#[derive(Debug)]
pub struct Program {
    pub name: &'static str,
    pub tracepoint: &'static str,
    pub scratch_area: u32,
    /// They take no room in a run without it.
    pub maps: &'static [&'static str],
    pub global: &'static str,
    /// The bytes of `global`, for the event with this index.
    pub settings: fn(u8, Tuning) -> Vec<u8>,
    /// One of `maps`: a bit for each thread whose end of the event BPF reports.
    pub marks: &'static str,
    /// Samples of what began in these processes before we did.
    pub under_way: fn(&[Pid], u8, Marker) -> Vec<Record>,
}

/// Sets a thread's bit in [`Program::marks`].
pub type Marker = Arc<dyn Fn(Pid) + Send + Sync>;

/// For events that last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    /// Shorter ones are left out.
    pub shortest: Duration,
    /// How many of a thread's in an eighth of a second are all taken.
    pub exact_per_thread: u32,
}
