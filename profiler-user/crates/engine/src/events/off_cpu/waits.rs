//! Holds the stack of each waiting thread until it is known how long the wait was.

use std::time::Duration;

use foldhash::HashMap;
use model::{Counts, Every, Loss, Pid, Subject};
use pilotlight_ebpf::events::off_cpu::{LONG_NS, UNIT_WEIGHT};

use crate::events::kind::Pairing;
use crate::stages::{Item, Unwound, UnwoundBatch};
use crate::unwind::BinarySet;

const MAX_WAITING: usize = 1 << 15;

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
        let weight = if length_ns < LONG_NS { sample.subject.period } else { UNIT_WEIGHT };
        let part_ns = now_ns.saturating_sub(std::mem::replace(&mut self.counted_until_ns, now_ns));
        sample.time_ns = now_ns;
        sample.subject.period = part_ns.saturating_mul(weight) / UNIT_WEIGHT;
        out.binaries.extend(self.binaries.clone());
        out.items.push(Item::Sample(sample));
    }
}

pub struct Waits {
    /// Shorter waits are left out.
    min_ns: u64,
    /// For counting the waits that go on, so that each window gets its part.
    countings: Option<Every>,
    by_thread: HashMap<Pid, Wait>,
}

impl Waits {
    pub fn new(shortest: Duration, interval: Option<Duration>) -> Self {
        let countings = interval.map(|interval| Every::new(interval.as_nanos() as u64));
        Self { min_ns: shortest.as_nanos() as u64, countings, by_thread: HashMap::default() }
    }
}

impl Pairing for Waits {
    fn begin(&mut self, sample: Unwound, binaries: BinarySet, counts: &Counts) {
        if self.by_thread.len() >= MAX_WAITING {
            return counts.lost(Loss::TooManyWaits).add(1);
        }
        let wait = Wait { counted_until_ns: sample.time_ns, sample, binaries };
        self.by_thread.insert(wait.sample.subject.tid, wait);
    }

    fn end(&mut self, end: &Subject, time_ns: u64, out: &mut UnwoundBatch) -> bool {
        // With a length, it is of a later wait, and the end of the one that we hold was lost.
        if let (Some(mut wait), 0) = (self.by_thread.remove(&end.tid), end.period) {
            wait.count(time_ns, self.min_ns, out);
        }
        end.period >= self.min_ns.max(1)
    }

    fn forget(&mut self, tid: Pid) {
        self.by_thread.remove(&tid);
    }

    fn forget_all(&mut self) {
        self.by_thread.clear();
    }

    fn count_unfinished(&mut self, is_last: bool, out: &mut UnwoundBatch) {
        let now_ns = out.complete_until_ns;
        if !is_last && !self.countings.as_mut().is_some_and(|countings| countings.is_due(now_ns)) {
            return;
        }
        // Until a wait is long, its weight is not settled.
        let min_ns = self.min_ns.max(if is_last { 0 } else { LONG_NS });
        self.by_thread.values_mut().for_each(|wait| wait.count(now_ns, min_ns, out));
    }
}
