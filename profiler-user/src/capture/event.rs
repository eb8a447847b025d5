//! Events by perf's names, and the attributes that select them.

use std::path::PathBuf;

use perf_event_open_sys::bindings as perf;

use crate::profile::{Event, Measure, Unit};

pub const OFF_CPU: &str = "off-cpu";

/// Each with its other spelling. The position is perf's `config`.
pub const SOFTWARE: [(&str, &str); 9] = [
    ("cpu-clock", "cpu"),
    ("task-clock", ""),
    ("page-faults", "faults"),
    ("context-switches", "cs"),
    ("cpu-migrations", "migrations"),
    ("minor-faults", ""),
    ("major-faults", ""),
    ("alignment-faults", ""),
    ("emulation-faults", ""),
];
pub const HARDWARE: [(&str, &str); 10] = [
    ("cycles", "cpu-cycles"),
    ("instructions", ""),
    ("cache-references", ""),
    ("cache-misses", ""),
    ("branches", "branch-instructions"),
    ("branch-misses", ""),
    ("bus-cycles", ""),
    ("stalled-cycles-frontend", "idle-cycles-frontend"),
    ("stalled-cycles-backend", "idle-cycles-backend"),
    ("ref-cycles", ""),
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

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
        !(self.is_software()
            && [perf::PERF_COUNT_SW_CONTEXT_SWITCHES, perf::PERF_COUNT_SW_CPU_MIGRATIONS]
                .map(u64::from)
                .contains(&self.config))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Counter(Counter),
    Tracepoint { group: String, name: String },
    Uprobe { path: PathBuf, symbol: String },
    Kprobe { symbol: String },
    OffCpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    Every(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    pub name: String,
    pub source: Source,
    pub rate: Rate,
}

/// Every counter that has a name, whether or not this host has it.
pub fn named_counters() -> impl Iterator<Item = (String, &'static str, Counter)> {
    let listed = |kind, names: &'static [(&str, &str)]| {
        (0..).zip(names).map(move |(config, (name, alias))| {
            ((*name).to_owned(), *alias, Counter { kind, config, ..Counter::default() })
        })
    };
    let caches = (0..).zip(CACHES).flat_map(|(cache, cache_name)| {
        (0..).zip(CACHE_OPERATIONS).flat_map(move |(operation, names)| {
            (0..).zip(names).map(move |(result, name): (u64, _)| {
                let config = cache | (operation as u64) << 8 | result << 16;
                (
                    format!("{cache_name}-{name}"),
                    "",
                    Counter { kind: perf::PERF_TYPE_HW_CACHE, config, ..Counter::default() },
                )
            })
        })
    });
    listed(perf::PERF_TYPE_SOFTWARE, &SOFTWARE)
        .chain(listed(perf::PERF_TYPE_HARDWARE, &HARDWARE))
        .chain(caches)
}

impl EventSpec {
    /// Gives nothing for a name that has none of the known forms.
    pub fn parse(text: &str, frequency: u64, count: Option<u64>, precise: u8) -> Option<Self> {
        let every = Rate::Every(count.unwrap_or(1));
        let spec = |source, rate| Some(Self { name: text.into(), source, rate });
        let (head, tail) = text.split_once(':').unwrap_or((text, ""));
        let raw = head.strip_prefix('r').and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let raw = raw.map(|config| {
            (
                head.to_owned(),
                "",
                Counter { kind: perf::PERF_TYPE_RAW, config, ..Counter::default() },
            )
        });
        let named = named_counters().find(|(name, alias, _)| {
            name.eq_ignore_ascii_case(head) || (*alias == head && !head.is_empty())
        });
        if let Some((name, _, counter)) =
            named.or(raw).filter(|_| tail.chars().all(|modifier| "ukp".contains(modifier)))
        {
            let has = |modifier| tail.contains(modifier);
            let precise = precise.max(tail.matches('p').count().min(3) as u8);
            let counter = Counter {
                excludes_user: has('k') && !has('u'),
                excludes_kernel: has('u') && !has('k'),
                precise,
                ..counter
            };
            let name = if tail.is_empty() { name } else { format!("{name}:{tail}") };
            return Some(Self {
                name,
                source: Source::Counter(counter),
                rate: count.map_or(Rate::Frequency(frequency), Rate::Every),
            });
        }
        let is_word = |word: &str| {
            !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
                && !word.starts_with('.')
        };
        match (head, tail) {
            (OFF_CPU | "offcpu" | "offcpu-time", "") => {
                Some(Self { name: OFF_CPU.into(), source: Source::OffCpu, rate: Rate::Every(1) })
            }
            ("uprobe", place) => {
                // A C++ or Rust name has colons of its own.
                let (path, symbol) = place.split_once(':').unwrap_or((place, ""));
                spec(Source::Uprobe { path: path.into(), symbol: symbol.into() }, every)
            }
            ("kprobe", symbol) if is_word(symbol) => {
                spec(Source::Kprobe { symbol: symbol.into() }, every)
            }
            (group, name) if is_word(group) && is_word(name) => {
                spec(Source::Tracepoint { group: group.into(), name: name.into() }, every)
            }
            _ => None,
        }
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

    /// How its samples are read.
    pub fn event(&self) -> Event {
        let is_clock = matches!(self.source, Source::Counter(counter) if counter.is_clock());
        let (unit, measure, period) = match (&self.source, self.rate) {
            (Source::OffCpu, _) => (Unit::Nanoseconds, Measure::Microseconds, 0),
            (_, Rate::Frequency(frequency)) if is_clock => {
                (Unit::Nanoseconds, Measure::Samples, Event::cpu(frequency).period)
            }
            (_, Rate::Frequency(_)) => (Unit::Count, Measure::Weight, 0),
            (_, Rate::Every(count)) => {
                (if is_clock { Unit::Nanoseconds } else { Unit::Count }, Measure::Weight, count)
            }
        };
        Event { name: self.name.clone(), unit, measure, period }
    }
}
