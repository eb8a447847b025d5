//! How capture attaches a kind of event.

use std::path::PathBuf;
use std::time::Duration;

use perf_event_open_sys::bindings as perf;

use crate::survey::{Post, Watch};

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
    Tracepoint {
        group: String,
        name: String,
    },
    Uprobe {
        path: PathBuf,
        symbol: String,
    },
    Kprobe {
        symbol: String,
    },
    /// Nothing but its kind's own [`Program`].
    Own,
    /// The samples of the event with this index count for it too.
    Echo(u8),
    /// Another event's program and pairing make its samples.
    Companion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    Every(u64),
}

/// The BPF programs that one kind has to itself.
#[derive(Debug)]
pub struct Program {
    pub hooks: &'static [Hook],
    /// Its watch gets a [`Prober`](crate::Prober), and learns each process's files.
    pub probes: bool,
    pub survey: Survey,
    /// They take no room in a run without it.
    pub maps: &'static [&'static str],
    pub global: &'static str,
    /// The bytes of `global`, for the event with this index.
    pub settings: fn(u8, Tuning) -> Vec<u8>,
}

/// A program on a raw tracepoint.
#[derive(Debug)]
pub struct Hook {
    pub name: &'static str,
    pub tracepoint: &'static str,
    pub scratch_area: u32,
    pub need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Always,
    /// Older kernels lack its tracepoint.
    WherePossible,
    ForWakers,
}

/// A program that passes over all threads, and what uses it.
#[derive(Debug)]
pub struct Survey {
    pub name: &'static str,
    /// The program behind [`Surveyor::claim`](crate::Surveyor::claim).
    pub claim: &'static str,
    /// The map behind [`Surveyor::note`](crate::Surveyor::note).
    pub notes: Option<&'static str>,
    pub watch: fn(Post, Tuning) -> Box<dyn Watch>,
}

impl Program {
    pub fn hooks_for(&self, tuning: Tuning) -> impl Iterator<Item = &'static Hook> + use<> {
        self.hooks.iter().filter(move |hook| hook.need != Need::ForWakers || tuning.has_wakers)
    }
}

/// For events that last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    /// Shorter ones are left out.
    pub shortest: Duration,
    /// How many of a thread's in an eighth of a second are all taken.
    pub exact_per_thread: u32,
    pub has_wakers: bool,
    /// Each thread and task is to count once, as a weight of 1.
    pub is_census: bool,
    pub memory: MemoryTuning,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryTuning {
    /// The index of each of [`Event::OF_MEMORY`](model::Event::OF_MEMORY) that is taken.
    pub events: [Option<u8>; 4],
    /// Collectors' slow paths, and each call of `malloc`, cost a program more than its sampler does.
    pub probes_collectors: bool,
    pub probes_calls: bool,
    /// The share of one thread's time that those may take.
    pub max_slowdown: f64,
    /// A process that has ended counts with what it held last.
    pub keeps_ended: bool,
}

impl MemoryTuning {
    pub fn event(&self, name: &str) -> Option<u8> {
        self.events[model::Event::OF_MEMORY.iter().position(|known| *known == name)?]
    }
}
