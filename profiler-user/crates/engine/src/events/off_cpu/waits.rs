//! Holds the stack of each waiting thread until it is known how long the wait was, and who ended it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use model::{Counts, Every, Loss, Pid, Role, Subject};
use pilotlight_ebpf::events::off_cpu::{LONG_NS, RETRY_NS};
use pilotlight_ebpf::survey::UNIT_WEIGHT;

use super::wakers::{Wakers, Waking};
use crate::events::kind::Pairing;
use crate::events::source::Tuning;
use crate::stages::{Item, Unwound, UnwoundBatch};
use crate::unwind::BinarySet;

const MAX_WAITING: usize = 1 << 15;

struct Wait {
    sample: Unwound,
    binaries: BinarySet,
    start_ns: u64,
    /// Of its first turn.
    first_start_ns: u64,
    counted_until_ns: u64,
    /// Weighed, and not given out yet.
    owed_ns: u64,
}

impl Wait {
    /// Weighs the wait up to `now_ns`, if it is long enough.
    fn count(&mut self, now_ns: u64, min_ns: u64) {
        let length_ns = now_ns.saturating_sub(self.start_ns);
        if length_ns >= min_ns {
            let weight = if length_ns < LONG_NS { self.sample.subject.period } else { UNIT_WEIGHT };
            let part_ns =
                now_ns.saturating_sub(std::mem::replace(&mut self.counted_until_ns, now_ns));
            self.owed_ns += part_ns.saturating_mul(weight) / UNIT_WEIGHT;
        }
    }

    fn join(&mut self, Waking { sample, binaries }: Waking) {
        self.sample.waker = Some(Arc::new(sample));
        self.binaries.extend(binaries);
    }

    /// For one that has timed out, and has not gone on.
    fn settle(mut self, ended_ns: u64, now_ns: u64, wakers: &mut Wakers, out: &mut UnwoundBatch) {
        if let Some(waking) = wakers.take_late(&self.sample.subject, self.first_start_ns..ended_ns)
        {
            self.join(waking);
        }
        self.give_out(now_ns, out);
    }

    fn give_out(&mut self, time_ns: u64, out: &mut UnwoundBatch) {
        if self.owed_ns > 0 {
            let mut sample = Unwound { time_ns, ..self.sample.clone() };
            sample.subject.period = std::mem::take(&mut self.owed_ns);
            out.binaries.extend(self.binaries.clone());
            out.items.push(Item::Sample(sample));
        }
    }
}

pub struct Waits {
    /// Shorter waits are left out.
    min_ns: u64,
    has_wakers: bool,
    /// For counting the waits that go on, so that each window gets its part.
    countings: Option<Every>,
    by_thread: HashMap<Pid, Wait>,
    wakers: Wakers,
    /// Waits that no thread has ended, with when they ended. Each may yet go on.
    timed_out: HashMap<Pid, (Wait, u64)>,
}

impl Waits {
    pub fn new(tuning: Tuning, interval: Option<Duration>) -> Self {
        let countings = interval.map(|interval| Every::new(interval.as_nanos() as u64));
        let (min_ns, has_wakers) = (tuning.shortest.as_nanos() as u64, tuning.has_wakers);
        let (by_thread, wakers, timed_out) = Default::default();
        Self { min_ns, has_wakers, countings, by_thread, wakers, timed_out }
    }

    fn begin(
        &mut self,
        sample: Unwound,
        binaries: BinarySet,
        start_ns: u64,
        out: &mut UnwoundBatch,
    ) -> Wait {
        let mut wait = Wait {
            sample,
            binaries,
            start_ns,
            first_start_ns: start_ns,
            counted_until_ns: start_ns,
            owed_ns: 0,
        };
        if let Some((last, ended_ns)) = self.timed_out.remove(&wait.sample.subject.tid) {
            if start_ns < ended_ns + RETRY_NS && last.sample.is_same_place(&wait.sample) {
                (wait.owed_ns, wait.first_start_ns) = (last.owed_ns, last.first_start_ns);
            } else {
                last.settle(ended_ns, wait.sample.time_ns, &mut self.wakers, out);
            }
        }
        wait
    }

    fn close(&mut self, mut wait: Wait, time_ns: u64, out: &mut UnwoundBatch) {
        let tid = wait.sample.subject.tid;
        wait.count(time_ns, self.min_ns);
        match self.wakers.take(tid, wait.first_start_ns..time_ns) {
            Some(waking) => wait.join(waking),
            None if self.has_wakers => return drop(self.timed_out.insert(tid, (wait, time_ns))),
            None => {}
        }
        wait.give_out(time_ns, out);
    }
}

impl Pairing for Waits {
    fn take(
        &mut self,
        sample: Unwound,
        binaries: BinarySet,
        out: &mut UnwoundBatch,
        counts: &Counts,
    ) {
        let (Subject { tid, role, period, .. }, time_ns) = (sample.subject, sample.time_ns);
        if self.by_thread.len() >= MAX_WAITING && matches!(role, Role::Plain | Role::Ongoing { .. })
        {
            return counts.lost(Loss::TooManyWaits).add(1);
        }
        let age_ns = match role {
            Role::WakerOf(woken) => {
                return self.wakers.note(woken, Waking { sample, binaries });
            }
            Role::Ongoing { age_ns } => age_ns,
            Role::Whole => period,
            _ => 0,
        };
        let wait = self.begin(sample, binaries, time_ns.saturating_sub(age_ns), out);
        if role == Role::Whole {
            self.by_thread.remove(&tid);
            self.close(wait, time_ns, out);
        } else {
            self.by_thread.insert(tid, wait);
        }
    }

    fn end(&mut self, end: &Subject, time_ns: u64, out: &mut UnwoundBatch) -> bool {
        // With a length, it is of a later wait, and the end of the one that we hold was lost.
        match (self.by_thread.remove(&end.tid), end.period) {
            (Some(wait), 0) => self.close(wait, time_ns, out),
            _ => self.wakers.forget(end.tid),
        }
        end.period >= self.min_ns.max(1)
    }

    fn forget(&mut self, tid: Pid) {
        self.by_thread.remove(&tid);
        self.wakers.forget(tid);
    }

    fn forget_all(&mut self) {
        self.by_thread.clear();
        self.wakers = Wakers::default();
    }

    fn count_unfinished(&mut self, is_last: bool, out: &mut UnwoundBatch) {
        let now_ns = out.complete_until_ns;
        // A long wait's sample may come only as it ends.
        let is_over =
            |_: &Pid, (_, ended_ns): &mut (Wait, u64)| is_last || now_ns > *ended_ns + 50 * LONG_NS;
        for (_, (wait, ended_ns)) in self.timed_out.extract_if(is_over) {
            wait.settle(ended_ns, now_ns, &mut self.wakers, out);
        }
        if !is_last && !self.countings.as_mut().is_some_and(|countings| countings.is_due(now_ns)) {
            return;
        }
        // Until a wait is long, its weight is not settled.
        let min_ns = self.min_ns.max(if is_last { 0 } else { LONG_NS });
        for wait in self.by_thread.values_mut() {
            wait.count(now_ns, min_ns);
            wait.give_out(now_ns, out);
        }
    }
}
