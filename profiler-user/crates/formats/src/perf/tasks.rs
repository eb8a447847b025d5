//! The name of each thread. perf's samples carry none; its records say when one changes.

use std::collections::VecDeque;

use foldhash::HashMap;
use model::{Pid, Subject, TaskName};

/// A thread is still sampled for a moment after its end is reported.
const REMEMBERED_ENDS: usize = 1 << 15;

#[derive(Default)]
pub struct TaskNames {
    /// With whether the thread has ended.
    by_tid: HashMap<Pid, (TaskName, bool)>,
    ended: VecDeque<Pid>,
}

impl TaskNames {
    pub fn rename(&mut self, tid: Pid, name: TaskName) {
        self.by_tid.insert(tid, (name, false));
    }

    pub fn fork(&mut self, parent_tid: Pid, tid: Pid) {
        match self.get(parent_tid) {
            Some(name) => self.rename(tid, name),
            None => drop(self.by_tid.remove(&tid)),
        }
    }

    pub fn end(&mut self, tid: Pid) {
        let Some((_, has_ended)) = self.by_tid.get_mut(&tid) else { return };
        *has_ended = true;
        self.ended.push_back(tid);
        if self.ended.len() > REMEMBERED_ENDS
            && let Some(oldest) = self.ended.pop_front()
            && self.by_tid.get(&oldest).is_some_and(|(_, has_ended)| *has_ended)
        {
            self.by_tid.remove(&oldest);
        }
    }

    fn get(&self, tid: Pid) -> Option<TaskName> {
        let idle = || (tid == 0).then(|| TaskName::new(b"swapper"));
        self.by_tid.get(&tid).map(|(name, _)| *name).or_else(idle)
    }

    pub fn name(&self, subject: &mut Subject) {
        let (process, thread) = (self.get(subject.pid), self.get(subject.tid));
        subject.process_name = process.or(thread).unwrap_or_default();
        subject.thread_name = thread.or(process).unwrap_or_default();
    }
}
