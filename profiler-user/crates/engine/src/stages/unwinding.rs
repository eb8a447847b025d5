//! The first stage: replays records in time order, so that each sample is unwound with the
//! mappings of its own moment.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use host::Host;
use model::{
    Body, Counts, Ending, Every, Loss, Pid, Record, Region, Role, SECOND_NS, Sample, Subject,
    Truncation,
};

use super::batches::{Batch, Item, RawParts, Unwound, UnwoundBatch};
use super::config::{Config, Feed, Outlets};
use super::publishing::Publishing;
use super::walk::{Walk, Walked};
use crate::arch::Processor;
use crate::binary::RecordedFiles;
use crate::events::{EventSpec, Pairing, Source};
use crate::ledger::{LEDGER, Work};
use crate::process::{Code, Gate, Mapping, Processes, Trust, VerdictWriter};
use crate::request::{NameRules, Requests, SourcesWriter};
use crate::runtime::{Loan, Register, Runtimes, SettingsWriter, Suspect};
use crate::survey::FileBoard;
use crate::unwind::{BinarySet, Place, SpaceAt, TableWriter, Tables, Unwinder, UserStack};

/// The caches of all runtimes get this part of the memory budget, or without one these bytes.
const RUNTIMES_PART: u64 = 8;
const RUNTIMES_BYTES: u64 = 128 << 20;

/// The kernel's side of what a live run has learned.
pub struct KernelMaps {
    /// Samples are so few that most code is met only once.
    pub is_leisurely: bool,
    /// Absent when the kernel does not walk stacks.
    pub tables: Option<Box<dyn TableWriter>>,
    pub runtimes: SettingsWriter,
    pub requests: SourcesWriter,
    pub verdicts: VerdictWriter,
}

pub struct Unwinding {
    host: &'static dyn Host,
    processor: &'static dyn Processor,
    processes: Processes,
    /// Absent while a walk has it.
    unwinder: Option<Box<Unwinder>>,
    tables: Option<Tables>,
    /// Records that wait for earlier ones, each mapping with its file if it is followed.
    waiting: Vec<(Record, Option<Code>)>,
    /// The rest of the batch that has begun, what it has given so far, and whether that has room.
    due: std::vec::IntoIter<(Record, Option<Code>)>,
    out: UnwoundBatch,
    has_room: bool,
    has_launched: bool,
    before_exec: Option<Pid>,
    sweeps: Every,
    sheddings: u64,
    /// For each event.
    pairings: Vec<Option<Box<dyn Pairing>>>,
    gate: Option<Gate>,
    runtimes: Option<Runtimes>,
    requests: Option<Requests>,
    /// Present when an event reads threads from outside.
    register: Option<Arc<Register>>,
    /// Present when an event probes them.
    publishing: Option<Publishing>,
    keeps_raw_parts: bool,
    counts: Arc<Counts>,
}

impl Unwinding {
    pub fn new(config: &Config, outlets: &Outlets, counts: Arc<Counts>) -> Self {
        const LONGEST: Duration = Duration::from_secs(10);
        let (processes, pairings) = match &config.feed {
            Feed::Recording { search, .. } => {
                (Processes::of_recording(RecordedFiles::new(search.clone())), Vec::new())
            }
            Feed::Live(host) => {
                let linger = config.window.map_or(LONGEST, |window| LONGEST.min(window / 2));
                let interval = config.window.map(|window| LONGEST.min(window));
                let pairings = config.events.iter().map(|it| match it.source {
                    Source::Companion => None,
                    _ => it.kind.pairing(*host, config.tuning, interval),
                });
                (Processes::new(*host, linger), pairings.collect())
            }
        };
        Self {
            host: config.host(),
            processor: config.processor(),
            processes,
            unwinder: None,
            tables: None,
            waiting: Vec::new(),
            due: Default::default(),
            out: UnwoundBatch::default(),
            has_room: true,
            has_launched: false,
            before_exec: None,
            sweeps: Every::new(SECOND_NS / 2),
            sheddings: 0,
            pairings,
            gate: None,
            runtimes: None,
            requests: None,
            register: config.events.iter().any(|it| it.program().is_some()).then(Arc::default),
            publishing: config
                .events
                .iter()
                .filter_map(EventSpec::program)
                .any(|it| it.probes)
                .then(|| Publishing::new(config.window.is_none())),
            keeps_raw_parts: !outlets.streams.is_empty(),
            counts,
        }
    }

    /// From now on the kernel is taught code and runtimes, and told whom it may read.
    pub fn connect(&mut self, config: &Config, maps: KernelMaps) {
        self.tables =
            maps.tables.map(|writer| Tables::new(writer, maps.is_leisurely, self.counts.clone()));
        let register = self.register().unwrap_or_default();
        self.runtimes = Some(Runtimes::new(self.host, maps.runtimes, register.clone()));
        let fixed = config.fixed_labels.iter().map(|(name, _)| name.clone()).collect();
        let rules = NameRules { dropped: config.dropped_labels.clone(), fixed };
        self.requests = config
            .reads_requests()
            .then(|| Requests::new(self.host, rules, maps.requests, register, self.counts.clone()));
        self.gate = config.scope.clone().map(|scope| Gate::new(self.host, scope, maps.verdicts));
    }

    pub fn register(&self) -> Option<Arc<Register>> {
        self.register.clone()
    }

    pub fn file_board(&self) -> Arc<FileBoard> {
        self.publishing.as_ref().map(|it| it.board.clone()).unwrap_or_default()
    }

    /// For a process that was started for profiling, and counts from its `exec`.
    pub fn await_exec_of(&mut self, pid: Pid) {
        (self.has_launched, self.before_exec) = (true, Some(pid));
    }

    pub fn read_running(&mut self, pids: &[Pid]) {
        for &pid in pids {
            if self.gate.as_mut().is_none_or(|gate| gate.includes(pid, self.host.monotonic_ns())) {
                let process = self.processes.known_or_read(pid, pid);
                let Some(runtimes) = &mut self.runtimes else { continue };
                process.space.mappings().iter().for_each(|mapping| runtimes.mapped(pid, mapping));
                // Without a budget, the first look at a thread is to find its runtime known.
                if self.register.is_some() && self.counts.budget.cpu_ns_per_second.get() == 0 {
                    runtimes.sampled(pid, process);
                    self.requests.iter_mut().for_each(|it| it.sampled(pid, pid, process));
                }
            }
        }
        self.register.iter().for_each(|register| register.set_ready());
    }

    /// A whole batch, on the caller's thread.
    pub fn take(&mut self, batch: Batch) -> UnwoundBatch {
        self.begin(batch, true);
        while let Some(walk) = self.next_walk() {
            self.complete(walk.run());
        }
        self.end()
    }

    /// Without `has_room` in the next stage, samples are counted as lost.
    pub fn begin(&mut self, Batch { mut records, complete_until_ns }: Batch, has_room: bool) {
        if let Some(gate) = &mut self.gate {
            gate.filter(&mut records);
        }
        self.open_files(records);
        self.waiting.sort_by_key(|(record, _)| record.time_ns);
        let due = self.waiting.partition_point(|(record, _)| record.time_ns <= complete_until_ns);
        let later = self.waiting.split_off(due);
        self.due = std::mem::replace(&mut self.waiting, later).into_iter();
        (self.out.complete_until_ns, self.has_room) = (complete_until_ns, has_room);
    }

    /// Replays the batch up to its next sample.
    pub fn next_walk(&mut self) -> Option<Walk> {
        while let Some((Record { time_ns, body }, code)) = self.due.next() {
            match body {
                Body::Sample(sample) if sample.subject.role == Role::Introduction => {
                    if let Some(Walk { unwinder, loan, .. }) = self.prepare(*sample, time_ns) {
                        self.put_back(unwinder, loan);
                    }
                }
                Body::Sample(sample) if self.before_exec == Some(sample.subject.pid) => {
                    self.counts.before_exec.add(sample.subject.role.is_sample().into())
                }
                Body::Sample(sample) if !self.has_room && sample.subject.role.is_sample() => {
                    self.counts.lost(Loss::SymbolBacklog).add(1)
                }
                Body::Sample(sample) => {
                    if let Some(walk) = self.prepare(*sample, time_ns) {
                        return Some(walk);
                    }
                }
                Body::Ended(subject) => self.ended(*subject, time_ns),
                Body::Tallies(tallies) => {
                    if let Some(Some(pairing)) = self.pairings.get_mut(usize::from(tallies.event)) {
                        pairing.tally(tallies, time_ns, &mut self.out, &self.counts);
                    }
                }
                Body::Memory(note) => {
                    self.pairings
                        .iter_mut()
                        .flatten()
                        .for_each(|it| it.note(note, time_ns, &mut self.out, &self.counts));
                }
                Body::Mapped { pid, tid, region } => match code {
                    Some(code) => self.map(pid, tid, &region, code, time_ns),
                    None => self.processes.pass_over(pid, &region, time_ns),
                },
                Body::Exec { pid } => {
                    self.before_exec.take_if(|launched| *launched == pid);
                    self.processes.exec(pid);
                    self.begin_program(pid);
                }
                Body::Hidden { pid } => {
                    self.before_exec.take_if(|launched| *launched == pid);
                    self.processes.forget(pid);
                    self.begin_program(pid);
                }
                Body::Forked { parent, child, .. }
                    if self.has_launched && parent == std::process::id() =>
                {
                    self.before_exec = Some(child);
                }
                Body::Forked { parent, parent_tid, child } => {
                    let _bill = LEDGER.bill_if_slow(parent, Work::Stacks);
                    if LEDGER.holds_back(parent, Work::Stacks) {
                        self.processes.leave_unread(parent);
                    }
                    self.processes.fork(parent, parent_tid, child);
                    self.pairings.iter_mut().flatten().for_each(|it| it.begin_process(child, true));
                    if let Some(publishing) = &self.publishing {
                        publishing.forked(child, self.processes.known_or_read(child, child));
                    }
                    self.retire();
                    if let Some(runtimes) = &mut self.runtimes {
                        runtimes.forked(parent, child);
                    }
                }
                Body::ThreadEnded { pid, tid } => {
                    LEDGER.ended(tid);
                    self.processes.thread_ended(pid, tid);
                    self.pairings.iter_mut().flatten().for_each(|pairing| pairing.forget(tid));
                }
                Body::Gap => {
                    log::info!("records about processes were lost; reading /proc again");
                    self.counts.side_band_gaps.add(1);
                    self.before_exec = None;
                    self.processes.gap(time_ns..self.out.complete_until_ns);
                    // With no time, it comes from a full queue, which drops ends too.
                    if time_ns == 0 {
                        self.pairings.iter_mut().flatten().for_each(|pairing| pairing.forget_all());
                    }
                }
                Body::Kernel(change) => self.out.items.push(Item::Kernel(change)),
            }
            self.retire();
        }
        None
    }

    pub fn end(&mut self) -> UnwoundBatch {
        let complete_until_ns = self.out.complete_until_ns;
        let fresh = UnwoundBatch { complete_until_ns, ..UnwoundBatch::default() };
        let mut out = std::mem::replace(&mut self.out, fresh);
        if self.has_room {
            self.pairings.iter_mut().flatten().for_each(|it| it.count_unfinished(false, &mut out));
        }
        if self.sweeps.is_due(self.host.monotonic_ns()) {
            if self.counts.budget.sheddings.has_changed(&mut self.sheddings) {
                self.unwinder = None;
                if let Some(runtimes) = &mut self.runtimes {
                    runtimes.drop_caches();
                }
            }
            self.processes.sweep(complete_until_ns, &self.counts);
            self.retire();
        }
        out
    }

    pub fn last_batch(&mut self) -> UnwoundBatch {
        let mut last = std::mem::take(&mut self.out);
        self.pairings.iter_mut().flatten().for_each(|it| it.count_unfinished(true, &mut last));
        last
    }

    pub fn complete(&mut self, walked: Walked) {
        let (unwound, binaries) = self.conclude(walked);
        match self.pairings.get_mut(usize::from(unwound.subject.event)) {
            Some(Some(pairing)) => pairing.take(unwound, binaries, &mut self.out, &self.counts),
            _ => {
                self.out.binaries.extend(binaries);
                self.out.items.push(Item::Sample(unwound));
            }
        }
    }

    /// For a walk that will not be completed.
    pub fn give_up_on(&mut self, suspect: Arc<Suspect>) {
        log::warn!(
            "process {} holds up a read of its memory; its runtime's frames go unnamed until it answers",
            suspect.pid
        );
        self.counts.lost(Loss::StalledRead).add(1);
        if let Some(runtimes) = &mut self.runtimes {
            runtimes.write_off(suspect);
        }
    }

    fn ended(&mut self, subject: Subject, time_ns: u64) {
        if let Some(Some(pairing)) = self.pairings.get_mut(usize::from(subject.event))
            && pairing.end(&subject, time_ns, &mut self.out)
            && let Some(walk) = self.prepare(Sample { subject, ..Sample::default() }, time_ns)
        {
            let (mut unwound, _) = self.conclude(walk.run());
            unwound.user.truncation = Some(Truncation::WaitNotSampled);
            self.counts.truncated(Truncation::WaitNotSampled).add(1);
            self.counts.taken_otherwise.add(1);
            self.out.items.push(Item::Sample(unwound));
        }
    }

    fn begin_program(&mut self, pid: Pid) {
        self.pairings.iter_mut().flatten().for_each(|it| it.begin_process(pid, false));
        self.publishing.iter().for_each(|it| it.board.begin(pid, false));
    }

    fn open_files(&mut self, records: Vec<Record>) {
        let fork = |record: &Record| match record.body {
            Body::Forked { parent, child, .. } => Some((child, parent)),
            _ => None,
        };
        let all = self.waiting.iter().map(|(record, _)| record).chain(&records);
        let parents: HashMap<Pid, Pid> = all.filter_map(fork).collect();
        for record in &records {
            if let Body::Forked { parent, child, .. } = record.body {
                LEDGER.forked(parent, child, record.time_ns);
            }
        }
        for record in records {
            let code = match record.body {
                Body::Mapped { pid, tid, ref region } if !LEDGER.holds_back(pid, Work::Stacks) => {
                    let (_bill, parent) = (LEDGER.bill(pid, Work::Stacks), parents.get(&pid));
                    Some(self.processes.open(pid, tid, parent.copied(), region, record.time_ns))
                }
                _ => None,
            };
            self.waiting.push((record, code));
        }
    }

    fn retire(&mut self) {
        for (pid, run) in self.processes.take_retired() {
            if let Some((tables, run)) = self.tables.as_mut().zip(run) {
                tables.disown(run);
            }
            if let Some(runtimes) = &mut self.runtimes {
                runtimes.forget(pid);
            }
            self.requests.iter_mut().for_each(|requests| requests.forget(pid));
        }
    }

    fn map(&mut self, pid: Pid, tid: Pid, region: &Region, code: Code, time_ns: u64) {
        let _bill = LEDGER.bill(pid, Work::Stacks);
        self.processes.about_to_map(pid, tid, &code);
        for mapping in self.processes.with_copies(pid, tid, Mapping::new(region, code, time_ns)) {
            let (process, range) = (self.processes.known_or_read(pid, tid), mapping.range.clone());
            if let Some(runtimes) = &mut self.runtimes {
                runtimes.mapped(pid, &mapping);
            }
            self.publishing.iter().for_each(|it| it.mapped(pid, &mapping));
            let taught = process.run.zip(self.tables.as_mut());
            let generation =
                taught.as_ref().and_then(|(run, it)| it.generation_covering(*run, &mapping));
            let replaces_code = process.space.insert(mapping, generation);
            if let (true, Some(_), Some((run, tables))) = (replaces_code, generation, taught) {
                tables.forget_range(run, &range);
            }
        }
    }

    /// Absent when a name that the process has only now told excludes it.
    fn prepare(&mut self, sample: Sample, time_ns: u64) -> Option<Walk> {
        let unwinder = self.unwinder.take().unwrap_or_else(|| Unwinder::new(self.processor).into());
        let Subject { pid, role, .. } = sample.subject;
        // Looks from outside meet every process at once, however few are taken.
        let bill = if role != Role::Plain && self.processes.is_being_introduced(pid, time_ns) {
            LEDGER.bill(pid, Work::Stacks)
        } else {
            LEDGER.bill_if_slow(pid, Work::Stacks)
        };
        let (space, withheld, loan) = (None, None, None);
        let mut walk =
            Walk { sample, time_ns, space, withheld, unwinder, loan, bill, is_over_budget: false };
        let subject = &walk.sample.subject;
        if let (Some(gate), Ending::Withheld) = (&mut self.gate, walk.sample.ending) {
            walk.withheld = Some(gate.labels(subject));
            return Some(walk);
        }
        let (process, trust) = self.processes.of_sample_within_budget(&walk.sample, time_ns);
        walk.is_over_budget = trust == Trust::OverBudget;
        walk.space = (trust == Trust::Full).then(|| process.space.clone());
        // An `exec` that went unreported has only now ended the last run.
        self.retire();
        if let Some((tables, run)) = self.tables.as_ref().zip(walk.sample.run)
            && tables.was_walked_with_disowned(run, walk.sample.generation)
        {
            walk.space = None;
        }
        let is_trusted = walk.space.is_some();
        let may_read = &mut |pid| self.gate.as_mut().is_none_or(|gate| gate.includes(pid, time_ns));
        let identity = self.processes.identify(&walk.sample, time_ns, may_read);
        if let Some((gate, identity)) = self.gate.as_mut().zip(identity)
            && gate.excludes_as(subject, identity, time_ns)
        {
            self.unwinder = Some(walk.unwinder);
            return None;
        }
        if let (Some(runtimes), Some(run), true) = (&mut self.runtimes, walk.sample.run, is_trusted)
        {
            let process = self.processes.known_or_read(subject.pid, subject.tid);
            self.publishing.iter().for_each(|it| it.sampled(subject.pid, subject.role, process));
            self.requests.iter_mut().for_each(|it| it.sampled(subject.pid, subject.tid, process));
            // Until now, the kernel may have been taught to follow frame pointers through its code.
            if runtimes.sampled(subject.pid, process)
                && let Some(tables) = &mut self.tables
            {
                tables.forget_process(run);
            }
            walk.loan = runtimes.lend(subject);
        }
        Some(walk)
    }

    fn put_back(&mut self, unwinder: Box<Unwinder>, loan: Option<Loan>) {
        self.unwinder = Some(unwinder);
        if let Some((runtimes, loan)) = self.runtimes.as_mut().zip(loan) {
            let limit_bytes = match self.counts.budget.memory_bytes.get() {
                0 => RUNTIMES_BYTES,
                budget => budget / RUNTIMES_PART,
            };
            runtimes.take_back(loan, limit_bytes as usize);
        }
    }

    fn conclude(&mut self, walked: Walked) -> (Unwound, BinarySet) {
        let Walked { walk, user, overlays, binaries, generated } = walked;
        let Walk { sample, time_ns, space, withheld, unwinder, loan, bill: _bill, .. } = walk;
        self.put_back(unwinder, loan);
        let Subject { pid, tid, role, .. } = sample.subject;
        let process = withheld.is_none().then(|| self.processes.known_or_read(pid, tid));
        let needs_user_space = matches!(sample.ending, Ending::Resume { .. });
        let is_from_outside = matches!(
            role,
            Role::Held(_) | Role::Tasks | Role::Ongoing { .. } | Role::Bucket { .. }
        ) || !role.is_sample();
        if let (Some(tables), Some(run), Some(space)) = (&mut self.tables, sample.run, &space)
            && process.as_ref().is_some_and(|process| !process.is_ending())
            // The kernel walks no stack that is read from outside.
            && !is_from_outside
        {
            if needs_user_space {
                let was_whole = user.truncation.is_none();
                tables.teach(run, &sample.user, SpaceAt { space, time_ns }, generated, was_whole);
            } else {
                tables.touch(run, &user.places, time_ns);
            }
        }
        if role.is_sample() {
            let place = match (is_from_outside, needs_user_space) {
                (true, _) => &self.counts.unwound_outside,
                (_, true) => &self.counts.unwound_in_user,
                _ => &self.counts.unwound_in_kernel,
            };
            place.add(1);
            count_sample(&self.counts, &sample.subject, &user, time_ns);
        }
        let request =
            self.requests.as_mut().map(|it| it.of_sample(&sample, time_ns)).unwrap_or_default();
        let raw = self.keeps_raw_parts.then(|| {
            let Sample { user, interrupted_registers, user_registers, stack, .. } = sample;
            let space = space.unwrap_or_default();
            Box::new(RawParts { user, space, interrupted_registers, user_registers, stack })
        });
        // A recording's PIDs are not this host's, and its samples have no run.
        let is_nameless = |(at, place): (usize, &Place)| {
            matches!(place, Place::Anonymous(_))
                && overlays.binary_search_by_key(&at, |it| it.at).is_err()
        };
        let has_generated_code =
            sample.run.is_some() && user.places.iter().enumerate().any(is_nameless);
        let jit_file = has_generated_code.then(|| process?.jit_file(&sample.subject, time_ns));
        let unwound = Unwound {
            jit_file: jit_file.flatten(),
            raw,
            time_ns,
            subject: sample.subject,
            run: sample.run,
            samples: 1,
            awaited: sample.awaited,
            idleness: sample.idleness,
            waker: None,
            labels: withheld.unwrap_or_else(|| self.processes.labels(&sample.subject, time_ns)),
            request,
            kernel: sample.kernel,
            foreign: sample.foreign,
            user,
            overlays,
        };
        (unwound, binaries)
    }
}

fn count_sample(counts: &Counts, subject: &Subject, user: &UserStack, time_ns: u64) {
    counts.by_event.get(usize::from(subject.event)).into_iter().for_each(|count| count.add(1));
    if let Some(reason) = user.truncation {
        let (pid, frames) = (subject.pid, user.places.len());
        log::debug!("process {pid}: a stack ends after {frames} frames: {}", reason.label());
        counts.truncated(reason).add(1);
    }
    if counts.first_sample_ns.get() == 0 {
        counts.first_sample_ns.set(time_ns);
    }
    counts.last_sample_ns.set(time_ns);
}
