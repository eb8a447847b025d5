//! Passes over all processes for their sizes, and has each one probed and read.

use std::sync::Arc;

use foldhash::HashMap;
use host::clock::thread_cpu_ns;
use model::{Body, Event, MemoryNote, Pid, Resident, Role, SECOND_NS, Sample, Subject, TaskName};
use pilotlight_ebpf::events::memory::Pages;
use pilotlight_ebpf::survey::Sighting;

use super::go::Limits;
use super::offer::Offer;
use super::process::{Context, Notices, Process};
use crate::binary::BinaryId;
use crate::events::source::MemoryTuning;
use crate::ledger::{LEDGER, Work};
use crate::survey::{Post, Seen, Surveyor, Watch, introduction, subject_of};

const LONGEST_READING_NS: u64 = 10 * SECOND_NS;
/// Of Go's buckets, for each event: for ever, and for a recording.
const MOST_STACKS: [usize; 2] = [256, 8192];
/// The same, of the least time between two looks at one process.
const LEAST_PAUSE_NS: [u64; 2] = [SECOND_NS, SECOND_NS / 50];
/// The same, of what all readings of buckets may use.
const MOST_CORES: [f64; 2] = [0.0002, 0.1];
const COST_CHECK_NS: u64 = SECOND_NS / 20;
/// Under a budget, so many processes are met in one pass, and the next follows soon.
const NEWCOMERS: usize = 64;
const MAX_BUCKETS: usize = 1 << 19;
const MAX_FILES: usize = 1 << 13;
const MAX_PROCESSES: usize = 1 << 15;

pub struct Watcher {
    post: Post,
    tuning: MemoryTuning,
    processes: HashMap<Pid, Process>,
    offers: HashMap<BinaryId, Arc<Offer>>,
    notices: Notices,
    pass: u32,
    pass_due_ns: u64,
    reading_due_ns: u64,
    buckets_due_ns: u64,
    round_ns: u64,
}

impl Watcher {
    pub fn new(post: Post, tuning: MemoryTuning) -> Self {
        let (processes, offers, notices) = Default::default();
        post.files.forget_all();
        let mut watcher = Self {
            post,
            tuning,
            processes,
            offers,
            notices,
            pass: 0,
            pass_due_ns: 0,
            reading_due_ns: 0,
            buckets_due_ns: 0,
            round_ns: 0,
        };
        watcher.reading_due_ns = watcher.post.started_ns + watcher.period_ns().min(SECOND_NS) / 2;
        watcher
    }

    fn is_recording(&self) -> bool {
        self.post.window.is_none()
    }

    fn period_ns(&self) -> u64 {
        let window_ns = self.post.window.map_or(LONGEST_READING_NS / 2, |it| it.as_nanos() as u64);
        window_ns / window_ns.div_ceil(LONGEST_READING_NS)
    }

    /// Shortly before each window ends.
    fn plan_reading(&mut self, now_ns: u64) {
        let period_ns = self.period_ns();
        let phase_ns = (self.post.host.to_unix_ns(now_ns) as u64 + period_ns / 8) % period_ns;
        self.reading_due_ns = now_ns + period_ns - phase_ns;
    }

    fn has_stacks(&self) -> bool {
        [Event::HEAP, Event::ALLOC].iter().any(|name| self.tuning.event(name).is_some())
    }

    fn each_process(
        &mut self,
        kernel: &dyn Surveyor,
        mut work: impl FnMut(Pid, &mut Process, &mut Context),
    ) {
        let Some(prober) = kernel.prober() else { return };
        let mut context =
            Context { post: &self.post, tuning: self.tuning, prober, notices: &mut self.notices };
        for (&pid, process) in
            self.processes.iter_mut().take_while(|_| !self.post.outbox.is_closed())
        {
            work(pid, process, &mut context);
        }
    }

    fn end(&mut self, pid: Pid) {
        self.processes
            .remove(&pid)
            .into_iter()
            .for_each(|process| process.end(pid, &mut self.notices));
    }

    fn take_news(&mut self, kernel: &dyn Surveyor) {
        if self.offers.len() > MAX_FILES {
            self.offers.clear();
        }
        for (pid, mut news) in self.post.files.take() {
            if news.is_fresh {
                self.end(pid);
            }
            let (Some(prober), true) =
                (kernel.prober(), self.has_stacks() && self.processes.len() < MAX_PROCESSES)
            else {
                continue;
            };
            // Most have ended by now, and are only noted if they have not.
            if !self.post.host.exists(pid) {
                continue;
            }
            let process = self.processes.entry(pid).or_default();
            // It may be within its `exec` during the next pass.
            process.grace = self.pass.wrapping_add(1);
            process.is_young |= news.is_fresh && !news.is_copy;
            let _bill = LEDGER.bill_if_slow(pid, Work::Stacks);
            // V8 maps a part of its file a second time.
            news.files.sort_by_key(|file| std::cmp::Reverse(file.bytes()));
            for file in news.files {
                let known = self.offers.get(&file.binary.id).cloned();
                let Some(offer) =
                    known.or_else(|| Offer::of(&file.binary, self.tuning).map(Arc::new))
                else {
                    continue;
                };
                self.offers.insert(file.binary.id, offer.clone());
                process.add(file, offer);
            }
            process.probe(
                pid,
                &mut Context {
                    post: &self.post,
                    tuning: self.tuning,
                    prober,
                    notices: &mut self.notices,
                },
            );
            if process.has_buckets() && process.known.is_none() {
                self.pass_due_ns = 0;
            }
        }
    }

    /// Returns whether some have had to wait.
    fn pass(&mut self, kernel: &mut dyn Surveyor) -> bool {
        self.pass = self.pass.wrapping_add(1);
        let mut newcomers = 0;
        while let Some(seen) = kernel.next() {
            let Seen::Sighting(sighting) = seen else { continue };
            let pid = sighting.glance.pid;
            let last = self.processes.get(&pid).map(|process| process.pass);
            if last == Some(self.pass) {
                continue;
            }
            if sighting.is_withheld != 0 {
                self.post.send(
                    introduction(&sighting, self.post.event),
                    self.post.host.monotonic_ns(),
                    || true,
                );
            }
            let is_new =
                self.processes.get(&pid).is_none_or(|it| it.known.is_none() && !it.has_offers());
            newcomers += usize::from(is_new && LEDGER.is_open());
            let is_met = sighting.is_withheld == 0 && (!is_new || newcomers <= NEWCOMERS);
            if last.is_some() || self.processes.len() < MAX_PROCESSES {
                let process = self.processes.entry(pid).or_default();
                process.pass = self.pass;
                if sighting.glance.tid != pid {
                    process.lose_leader(pid, &self.post, &mut self.notices);
                }
                process.known = is_met.then(|| (self.post.tell_size(&sighting), sighting.process));
            }
        }
        let unseen = self
            .processes
            .iter()
            .filter(|(_, process)| ![process.pass, process.grace].contains(&self.pass));
        Vec::from_iter(unseen.map(|(&pid, _)| pid)).into_iter().for_each(|pid| self.end(pid));
        self.processes
            .values()
            .any(|it| it.known.is_none() && (it.pass == self.pass || it.has_buckets()))
    }

    fn read_buckets(&mut self, kernel: &dyn Surveyor, is_last: bool) {
        let (now_ns, kind) = (self.post.host.monotonic_ns(), usize::from(self.is_recording()));
        let cores = (self.post.cores * self.post.share() / 40.0).min(MOST_CORES[kind]);
        let sharing =
            self.processes.values().filter(|process| process.has_buckets()).count() as f64;
        let (mut first_due_ns, mut known) =
            (u64::MAX, self.processes.values().map(Process::bucket_count).sum::<usize>());
        self.each_process(kernel, |_, process, context| {
            if process.has_buckets() && (is_last || process.go_due_ns <= now_ns) {
                let new_buckets = MAX_BUCKETS.saturating_sub(known).min(MAX_BUCKETS / 2);
                known -= process.bucket_count();
                let cost_ns = process
                    .read_buckets(Limits { stacks: MOST_STACKS[kind], new_buckets }, context);
                known += process.bucket_count();
                let pause_ns = (cost_ns as f64 * sharing / cores) as u64;
                process.go_due_ns =
                    now_ns + pause_ns.clamp(LEAST_PAUSE_NS[kind], 12 * LONGEST_READING_NS);
            }
            if process.has_buckets() {
                first_due_ns = first_due_ns.min(process.go_due_ns);
            }
        });
        self.buckets_due_ns = first_due_ns;
    }

    fn look(&mut self, kernel: &mut dyn Surveyor, is_last: bool) {
        self.take_news(kernel);
        let (now_ns, start_ns) = (self.post.host.monotonic_ns(), thread_cpu_ns());
        self.round_ns = now_ns;
        let is_reading = is_last || now_ns >= self.reading_due_ns;
        let has_passed = (is_reading || now_ns >= self.pass_due_ns) && self.post.begin(kernel);
        if has_passed {
            let some_wait = self.pass(kernel);
            let pause_ns = (100 * (thread_cpu_ns() - start_ns)).max(if self.is_recording() {
                COST_CHECK_NS
            } else {
                SECOND_NS / 2
            });
            let is_hurried = self.is_recording() || some_wait;
            self.pass_due_ns = if is_hurried { now_ns + pause_ns } else { u64::MAX };
        } else if now_ns >= self.pass_due_ns {
            self.pass_due_ns = now_ns + COST_CHECK_NS;
        }
        self.read_buckets(kernel, is_last);
        self.each_process(kernel, |pid, process, context| {
            if process.probe_due_ns.is_some_and(|due_ns| due_ns <= now_ns) && !is_last {
                process.probe(pid, context);
            }
            process.check_cost(pid, context);
        });
        if has_passed {
            self.post.tell(Body::Memory(MemoryNote::Pass { is_reading }));
        }
        if is_reading {
            self.plan_reading(now_ns + self.period_ns() / 100);
        }
    }
}

impl Post {
    /// Returns who the process is.
    fn tell_size(&self, process: &Sighting) -> Subject {
        let subject = Subject {
            thread_name: TaskName::default(),
            in_kernel: false,
            ..subject_of(process, self.event)
        };
        // Taken first, so that the size is never older than the heap that it is set against.
        let time_ns = self.host.monotonic_ns();
        // BPF misses what each CPU has yet to report, which for a small process is all. Only it tells shared pages.
        let pages = match host::procfs::resident_pages(subject.tid) {
            Some([all, backed]) if all > 0 => {
                let shared = process.pages.shared.min(backed);
                Pages { anonymous: all.saturating_sub(backed), file: backed - shared, shared }
            }
            _ => process.pages,
        };
        let role = Role::Size(Resident::of(pages, rustix::param::page_size() as u64));
        let sample = Sample {
            subject: Subject { role, ..subject },
            run: Some(process.process),
            ..Sample::default()
        };
        self.send(sample, time_ns, || true);
        subject
    }
}

impl Watch for Watcher {
    fn due_ns(&mut self) -> u64 {
        let has_costs = self.processes.values().any(Process::has_dear_probes);
        let check_ns = if has_costs { self.round_ns + COST_CHECK_NS } else { u64::MAX };
        let probes = self.processes.values().filter_map(|process| process.probe_due_ns);
        probes
            .chain([self.pass_due_ns, self.buckets_due_ns, check_ns])
            .fold(self.reading_due_ns, u64::min)
    }

    fn round(&mut self, kernel: &mut dyn Surveyor) {
        self.look(kernel, false);
    }

    fn finish(&mut self, kernel: &mut dyn Surveyor) {
        self.post.files.take();
        self.look(kernel, true);
        self.processes.drain().for_each(|(pid, process)| process.end(pid, &mut self.notices));
    }
}
