//! Clocks and counters, by perf's names.

use model::{Event, Measure, Unit};
use perf_event_open_sys::bindings as perf;

use super::kind::{Asked, EventSpec, Kind};
use super::source::{Counter, Rate, Source};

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
                let counter =
                    Counter { kind: perf::PERF_TYPE_HW_CACHE, config, ..Counter::default() };
                (format!("{cache_name}-{name}"), "", counter)
            })
        })
    });
    listed(perf::PERF_TYPE_SOFTWARE, &SOFTWARE)
        .chain(listed(perf::PERF_TYPE_HARDWARE, &HARDWARE))
        .chain(caches)
}

#[derive(Debug)]
pub struct Counters;

pub fn counter_event(name: String, counter: Counter, rate: Rate) -> EventSpec {
    EventSpec { name, kind: &Counters, source: Source::Counter(counter), rate }
}

impl Kind for Counters {
    fn parse(&self, text: &str, asked: Asked) -> Option<EventSpec> {
        let (head, modifiers) = text.split_once(':').unwrap_or((text, ""));
        if !modifiers.chars().all(|modifier| "ukp".contains(modifier)) {
            return None;
        }
        let named = named_counters().find(|(name, alias, _)| {
            name.eq_ignore_ascii_case(head) || (*alias == head && !head.is_empty())
        });
        let (name, _, counter) = named.or_else(|| {
            let config = u64::from_str_radix(head.strip_prefix('r')?, 16).ok()?;
            let counter = Counter { kind: perf::PERF_TYPE_RAW, config, ..Counter::default() };
            Some((head.into(), "", counter))
        })?;
        let has = |modifier| modifiers.contains(modifier);
        let counter = Counter {
            excludes_user: has('k') && !has('u'),
            excludes_kernel: has('u') && !has('k'),
            precise: asked.precise.max(modifiers.matches('p').count().min(3) as u8),
            ..counter
        };
        let name = if modifiers.is_empty() { name } else { format!("{name}:{modifiers}") };
        let rate = asked.count.map_or(Rate::Frequency(asked.frequency), Rate::Every);
        Some(counter_event(name, counter, rate))
    }

    fn event(&self, spec: &EventSpec) -> Event {
        let unit = if spec.is_clock() { Unit::Nanoseconds } else { Unit::Count };
        let (measure, period) = match spec.rate {
            Rate::Frequency(frequency) if spec.is_clock() => {
                (Measure::Samples, Event::cpu(frequency).period)
            }
            Rate::Frequency(_) => (Measure::Weight, 0),
            Rate::Every(count) => (Measure::Weight, count),
        };
        Event::flow(&spec.name, unit, measure, period)
    }
}
