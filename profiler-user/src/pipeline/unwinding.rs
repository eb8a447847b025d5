//! The second thread: replays records in time order, so that each sample is unwound with the
//! mappings of its own moment.

use std::sync::Arc;

use foldhash::HashMap;

use super::drain::Batch;
use super::off_cpu::{self, Waits};
use super::walk::{Walk, Walked};
use crate::address::KernelAddress;
use crate::budget::{LEDGER, Work};
use crate::clock::{SECOND_NS, monotonic_ns};
use crate::counts::{Counts, Loss, Truncation};
use crate::format::stream::RawParts;
use crate::process::{Code, Gate, Labels, Mapping, Processes, Trust};
use crate::raw::{Body, Ending, KernelChange, Pid, Record, Region, Sample, Subject};
use crate::runtime::{Overlay, Runtimes, Suspect};
use crate::unwind::{BinarySet, Place, SpaceAt, Tables, Unwinder, UserStack};

/// The caches of all runtimes get this part of the memory budget, or without one these bytes.
const RUNTIMES_PART: u64 = 8;
const RUNTIMES_BYTES: u64 = 128 << 20;

/// A whole stack that has no names yet.
#[derive(Clone)]
pub struct Unwound {
    pub time_ns: u64,
    pub subject: Subject,
    pub labels: Arc<Labels>,
    /// Leaf first.
    pub kernel: Vec<KernelAddress>,
    pub foreign: Vec<crate::raw::ForeignFrame>,
    pub user: UserStack,
    pub overlays: Vec<Overlay>,
    pub jit_file: Option<Arc<crate::process::JitFile>>,
    /// Present when samples are streamed.
    pub raw: Option<Box<RawParts>>,
}

pub enum Item {
    Sample(Unwound),
    Kernel(KernelChange),
}

#[derive(Default)]
pub struct UnwoundBatch {
    /// In time order.
    pub items: Vec<Item>,
    pub binaries: BinarySet,
    pub complete_until_ns: u64,
}

impl UnwoundBatch {
    pub fn bytes(&self) -> usize {
        let bytes = |item: &Item| match item {
            Item::Sample(sample) => {
                let raw = sample.raw.as_ref().map_or(0, |raw| 512 + raw.stack.bytes());
                let overlays: usize = sample.overlays.iter().map(Overlay::bytes).sum();
                raw + overlays + 16 * (sample.kernel.len() + sample.user.places.len())
            }
            Item::Kernel(_) => 0,
        };
        self.items.iter().map(|item| size_of::<Item>() + bytes(item)).sum()
    }
}

pub struct Unwinding {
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
    next_sweep_ns: u64,
    sheddings: u64,
    waits: Option<Waits>,
    gate: Option<Gate>,
    runtimes: Option<Runtimes>,
    keeps_raw_parts: bool,
    counts: Arc<Counts>,
}

impl Unwinding {
    pub fn new(
        processes: Processes,
        tables: Option<Tables>,
        launched: Option<Pid>,
        counts: Arc<Counts>,
    ) -> Self {
        Self {
            processes,
            unwinder: None,
            tables,
            waiting: Vec::new(),
            due: Default::default(),
            out: UnwoundBatch::default(),
            has_room: true,
            has_launched: launched.is_some(),
            before_exec: launched,
            next_sweep_ns: 0,
            sheddings: 0,
            waits: None,
            gate: None,
            runtimes: None,
            keeps_raw_parts: false,
            counts,
        }
    }

    pub fn keep_raw_parts(&mut self) {
        self.keeps_raw_parts = true;
    }

    pub fn time_waits(&mut self, options: off_cpu::Options) {
        self.waits = Some(Waits::new(options));
    }

    pub fn guard_with(&mut self, gate: Gate) {
        self.gate = Some(gate);
    }

    pub fn read_runtimes(&mut self, runtimes: Runtimes) {
        self.runtimes = Some(runtimes);
    }

    pub fn read_running(&mut self, pids: &[Pid]) {
        for &pid in pids {
            if self.gate.as_mut().is_none_or(|gate| gate.includes(pid, monotonic_ns())) {
                let mappings = self.processes.known_or_read(pid, pid).space.mappings();
                self.runtimes.iter_mut().for_each(|runtimes| {
                    mappings.iter().for_each(|mapping| runtimes.mapped(pid, mapping))
                });
            }
        }
    }

    /// A whole batch, on the caller's thread.
    pub fn take(&mut self, batch: Batch, has_room: bool) -> UnwoundBatch {
        self.begin(batch, has_room);
        while let Some(walk) = self.next_walk() {
            self.complete(walk.run());
        }
        self.end()
    }

    /// Without `has_room` in the next stage, samples are counted as lost.
    pub(super) fn begin(
        &mut self,
        Batch { mut records, complete_until_ns }: Batch,
        has_room: bool,
    ) {
        self.gate.iter_mut().for_each(|gate| gate.filter(&mut records));
        self.open_files(records);
        self.waiting.sort_by_key(|(record, _)| record.time_ns);
        let later = self.waiting.split_off(
            self.waiting.partition_point(|(record, _)| record.time_ns <= complete_until_ns),
        );
        self.due = std::mem::replace(&mut self.waiting, later).into_iter();
        (self.out.complete_until_ns, self.has_room) = (complete_until_ns, has_room);
    }

    /// Replays the batch up to its next sample.
    pub(super) fn next_walk(&mut self) -> Option<Walk> {
        while let Some((Record { time_ns, body }, code)) = self.due.next() {
            match body {
                Body::Sample(sample) if self.before_exec == Some(sample.subject.pid) => {
                    self.counts.before_exec.add(1)
                }
                Body::Sample(_) if !self.has_room => self.counts.lost(Loss::SymbolBacklog).add(1),
                Body::Sample(sample) => return Some(self.prepare(*sample, time_ns)),
                Body::Woke(subject) => self.woke(*subject, time_ns),
                Body::Mapped { pid, tid, region } => match code {
                    Some(code) => self.map(pid, tid, &region, code, time_ns),
                    None => self.processes.pass_over(pid, &region, time_ns),
                },
                Body::Exec { pid } => {
                    self.before_exec.take_if(|launched| *launched == pid);
                    self.processes.exec(pid);
                }
                Body::Hidden { pid } => {
                    self.before_exec.take_if(|launched| *launched == pid);
                    self.processes.forget(pid);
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
                    self.retire();
                    self.runtimes.iter_mut().for_each(|runtimes| runtimes.forked(parent, child));
                }
                Body::ThreadEnded { pid, tid } => {
                    LEDGER.ended(tid);
                    self.processes.thread_ended(pid, tid);
                    self.waits.iter_mut().for_each(|waits| waits.forget(tid));
                }
                Body::Gap => {
                    log::info!("records about processes were lost; reading /proc again");
                    self.counts.side_band_gaps.add(1);
                    self.before_exec = None;
                    self.processes.gap(time_ns..self.out.complete_until_ns);
                    self.waits.iter_mut().filter(|_| time_ns == 0).for_each(Waits::forget_all);
                }
                Body::Kernel(change) => self.out.items.push(Item::Kernel(change)),
            }
            self.retire();
        }
        None
    }

    pub(super) fn end(&mut self) -> UnwoundBatch {
        let complete_until_ns = self.out.complete_until_ns;
        let fresh = UnwoundBatch { complete_until_ns, ..UnwoundBatch::default() };
        let mut out = std::mem::replace(&mut self.out, fresh);
        if self.has_room {
            self.waits.iter_mut().for_each(|waits| waits.count_unfinished(false, &mut out));
        }
        if monotonic_ns() >= self.next_sweep_ns {
            if self.counts.budget.sheddings.has_changed(&mut self.sheddings) {
                self.unwinder = None;
                self.runtimes.iter_mut().for_each(Runtimes::drop_caches);
            }
            self.processes.sweep(complete_until_ns, &self.counts);
            self.retire();
            self.next_sweep_ns = monotonic_ns() + SECOND_NS / 2;
        }
        out
    }

    pub(super) fn last_batch(&mut self) -> UnwoundBatch {
        let mut last = std::mem::take(&mut self.out);
        self.waits.iter_mut().for_each(|waits| waits.count_unfinished(true, &mut last));
        last
    }

    pub(super) fn complete(&mut self, walked: Walked) {
        let (unwound, binaries) = self.conclude(walked);
        match &mut self.waits {
            Some(waits) if waits.event() == unwound.subject.event => {
                waits.begin(unwound, binaries, &self.counts)
            }
            _ => {
                self.out.binaries.extend(binaries);
                self.out.items.push(Item::Sample(unwound));
            }
        }
    }

    /// For a walk that will not be completed.
    pub(super) fn give_up_on(&mut self, suspect: Arc<Suspect>) {
        log::warn!(
            "process {} holds up a read of its memory; its runtime's frames go unnamed until it answers",
            suspect.pid
        );
        self.counts.lost(Loss::StalledRead).add(1);
        if let Some(runtimes) = &mut self.runtimes {
            runtimes.write_off(suspect);
        }
    }

    fn woke(&mut self, subject: Subject, time_ns: u64) {
        let Some(waits) = &mut self.waits else { return };
        if subject.period == 0 {
            return waits.end(subject.tid, time_ns, &mut self.out);
        }
        waits.forget(subject.tid);
        if subject.period >= waits.min_ns() {
            let walked = self.prepare(Sample { subject, ..Sample::default() }, time_ns).run();
            let (mut unwound, _) = self.conclude(walked);
            unwound.user.truncation = Some(Truncation::WaitNotSampled);
            self.counts.truncated(Truncation::WaitNotSampled).add(1);
            self.counts.taken_otherwise.add(1);
            self.out.items.push(Item::Sample(unwound));
        }
    }

    fn open_files(&mut self, records: Vec<Record>) {
        let fork = |record: &Record| {
            if let Body::Forked { parent, child, .. } = record.body {
                Some((child, parent))
            } else {
                None
            }
        };
        let parents: HashMap<Pid, Pid> = self
            .waiting
            .iter()
            .map(|(record, _)| record)
            .chain(&records)
            .filter_map(fork)
            .collect();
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
            self.tables.iter_mut().zip(run).for_each(|(tables, run)| tables.forget_process(run));
            self.runtimes.iter_mut().for_each(|runtimes| runtimes.forget(pid));
        }
    }

    fn map(&mut self, pid: Pid, tid: Pid, region: &Region, code: Code, time_ns: u64) {
        let _bill = LEDGER.bill(pid, Work::Stacks);
        self.processes.about_to_map(pid, tid, &code);
        for mapping in self.processes.with_copies(pid, tid, Mapping::new(region, code, time_ns)) {
            let (process, range) = (self.processes.known_or_read(pid, tid), mapping.range.clone());
            self.runtimes.iter_mut().for_each(|runtimes| runtimes.mapped(pid, &mapping));
            let taught = process.run.zip(self.tables.as_mut());
            let generation = taught
                .as_ref()
                .and_then(|(run, tables)| tables.generation_covering(*run, &mapping));
            if let (true, Some(_), Some((run, tables))) =
                (process.space.insert(mapping, generation), generation, taught)
            {
                tables.forget_range(run, &range);
            }
        }
    }

    fn prepare(&mut self, sample: Sample, time_ns: u64) -> Walk {
        let unwinder = self.unwinder.take().unwrap_or_default();
        let bill = LEDGER.bill_if_slow(sample.subject.pid, Work::Stacks);
        let (space, withheld, loan) = (None, None, None);
        let mut walk =
            Walk { sample, time_ns, space, withheld, unwinder, loan, bill, is_over_budget: false };
        let subject = &walk.sample.subject;
        if let (Some(gate), Ending::Withheld) = (&mut self.gate, walk.sample.ending) {
            walk.withheld = Some(gate.labels(subject));
            return walk;
        }
        let (process, trust) = self.processes.of_sample_within_budget(&walk.sample, time_ns);
        let is_trusted = trust == Trust::Full;
        walk.is_over_budget = trust == Trust::OverBudget;
        walk.space = is_trusted.then(|| process.space.clone());
        // An `exec` that went unreported has only now ended the last run.
        self.retire();
        if let (Some(runtimes), Some(run), true) = (&mut self.runtimes, walk.sample.run, is_trusted)
        {
            let process = self.processes.known_or_read(subject.pid, subject.tid);
            // Until now, the kernel may have been taught to follow frame pointers through its code.
            if runtimes.sampled(subject.pid, process) {
                self.tables.iter_mut().for_each(|tables| tables.forget_process(run));
            }
            walk.loan = runtimes.lend(subject);
        }
        walk
    }

    fn conclude(&mut self, walked: Walked) -> (Unwound, BinarySet) {
        let Walked { walk, user, overlays, binaries, has_stepper } = walked;
        let Walk { sample, time_ns, space, withheld, unwinder, loan, bill: _bill, .. } = walk;
        self.unwinder = Some(unwinder);
        if let Some((runtimes, loan)) = self.runtimes.as_mut().zip(loan) {
            let limit_bytes = match self.counts.budget.memory_bytes.get() {
                0 => RUNTIMES_BYTES,
                budget => budget / RUNTIMES_PART,
            };
            runtimes.take_back(loan, limit_bytes as usize);
        }
        let Subject { pid, tid, .. } = sample.subject;
        let process = withheld.is_none().then(|| self.processes.known_or_read(pid, tid));
        let needs_user_space = matches!(sample.ending, Ending::Resume { .. });
        if let (Some(tables), Some(run), Some(space)) = (&mut self.tables, sample.run, &space)
            && process.as_ref().is_some_and(|process| !process.is_ending())
        {
            if needs_user_space {
                tables.teach(run, &sample.user, SpaceAt { space, time_ns }, has_stepper);
            } else {
                tables.touch(run, &user.places, time_ns);
            }
        }
        (if needs_user_space {
            &self.counts.unwound_in_user
        } else {
            &self.counts.unwound_in_kernel
        })
        .add(1);
        if let Some(reason) = user.truncation {
            log::debug!(
                "process {}: a stack ends after {} frames: {}",
                sample.subject.pid,
                user.places.len(),
                reason.label()
            );
            self.counts.truncated(reason).add(1);
        }
        if self.counts.first_sample_ns.get() == 0 {
            self.counts.first_sample_ns.set(time_ns);
        }
        let raw = self.keeps_raw_parts.then(|| {
            let Sample { interrupted_registers, user_registers, .. } = sample;
            Box::new(RawParts {
                user: sample.user,
                space: space.unwrap_or_default(),
                interrupted_registers,
                user_registers,
                stack: sample.stack,
            })
        });
        // A recording's PIDs are not this host's, and its samples have no run.
        let has_generated_code = sample.run.is_some()
            && user.places.iter().any(|place| matches!(place, Place::Anonymous(_)));
        let unwound = Unwound {
            jit_file: has_generated_code
                .then(|| process?.jit_file(&sample.subject, time_ns))
                .flatten(),
            raw,
            time_ns,
            subject: sample.subject,
            labels: withheld.unwrap_or_else(|| self.processes.labels(&sample.subject, time_ns)),
            kernel: sample.kernel,
            foreign: sample.foreign,
            user,
            overlays,
        };
        (unwound, binaries)
    }
}
