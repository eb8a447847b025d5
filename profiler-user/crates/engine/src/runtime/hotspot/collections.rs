//! Counts the collections that may have freed methods or code.
//!
//! Young ones free neither. Only the JVM's performance counters tell them apart, so without those
//! every collection counts, and Shenandoah's cannot be counted at all.

use std::cell::Cell;

use host::Memory;
use host::clock::monotonic_ns;

use super::offsets::{Offsets, PerfOffsets};
use super::peek::Peek;

const MAX_ENTRIES: u32 = 1024;
const MAX_COUNTER_BYTES: u64 = 64 << 10;

/// A time in which no such collection began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lull {
    /// Grows by one for each collection. Absent when the JVM cannot be read.
    pub number: Option<u64>,
    pub since_ns: u64,
}

#[derive(Default)]
pub struct Collections {
    /// The addresses of the counts of old collections, once they are found.
    counters: Vec<u64>,
    /// Without those, the collector keeps no count.
    is_uncounted: bool,
    count: Cell<u32>,
    number: Cell<u64>,
    since_ns: Cell<u64>,
}

impl Collections {
    pub fn knows_old_from_young(&self) -> bool {
        !self.counters.is_empty()
    }

    /// They appear while the JVM starts.
    pub fn look_for_counters(&mut self, offsets: &Offsets, peek: Peek) {
        if let Some(counters) = offsets.perf.as_ref().and_then(|perf| old_counters(perf, peek)) {
            // The old count does not compare with the new, so the worst may have happened.
            *self = Self { counters, number: (self.number.get() + 2).into(), ..Self::default() };
        } else {
            self.is_uncounted = offsets.shenandoah_at.is_some_and(|at| peek.u64(at, 0) != Some(0));
        }
    }

    pub fn look(&self, offsets: &Offsets, memory: Memory) -> Lull {
        let peek = Peek(&|address, into| memory.read(address, into));
        let count = if self.knows_old_from_young() {
            self.counters.iter().try_fold(0u32, |sum, &at| Some(sum.wrapping_add(peek.u32(at, 0)?)))
        } else if self.is_uncounted {
            None
        } else {
            all_collections(offsets, peek)
        };
        self.observe(count, monotonic_ns())
    }

    /// Takes the count as it was just before `now_ns`.
    fn observe(&self, count: Option<u32>, now_ns: u64) -> Lull {
        let Some(count) = count else { return Lull { number: None, since_ns: now_ns } };
        let begun = count.wrapping_sub(self.count.replace(count));
        if begun > 0 {
            self.number.update(|number| number.wrapping_add(begun.into()));
            self.since_ns.set(now_ns);
        }
        Lull { number: Some(self.number.get()), since_ns: self.since_ns.get() }
    }
}

fn all_collections(offsets: &Offsets, peek: Peek) -> Option<u32> {
    let (heap, at) = (peek.u64(offsets.java_heap.heap_at, 0)?, offsets.java_heap.collections);
    let full = if offsets.has_cms { peek.u32(heap, at + 4)? } else { 0 };
    Some(peek.u32(heap, at)?.wrapping_add(full))
}

/// Only for the collectors whose first counter is known to be of young collections alone.
fn old_counters(offsets: &PerfOffsets, peek: Peek) -> Option<Vec<u64>> {
    let start = peek.u64(offsets.prologue_at, 0)?;
    let mut at = u64::from(peek.u32(start, offsets.first_entry)?);
    let (mut collector, mut counters) = (None, Vec::new());
    for _ in 0..peek.u32(start, offsets.entry_count)?.min(MAX_ENTRIES) {
        if at >= MAX_COUNTER_BYTES {
            return None;
        }
        let entry = start.checked_add(at)?;
        let part = |field| entry.checked_add(peek.u32(entry, field)?.into());
        match &*peek.c_string(part(offsets.entry_name)?)? {
            "sun.gc.collector.0.name" => collector = peek.c_string(part(offsets.entry_data)?),
            "sun.gc.collector.1.invocations" | "sun.gc.collector.2.invocations" => {
                counters.push(part(offsets.entry_data)?)
            }
            _ => {}
        }
        at += u64::from(peek.u32(entry, offsets.entry_length)?);
    }
    let needed = match &*collector? {
        // JDK 8 lacks the one for G1's concurrent cycles.
        "G1 young collection pauses" | "G1 incremental collections" => 2,
        "Parallel young collection pauses" | "PSScavenge" => 1,
        "Serial young collection pauses" | "Copy" | "PCopy" => 1,
        "ZGC minor collection pauses" | "Shenandoah partial" => 1,
        _ => return None,
    };
    (counters.len() >= needed).then_some(counters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_or_unreadable_count_vouches_for_nothing_before_it() {
        let collections = Collections::default();
        for (count, now_ns, since_ns) in
            [(Some(0), 10, 0), (Some(2), 20, 20), (None, 30, 30), (Some(2), 40, 20)]
        {
            let number = count.map(u64::from);
            assert_eq!(collections.observe(count, now_ns), Lull { number, since_ns });
        }
    }
}
