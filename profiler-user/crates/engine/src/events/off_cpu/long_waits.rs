//! Reads the stacks of long waits that got none as they began, or began before we did.

use foldhash::HashMap;
use model::{Pid, Role, SECOND_NS};
use pilotlight_ebpf::events::off_cpu::LONG_NS;
use pilotlight_ebpf::survey::Sighting;

use crate::survey::{Attached, Post, Seen, Spending, Surveyor, Watch, introduction, read_thread};

/// The engine examines a process that is introduced within this time.
const EXAMINATION_NS: u64 = SECOND_NS / 10;
const MAX_THREADS: usize = 1 << 16;
const MAX_PROCESSES: usize = 1 << 12;

pub struct LongWaits {
    post: Post,
    /// With when each was introduced.
    processes: HashMap<Pid, (Attached, u64)>,
    spending: Spending,
    /// The threads that the first pass found asleep with no switch that we saw, and their switches.
    from_before: HashMap<Pid, u64>,
    rounds: u64,
    due_ns: u64,
}

impl LongWaits {
    pub fn new(post: Post) -> Self {
        let spending = Spending::within(post.cores / 10.0);
        Self {
            post,
            processes: HashMap::default(),
            spending,
            from_before: HashMap::default(),
            rounds: 0,
            due_ns: 0,
        }
    }

    fn pass(&mut self, kernel: &mut dyn Surveyor, is_last: bool) {
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
        }
        if !self.post.begin(kernel) {
            return;
        }
        while let Some(Seen::Sighting(thread)) = kernel.next() {
            self.adopt(&thread, kernel, is_last);
            if self.post.outbox.is_closed() {
                return;
            }
        }
    }

    fn adopt(&mut self, thread: &Sighting, kernel: &dyn Surveyor, is_last: bool) {
        let (post, pid) = (&self.post, thread.glance.pid);
        let time_ns = post.host.monotonic_ns();
        // A thread that has never left a CPU is new.
        if self.rounds == 0
            && thread.age_ns == 0
            && thread.switches > 0
            && self.from_before.len() < MAX_THREADS
        {
            self.from_before.insert(thread.glance.tid, thread.switches);
        }
        let is_from_before = self.from_before.get(&thread.glance.tid) == Some(&thread.switches);
        let (attached, introduced_ns) = self.processes.entry(pid).or_default();
        attached.follow(&post.register, pid);
        // Its stack is read only once, so its runtime must be known by then.
        let is_stranger = is_from_before && attached.outside.is_none() && *introduced_ns == 0;
        if is_stranger || (thread.is_withheld != 0 && time_ns > *introduced_ns + EXAMINATION_NS) {
            post.send(introduction(thread, post.event), time_ns, || true);
            *introduced_ns = time_ns;
        }
        let is_examined = is_last || !is_from_before || time_ns > *introduced_ns + EXAMINATION_NS;
        // It is seen again in the next pass.
        if thread.is_withheld != 0 || !is_examined || !post.outbox.has_room() {
            return;
        }
        let Some(mut sample) = read_thread(post, kernel, thread, attached) else { return };
        let age_ns = if is_from_before { time_ns - post.started_ns } else { thread.age_ns };
        // If it ends before it is long, the lottery has spoken for it, and it weighs nothing.
        (sample.subject.role, sample.subject.state) =
            (Role::Ongoing { age_ns }, thread.is_runnable as u8);
        post.send(sample, time_ns, || kernel.claim(thread));
    }
}

impl Watch for LongWaits {
    fn due_ns(&mut self) -> u64 {
        self.due_ns
    }

    fn round(&mut self, kernel: &mut dyn Surveyor) {
        let start_ns = host::clock::thread_cpu_ns();
        self.pass(kernel, false);
        self.spending.add(host::clock::thread_cpu_ns() - start_ns);
        self.rounds += 1;
        // Where a wait can have its stack taken as it ends, only those that go on for long are sought.
        let wanted_ns = match (kernel.has_all_hooks(), self.post.window) {
            (false, _) => LONG_NS / 2,
            (true, None) => EXAMINATION_NS,
            (true, Some(window)) => (window.as_nanos() as u64 / 4).min(SECOND_NS),
        };
        let interval_ns = self.spending.settle().max(wanted_ns as f64) / self.post.share();
        self.due_ns = self.post.host.monotonic_ns() + (interval_ns as u64).min(10 * SECOND_NS);
    }

    fn finish(&mut self, kernel: &mut dyn Surveyor) {
        self.pass(kernel, true);
    }
}
