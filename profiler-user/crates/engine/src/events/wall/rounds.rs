//! Looks at every thread, again and again. One that has moved is read; one that has not counts again.

use foldhash::HashMap;
use host::clock::{rough_thread_cpu_ns, thread_cpu_ns};
use model::{
    Body, Miss, Pid, ProcessKey, Retry, Role, SECOND_NS, Subject, Tallies, Tally, TaskName,
};
use pilotlight_ebpf::survey::{STALE, Sighting, UNIT_WEIGHT, kind};

use super::habits::{Habits, Turn};
use super::states;
use super::task_rounds::{Books, NEW_STACK_NS, Place, TaskRounds};
use crate::ledger::{LEDGER, Work};
use crate::survey::{
    Attached, Pace, Post, Seen, Spending, Surveyor, Watch, introduction, read_thread, subject_of,
};

/// A process with more has its threads' names left out of history, where each would be a row.
const MAX_NAMED_THREADS: u32 = 256;
/// Of each process, so many threads that have not moved are read again in its first minutes. That
/// mends what could not be known at first. Later it would only bring their stacks back from swap.
const MAX_REFRESHED: u32 = 256;
const REFRESHING_NS: u64 = 600 * SECOND_NS;
/// Under a budget, so many sleeping processes are read for the first time in a round.
const NEWCOMERS: u32 = 4;
/// While reading sets the pace, one in so many processes is read at its first look, which for most is
/// also their last.
const FIRST_LOOK_ODDS: u64 = 4;
const LONGEST_PAYMENT_NS: u64 = 10 * SECOND_NS;

struct Thread {
    pid: Pid,
    note: u32,
    round: u32,
    tally: Tally,
}

#[derive(Default)]
struct Process {
    round: u32,
    /// Those of this round so far, and of the last.
    threads: [u32; 2],
    /// From its first sample on.
    known: Option<(Subject, ProcessKey)>,
    /// Until then: the switches of its threads, in this round so far and in the last.
    switches: [u64; 2],
    has_run: bool,
    /// Of the draw for its first look.
    ticket: f64,
    introduced_in: u32,
    attached: Attached,
    refreshes: Retry,
    known_since_ns: u64,
    /// How many of its threads are still to be made stale.
    to_refresh: u32,
    tasks: TaskRounds,
}

pub struct Rounds {
    post: Post,
    pace: Pace,
    is_planned: bool,
    round: u32,
    newcomers: u32,
    forgotten: u64,
    threads: HashMap<Pid, Thread>,
    processes: HashMap<Pid, Process>,
    books: Books,
    habits: Habits,
    /// Under a budget, rounds are further apart than asked for.
    is_pressed: bool,
    on_passes: Spending,
    on_stacks: Spending,
    on_tasks: Spending,
}

impl Rounds {
    pub fn new(post: Post) -> Self {
        // A watch that was held up has left stacks behind.
        post.tell(Body::Tallies(Tallies {
            event: post.event,
            are_last: true,
            ..Tallies::default()
        }));
        let [on_passes, on_stacks, on_tasks] =
            [60.0, 16.0, 20.0].map(|parts| Spending::within(post.cores / parts));
        Self {
            pace: Pace::from(post.host.monotonic_ns()),
            is_planned: false,
            round: 0,
            newcomers: 0,
            forgotten: post.counts.missed(Miss::Forgotten).get(),
            threads: HashMap::default(),
            processes: HashMap::default(),
            books: Books::default(),
            habits: Habits::default(),
            is_pressed: false,
            on_passes,
            on_stacks,
            on_tasks,
            post,
        }
    }

    /// Returns the time that went into stacks.
    fn pass(&mut self, kernel: &mut dyn Surveyor) -> u64 {
        let mut stacks_ns = 0;
        while let Some(seen) = kernel.next() {
            let glance = match &seen {
                Seen::Glance(glance) => *glance,
                Seen::Sighting(thread) => thread.glance,
            };
            let new = || Process { ticket: host::random::fraction(), ..Process::default() };
            let process = self.processes.entry(glance.pid).or_insert_with(new);
            (process.round, process.threads[0]) = (self.round, process.threads[0] + 1);
            process.tasks.is_current &= glance.kind == kind::UNCHANGED;
            match (seen, glance.kind) {
                (Seen::Sighting(thread), _) => {
                    let start_ns = rough_thread_cpu_ns();
                    self.sighted(&thread, kernel);
                    stacks_ns += rough_thread_cpu_ns().saturating_sub(start_ns);
                    if self.post.outbox.is_closed() {
                        break;
                    }
                }
                (_, kind::UNCHANGED) => match self.threads.get_mut(&glance.tid) {
                    Some(Thread { round, tally, .. }) => {
                        (*round, tally.samples) = (self.round, tally.samples + 1);
                        tally.weight += self.pace.weight_ns;
                    }
                    None => kernel.note(glance.tid, 0),
                },
                (_, kind::WITHHELD) => process.known = None,
                _ => {}
            }
        }
        stacks_ns
    }

    fn sighted(&mut self, thread: &Sighting, kernel: &dyn Surveyor) {
        let (post, pid) = (&self.post, thread.glance.pid);
        let (time_ns, process) = (post.host.monotonic_ns(), self.processes.entry(pid).or_default());
        process.switches[0] += thread.switches;
        if thread.is_withheld != 0 {
            process.known = None;
            if std::mem::replace(&mut process.introduced_in, self.round) != self.round {
                post.send(introduction(thread, post.event), time_ns, || true);
            }
            return post.counts.missed(Miss::Unread).add(1);
        }
        // To read a sleeping program's files must not take what the running ones need.
        let is_newcomer = process.known.is_none() && !process.has_run && LEDGER.is_open();
        let must_wait = is_newcomer && (self.newcomers >= NEWCOMERS || !LEDGER.is_calm());
        if must_wait || LEDGER.holds_back(pid, Work::Stacks) {
            return post.counts.missed(Miss::Unread).add(1);
        }
        let turn = match process.threads[1] {
            _ if !self.is_pressed => Some(Turn::PLAIN),
            0 => (process.ticket * (FIRST_LOOK_ODDS as f64) < 1.0)
                .then_some(Turn { looks: FIRST_LOOK_ODDS, idleness: None }),
            _ => self.habits.turn(thread, self.round),
        };
        let Some(Turn { looks, idleness }) = turn else { return };
        let _bill = LEDGER.bill_if_slow(pid, Work::Stacks);
        self.newcomers += u32::from(is_newcomer);
        if process.known.is_none_or(|(_, run)| run != thread.process) {
            process.attached.follow(&post.register, pid);
            process.tasks.close(&mut self.books);
            (process.refreshes, process.known_since_ns) = (Retry::default(), time_ns);
            process.refreshes.put_off(time_ns);
        }
        process.known = Some((subject_of(thread, post.event), thread.process));
        let Some(mut sample) = read_thread(post, kernel, thread, &mut process.attached) else {
            return;
        };
        sample.idleness = idleness;
        let (subject, tally) = (&mut sample.subject, self.books.open());
        (subject.role, subject.state) = (Role::Held(tally.id), states::of_thread(thread));
        subject.period = self.pace.weight_ns.saturating_mul(thread.weight * looks) / UNIT_WEIGHT;
        if post.window.is_some() && process.threads.iter().any(|&count| count > MAX_NAMED_THREADS) {
            subject.thread_name = TaskName::default();
        }
        self.on_stacks.add(NEW_STACK_NS);
        if post.send(sample, time_ns, || true) {
            kernel.note(thread.glance.tid, thread.note);
            let held = Thread { pid, note: thread.note, round: self.round, tally };
            self.threads
                .insert(thread.glance.tid, held)
                .into_iter()
                .for_each(|old| self.books.close(old.tally));
        }
    }

    /// Lets go of what the pass has not seen as it was, and marks what is to be read again.
    fn review(&mut self, kernel: &dyn Surveyor) {
        let Self { post, books, round, .. } = self;
        let (now_ns, mut is_any_due) = (post.host.monotonic_ns(), false);
        let has_forgotten = post.counts.missed(Miss::Forgotten).has_changed(&mut self.forgotten);
        self.processes
            .extract_if(|_, it| it.round != *round)
            .for_each(|(_, mut it)| it.tasks.close(books));
        for (&pid, process) in &mut self.processes {
            let ([threads, last_threads], [switches, last_switches]) =
                (process.threads, process.switches);
            process.has_run |= last_threads != 0 && switches != last_switches;
            process.tasks.is_current &= threads == last_threads;
            (process.threads, process.switches, process.to_refresh) =
                ([0, threads], [0, switches], 0);
            if process.attached.follow(&post.register, pid) || has_forgotten {
                process.to_refresh = u32::MAX;
            } else if now_ns < process.known_since_ns + REFRESHING_NS
                && process.known.is_some()
                && process.refreshes.is_due(now_ns)
            {
                process.refreshes.put_off(now_ns);
                process.to_refresh = MAX_REFRESHED;
            }
            if process.to_refresh > 0 {
                process.tasks.close(books);
                is_any_due = true;
            }
        }
        self.threads
            .extract_if(|_, thread| thread.round != *round)
            .for_each(|(_, thread)| books.close(thread.tally));
        if !is_any_due {
            return;
        }
        for (&tid, thread) in &self.threads {
            if let Some(process) =
                self.processes.get_mut(&thread.pid).filter(|it| it.to_refresh > 0)
            {
                process.to_refresh -= 1;
                kernel.note(tid, thread.note | STALE);
            }
        }
    }

    fn look_at_tasks(&mut self) {
        for process in self.processes.values_mut().filter(|process| process.round == self.round) {
            if let (Some((subject, run)), Some(outside)) =
                (process.known, &mut process.attached.outside)
                && let Some(name) = outside.task_name()
                && !LEDGER.holds_back(subject.pid, Work::Stacks)
                && !self.post.outbox.is_closed()
            {
                // The thread that was sighted may have ended.
                let subject = Subject {
                    tid: subject.pid,
                    thread_name: TaskName::new(name.as_bytes()),
                    ..subject
                };
                let place = Place { subject, run, outside: &mut **outside };
                process.tasks.round(
                    &self.post,
                    place,
                    self.pace.weight_ns,
                    &mut self.books,
                    &mut self.on_tasks,
                );
            }
        }
    }

    fn plan(&mut self) {
        let least_ns =
            [&mut self.on_passes, &mut self.on_stacks, &mut self.on_tasks].map(Spending::settle);
        let asked_ns = 1e9 / self.post.frequency as f64;
        let length_ns = least_ns.into_iter().fold(asked_ns, f64::max);
        self.is_pressed = LEDGER.is_open() && least_ns[1] > asked_ns;
        self.pace.plan(
            self.post.host.monotonic_ns(),
            length_ns / self.post.share(),
            host::random::fraction(),
        );
    }

    /// Whether the next round may end in another window than this one.
    fn is_last_of_window(&self, this_ns: u64) -> bool {
        const LONG_ROUND_NS: u64 = 20_000_000;
        let window_ns = self.post.window.map_or(LONGEST_PAYMENT_NS, |it| it.as_nanos() as u64);
        let parts = window_ns.div_ceil(LONGEST_PAYMENT_NS);
        let part_of = |ns| self.post.host.to_unix_ns(ns) as u64 / (window_ns / parts);
        part_of(this_ns) != part_of(self.pace.due_ns + LONG_ROUND_NS)
    }

    fn tell(&mut self, pays_all: bool) {
        if pays_all {
            self.threads.values_mut().for_each(|thread| self.books.pay(&mut thread.tally));
            self.processes.values_mut().for_each(|process| process.tasks.pay(&mut self.books));
        }
        if !self.books.due.is_empty() {
            let entries = std::mem::take(&mut self.books.due);
            self.post.tell(Body::Tallies(Tallies {
                event: self.post.event,
                entries,
                are_last: false,
            }));
        }
    }
}

impl Watch for Rounds {
    fn due_ns(&mut self) -> u64 {
        if !std::mem::replace(&mut self.is_planned, true) {
            self.plan();
        }
        self.pace.due_ns
    }

    fn round(&mut self, kernel: &mut dyn Surveyor) {
        let start_ns = thread_cpu_ns();
        (self.round, self.newcomers) = (self.round.wrapping_add(1), 0);
        if self.post.begin(kernel) {
            let stacks_ns = self.pass(kernel);
            self.on_stacks.add(stacks_ns);
            let tasks_start_ns = thread_cpu_ns();
            self.look_at_tasks();
            let tasks_ns = thread_cpu_ns() - tasks_start_ns;
            if self.post.outbox.is_closed() {
                return;
            }
            self.review(kernel);
            self.habits.end_round(self.round);
            self.on_passes.add((thread_cpu_ns() - start_ns - tasks_ns).saturating_sub(stacks_ns));
        }
        let planned_ns = self.pace.due_ns;
        self.plan();
        self.tell(self.is_last_of_window(planned_ns));
    }

    fn finish(&mut self, _: &mut dyn Surveyor) {
        self.tell(true);
    }
}
