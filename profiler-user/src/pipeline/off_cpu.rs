//! Holds the stack of each waiting thread until it is known how long the wait was.

use std::time::Duration;

use foldhash::HashMap;
use pilotlight_ebpf::config::OffCpuConfig;

use super::unwinding::{Item, Unwound, UnwoundBatch};
use crate::counts::{Counts, Loss};
use crate::raw::Pid;
use crate::unwind::BinarySet;

const MAX_WAITING: usize = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub event: u8,
    /// Shorter waits are left out.
    pub min: Duration,
    /// How often waits that go on are counted so far, so that each window gets its part.
    pub interval: Option<Duration>,
}

struct Wait {
    sample: Unwound,
    binaries: BinarySet,
    counted_until_ns: u64,
}

impl Wait {
    /// Counts the wait up to `now_ns`, if it is long enough.
    fn count(&mut self, now_ns: u64, min_ns: u64, out: &mut UnwoundBatch) {
        let length_ns = now_ns.saturating_sub(self.sample.time_ns);
        if length_ns < min_ns {
            return;
        }
        let mut sample = self.sample.clone();
        let weight = if length_ns < OffCpuConfig::LONG_NS {
            sample.subject.period
        } else {
            OffCpuConfig::UNIT_WEIGHT
        };
        let part_ns = now_ns.saturating_sub(std::mem::replace(&mut self.counted_until_ns, now_ns));
        (sample.time_ns, sample.subject.period) =
            (now_ns, part_ns.saturating_mul(weight) / OffCpuConfig::UNIT_WEIGHT);
        out.binaries.extend(self.binaries.clone());
        out.items.push(Item::Sample(sample));
    }
}

pub struct Waits {
    options: Options,
    by_thread: HashMap<Pid, Wait>,
    next_count_ns: u64,
}

impl Waits {
    pub fn new(options: Options) -> Self {
        Self { options, by_thread: HashMap::default(), next_count_ns: 0 }
    }

    pub fn event(&self) -> u8 {
        self.options.event
    }

    pub fn min_ns(&self) -> u64 {
        self.options.min.as_nanos() as u64
    }

    pub fn begin(&mut self, sample: Unwound, binaries: BinarySet, counts: &Counts) {
        if self.by_thread.len() >= MAX_WAITING {
            return counts.lost(Loss::TooManyWaits).add(1);
        }
        self.by_thread.insert(
            sample.subject.tid,
            Wait { counted_until_ns: sample.time_ns, sample, binaries },
        );
    }

    pub fn end(&mut self, tid: Pid, time_ns: u64, out: &mut UnwoundBatch) {
        if let Some(mut wait) = self.by_thread.remove(&tid) {
            wait.count(time_ns, self.min_ns(), out);
        }
    }

    /// The end of its wait was lost, so nothing more is known of it.
    pub fn forget(&mut self, tid: Pid) {
        self.by_thread.remove(&tid);
    }

    pub fn forget_all(&mut self) {
        self.by_thread.clear();
    }

    /// Counts the waits that go on, if it is time to or if sampling has ended.
    pub fn count_unfinished(&mut self, is_last: bool, out: &mut UnwoundBatch) {
        let now_ns = out.complete_until_ns;
        if !is_last && self.options.interval.is_none_or(|_| now_ns < self.next_count_ns) {
            return;
        }
        self.next_count_ns = now_ns + self.options.interval.unwrap_or_default().as_nanos() as u64;
        // Until a wait is long, its weight is not settled.
        let min_ns = self.min_ns().max(if is_last { 0 } else { OffCpuConfig::LONG_NS });
        self.by_thread.values_mut().for_each(|wait| wait.count(now_ns, min_ns, out));
    }
}
