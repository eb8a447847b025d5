//! Counts every thread and task once.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use model::{Counts, Pid, ProcessKey, Role, Subject, TaskName};

use super::states;
use super::task_rounds::sample_of;
use crate::events::kind::Pairing;
use crate::stages::{Item, Unwound, UnwoundBatch};
use crate::survey::{
    Attached, Post, Seen, Surveyor, Watch, look_at_tasks, read_thread, subject_of,
};
use crate::unwind::BinarySet;

/// A thread that so many passes in a row have found running is left to the clock.
const PATIENCE: u32 = 20;
const PAUSE: Duration = Duration::from_millis(5);
/// A program that keeps making threads would never be done.
const MAX_PASSES: u32 = 200;
const MAX_TASKS: usize = 1 << 20;

pub struct Census {
    post: Post,
    counted: HashSet<Pid>,
    processes: HashMap<Pid, (Attached, Subject, ProcessKey)>,
    is_done: bool,
}

impl Census {
    pub fn new(post: Post) -> Self {
        Self { post, counted: HashSet::default(), processes: HashMap::default(), is_done: false }
    }

    /// Returns whether any thread is left.
    fn pass(&mut self, kernel: &mut dyn Surveyor) -> bool {
        let (post, mut is_any_left) = (&self.post, false);
        while let (false, Some(seen)) = (post.outbox.is_closed(), kernel.next()) {
            let thread = match seen {
                Seen::Sighting(thread) if !self.counted.contains(&thread.glance.tid) => thread,
                Seen::Sighting(_) => continue,
                Seen::Glance(glance) => {
                    // It may have the note of a census that was held up.
                    if !self.counted.contains(&glance.tid) {
                        kernel.note(glance.tid, 0);
                        is_any_left = true;
                    }
                    continue;
                }
            };
            let (pid, tid, time_ns) =
                (thread.glance.pid, thread.glance.tid, post.host.monotonic_ns());
            let new = || (Attached::default(), subject_of(&thread, post.event), thread.process);
            let (attached, ..) = self.processes.entry(pid).or_insert_with(new);
            attached.follow(&post.register, pid);
            let is_sent = post.outbox.has_room()
                && read_thread(post, kernel, &thread, attached).is_some_and(|mut sample| {
                    (sample.subject.state, sample.subject.period) = (states::of_thread(&thread), 1);
                    post.send(sample, time_ns, || true)
                });
            if is_sent {
                self.counted.insert(tid);
                kernel.note(tid, thread.note);
            }
            is_any_left |= !is_sent;
        }
        is_any_left
    }

    fn count_tasks(&mut self) {
        for (attached, subject, run) in self.processes.values_mut() {
            let Some((Some(name), outside)) =
                attached.outside.as_mut().map(|it| (it.task_name(), it))
            else {
                continue;
            };
            let subject = Subject {
                role: Role::Tasks,
                thread_name: TaskName::new(name.as_bytes()),
                ..*subject
            };
            for crowd in look_at_tasks(&self.post, &subject, &mut **outside, MAX_TASKS, |_| false)
                .0
                .into_values()
            {
                let unread = (crowd.size.round() as u64).saturating_sub(crowd.seen);
                self.post.counts.missed(model::Miss::Unread).add(unread);
                let sample = sample_of(crowd.task, Subject { period: crowd.seen, ..subject }, *run);
                self.post.send(sample, self.post.host.monotonic_ns(), || true);
            }
        }
    }
}

impl Watch for Census {
    fn due_ns(&mut self) -> u64 {
        if self.is_done { u64::MAX } else { 0 }
    }

    fn round(&mut self, kernel: &mut dyn Surveyor) {
        let mut in_vain = 0;
        for _ in 0..MAX_PASSES {
            let before = self.counted.len();
            if in_vain == PATIENCE || !self.post.begin(kernel) || !self.pass(kernel) {
                break;
            }
            in_vain = if self.counted.len() == before { in_vain + 1 } else { 0 };
            std::thread::sleep(PAUSE);
        }
        self.count_tasks();
        self.is_done = true;
    }

    fn finish(&mut self, kernel: &mut dyn Surveyor) {
        if !self.is_done {
            self.round(kernel);
        }
    }
}

/// Keeps one sample of each thread: the one from outside, or else the clock's last.
#[derive(Default)]
pub struct Running(HashMap<Pid, (Unwound, BinarySet)>);

impl Pairing for Running {
    fn take(
        &mut self,
        mut sample: Unwound,
        binaries: BinarySet,
        out: &mut UnwoundBatch,
        _: &Counts,
    ) {
        const MAX_THREADS: usize = 1 << 17;
        let Subject { tid, state, role, .. } = sample.subject;
        if role == Role::Tasks {
            out.binaries.extend(binaries);
            return out.items.push(Item::Sample(sample));
        }
        let is_better = |(kept, _): &(Unwound, _)| {
            state != states::RUNNING || kept.subject.state == states::RUNNING
        };
        if self.0.get(&tid).map_or(self.0.len() < MAX_THREADS, is_better) {
            sample.subject.period = 1;
            self.0.insert(tid, (sample, binaries));
        }
    }

    fn forget(&mut self, tid: Pid) {
        self.0.remove(&tid);
    }

    fn forget_all(&mut self) {}

    fn count_unfinished(&mut self, is_last: bool, out: &mut UnwoundBatch) {
        if !is_last {
            return;
        }
        for (_, (sample, binaries)) in self.0.drain() {
            out.binaries.extend(binaries);
            out.items.push(Item::Sample(sample));
        }
    }
}
