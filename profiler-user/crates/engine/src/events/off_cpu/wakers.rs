//! Who ended a wait, and who kept it waiting.
//!
//! They differ where a lock has several waiters: each is woken by the one before it, which has held
//! the lock only for a moment.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use model::{Pid, Subject};
use pilotlight_ebpf::events::off_cpu::RETRY_NS;

use crate::stages::Unwound;
use crate::unwind::BinarySet;

const MAX_ENTRIES: usize = 1 << 12;
const MAX_RELEASES: usize = 32;
/// Under this, what a waker passed to the kernel was a descriptor or the like.
const LEAST_FUTEX: u64 = 1 << 12;
/// A wait on the way out of a long one, as for the GIL, takes no longer than this.
const BRIEF_NS: u64 = 10_000_000;

/// A thread as it woke another.
pub struct Waking {
    pub sample: Unwound,
    pub binaries: BinarySet,
}

#[derive(Default)]
pub struct Wakers {
    /// By the thread that each has woken, until that is back.
    pending: HashMap<Pid, Arc<Waking>>,
    /// The last wakings through each futex of a process, oldest first.
    releases: HashMap<(Pid, u64), VecDeque<Arc<Waking>>>,
    /// Each thread's last wait that another ended, and who kept it waiting.
    causes: HashMap<Pid, (Range<u64>, Arc<Waking>)>,
}

fn lock_of(subject: &Subject) -> Option<(Pid, u64)> {
    (subject.futex >= LEAST_FUTEX).then_some((subject.pid, subject.futex))
}

/// Whether `moment_ns` is in the last quarter of the time.
fn is_late_in(time: Range<u64>, moment_ns: u64) -> bool {
    time.end.saturating_sub(moment_ns) <= time.end.saturating_sub(time.start) / 4
}

fn make_room<Key, Value>(map: &mut HashMap<Key, Value>, most: usize) {
    if map.len() >= most {
        map.clear();
    }
}

impl Wakers {
    pub fn note(&mut self, woken: Pid, waking: Waking) {
        let waking = Arc::new(waking);
        if let Some(lock) = lock_of(&waking.sample.subject) {
            make_room(&mut self.releases, MAX_ENTRIES / 8);
            let releases = self.releases.entry(lock).or_default();
            releases.push_back(waking.clone());
            releases.drain(..releases.len().saturating_sub(MAX_RELEASES));
        }
        make_room(&mut self.pending, MAX_ENTRIES);
        self.pending.insert(woken, waking);
    }

    /// The thread that ended this wait, followed by the one that kept it waiting if that is another.
    pub fn take(&mut self, tid: Pid, wait: Range<u64>) -> Option<Waking> {
        let last = self.pending.remove(&tid).filter(|it| it.sample.time_ns >= wait.start)?;
        Some(self.join(tid, wait, last))
    }

    /// The same for a wait that has timed out, if its futex was released at about its end.
    /// A release just before that finds the thread awake, on its way back to a CPU.
    pub fn take_late(&mut self, waiter: &Subject, wait: Range<u64>) -> Option<Waking> {
        let around_end = wait.end.saturating_sub(BRIEF_NS)..wait.end + RETRY_NS;
        let is_timely = |it: &&Arc<Waking>| {
            it.sample.subject.tid != waiter.tid
                && around_end.contains(&it.sample.time_ns)
                && is_late_in(wait.clone(), it.sample.time_ns)
        };
        let last = self.releases.get(&lock_of(waiter)?)?.iter().find(is_timely)?.clone();
        Some(self.join(waiter.tid, wait.start..last.sample.time_ns, last))
    }

    fn join(&mut self, tid: Pid, wait: Range<u64>, last: Arc<Waking>) -> Waking {
        let cause = self.cause(&last, wait.start);
        let (mut sample, mut binaries) = (last.sample.clone(), last.binaries.clone());
        if cause.sample.subject.tid != last.sample.subject.tid {
            sample.waker = Some(cause.sample.clone().into());
            binaries.extend(cause.binaries.clone());
        }
        let is_brief = |(earlier, _): &(Range<u64>, _)| {
            wait.end < earlier.end + BRIEF_NS && is_late_in(earlier.start..wait.end, earlier.end)
        };
        if !self.causes.get(&tid).is_some_and(is_brief) {
            make_room(&mut self.causes, MAX_ENTRIES);
            self.causes.insert(tid, (wait, cause));
        }
        Waking { sample, binaries }
    }

    fn cause(&self, last: &Arc<Waking>, start_ns: u64) -> Arc<Waking> {
        let time = start_ns..last.sample.time_ns;
        let releases = lock_of(&last.sample.subject)
            .and_then(|lock| self.releases.get(&lock))
            .into_iter()
            .flatten();
        // Each release ends the turn of the thread that makes it.
        let (mut turns, mut since_ns) = (HashMap::<Pid, (u64, &Arc<Waking>)>::default(), start_ns);
        for release in releases.filter(|it| (time.start..=time.end).contains(&it.sample.time_ns)) {
            let length_ns = release
                .sample
                .time_ns
                .saturating_sub(std::mem::replace(&mut since_ns, release.sample.time_ns));
            turns.entry(release.sample.subject.tid).or_insert((0, release)).0 += length_ns;
        }
        let longest = turns
            .into_values()
            .max_by_key(|(length_ns, _)| *length_ns)
            .map_or(last, |(_, release)| release);
        // It may itself have been waiting for nearly all that time, as where each thread has its own futex.
        let its_own = self.causes.get(&longest.sample.subject.tid);
        let is_relay = |(wait, _): &&(Range<u64>, _)| {
            wait.end <= longest.sample.time_ns
                && is_late_in(start_ns..longest.sample.time_ns, wait.end)
        };
        its_own.filter(is_relay).map_or(longest, |(_, cause)| cause).clone()
    }

    pub fn forget(&mut self, tid: Pid) {
        self.pending.remove(&tid);
    }
}
