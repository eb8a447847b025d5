//! The time of one process's tasks.

use foldhash::HashMap;
use model::{ProcessKey, Role, SECOND_NS, Sample, Subject, Tally};

use super::states;
use crate::runtime::{Outside, Task};
use crate::survey::{Post, Spending, look_at_tasks};

/// Of one look: for ever, and for a recording.
const MOST_TASKS: [usize; 2] = [128, 2048];
/// Most Python programs have none, and it takes some reads to see that.
const PAUSE_WITHOUT_TASKS_NS: u64 = 2 * SECOND_NS;

/// What it costs to unwind and name a stack, on other threads.
pub const NEW_STACK_NS: u64 = 50_000;

/// Gives held samples their IDs, and gathers what is to be told of them.
#[derive(Default)]
pub struct Books {
    last_id: u64,
    pub due: Vec<Tally>,
}

impl Books {
    pub fn open(&mut self) -> Tally {
        self.last_id += 1;
        Tally { id: self.last_id, ..Tally::default() }
    }

    pub fn pay(&mut self, tally: &mut Tally) {
        self.due.extend((tally.samples > 0).then_some(*tally));
        (tally.samples, tally.weight) = (0, 0);
    }

    pub fn close(&mut self, tally: Tally) {
        self.due.push(Tally { is_last: true, ..tally });
    }
}

pub fn sample_of(task: Task, subject: Subject, run: ProcessKey) -> Sample {
    let subject = Subject { state: states::of_task(task.is_ready), in_kernel: false, ..subject };
    Sample { subject, run: Some(run), ..task.sample }
}

#[derive(Default)]
pub struct TaskRounds {
    /// By the key of a stack.
    tallies: HashMap<u64, Tally>,
    /// The keys of the last look, each with the tasks that were seen and those that they stand for.
    last: Vec<(u64, u64, f64)>,
    /// That look saw every task, and no thread has run since.
    pub is_current: bool,
    /// The time that the next look stands for, and how much it must be.
    owed_ns: u64,
    pause_ns: u64,
}

/// A process, with the name of its tasks for a thread's.
pub struct Place<'a> {
    pub subject: Subject,
    pub run: ProcessKey,
    pub outside: &'a mut dyn Outside,
}

impl TaskRounds {
    pub fn round(
        &mut self,
        post: &Post,
        place: Place,
        weight_ns: u64,
        books: &mut Books,
        spending: &mut Spending,
    ) {
        self.owed_ns += weight_ns;
        if self.is_current {
            let owed_ns = std::mem::take(&mut self.owed_ns);
            for &(key, seen, size) in &self.last {
                self.tallies.entry(key).and_modify(|tally| count(tally, seen, size, owed_ns));
            }
        } else if self.owed_ns >= self.pause_ns {
            let (new_stacks, cost_ns) = spending.on(|| self.look(post, place, books));
            spending.add(new_stacks * NEW_STACK_NS);
            self.pause_ns = (cost_ns as f64 / (post.cores / 40.0)) as u64;
            if self.last.is_empty() && post.window.is_some() {
                self.pause_ns = self.pause_ns.max(PAUSE_WITHOUT_TASKS_NS);
            }
        }
    }

    /// Returns how many stacks were new.
    fn look(
        &mut self,
        post: &Post,
        Place { subject, run, outside }: Place,
        books: &mut Books,
    ) -> u64 {
        let (most, owed_ns) =
            (MOST_TASKS[usize::from(post.window.is_none())], std::mem::take(&mut self.owed_ns));
        let (crowds, is_whole) =
            look_at_tasks(post, &subject, outside, most, |key| self.tallies.contains_key(&key));
        (self.is_current, self.last) = (is_whole && !crowds.is_empty(), Vec::new());
        let mut new_stacks = 0;
        for (key, crowd) in crowds {
            self.last.push((key, crowd.seen, crowd.size));
            if let Some(tally) = self.tallies.get_mut(&key) {
                count(tally, crowd.seen, crowd.size, owed_ns);
                continue;
            }
            // The sample counts for one of them.
            let (mut tally, each) = (books.open(), crowd.size / crowd.seen as f64);
            count(&mut tally, crowd.seen - 1, crowd.size - each, owed_ns);
            let subject = Subject {
                role: Role::Held(tally.id),
                period: (each * owed_ns as f64) as u64,
                ..subject
            };
            if post.send(sample_of(crowd.task, subject, run), post.host.monotonic_ns(), || true) {
                self.tallies.insert(key, tally);
                new_stacks += 1;
            } else {
                self.is_current = false;
            }
        }
        new_stacks
    }

    /// Lets go of the stacks that no task has had since the last time.
    pub fn pay(&mut self, books: &mut Books) {
        let last = foldhash::HashSet::from_iter(self.last.iter().map(|(key, ..)| *key));
        self.tallies
            .extract_if(|key, tally| tally.samples == 0 && !last.contains(key))
            .for_each(|(_, tally)| books.close(tally));
        self.tallies.values_mut().for_each(|tally| books.pay(tally));
    }

    /// All stacks are to be read anew.
    pub fn close(&mut self, books: &mut Books) {
        self.tallies.drain().for_each(|(_, tally)| books.close(tally));
        self.is_current = false;
    }
}

fn count(tally: &mut Tally, seen: u64, size: f64, each_ns: u64) {
    tally.samples += seen;
    tally.weight += (size * each_ns as f64) as u64;
}
