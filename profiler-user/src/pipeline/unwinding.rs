//! The second thread: replays records in time order, so that each sample is unwound with the
//! mappings of its own moment.

use std::sync::Arc;

use foldhash::HashMap;

use super::drain::Batch;
use super::off_cpu::{self, Waits};
use super::queue::{Receiver, Sender};
use super::windows::Message;
use crate::address::KernelAddress;
use crate::clock::{SECOND_NS, monotonic_ns};
use crate::counts::{Counts, Loss, Truncation};
use crate::format::stream::RawParts;
use crate::process::{AddressSpace, Code, Gate, Labels, Mapping, Processes};
use crate::raw::{Body, Ending, KernelChange, Pid, Record, Region, Sample, Subject};
use crate::runtime::{Memory, Overlay, Runtimes};
use crate::unwind::{BinarySet, Place, SpaceAt, Tables, Unwinder, UserStack};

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

pub struct Unwinding {
    processes: Processes,
    unwinder: Unwinder,
    tables: Option<Tables>,
    /// Records that wait for earlier ones, each mapping with its file.
    waiting: Vec<(Record, Option<Code>)>,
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
            unwinder: Unwinder::default(),
            tables,
            waiting: Vec::new(),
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

    pub fn run(&mut self, batches: Receiver<Batch>, next: &Sender<Message>) {
        let send = |unwound: UnwoundBatch| {
            let bytes = |item: &Item| match item {
                Item::Sample(sample) => {
                    let raw = sample.raw.as_ref().map_or(0, |raw| 512 + raw.stack.bytes());
                    let overlays: usize = sample.overlays.iter().map(Overlay::bytes).sum();
                    raw + overlays + 16 * (sample.kernel.len() + sample.user.places.len())
                }
                Item::Kernel(_) => 0,
            };
            let bytes = unwound.items.iter().map(|item| size_of::<Item>() + bytes(item)).sum();
            next.send(Message::Batch(unwound), bytes);
        };
        // A batch with no samples only moves the next stage's clock.
        const CLOCK_STEP_NS: u64 = 50_000_000;
        let (mut complete_until_ns, mut sent_until_ns) = (0, 0);
        for batch in batches {
            complete_until_ns = batch.complete_until_ns;
            let unwound = self.take(batch, next.fullness() < 1.0);
            if !unwound.items.is_empty() || complete_until_ns >= sent_until_ns + CLOCK_STEP_NS {
                sent_until_ns = complete_until_ns;
                send(unwound);
            }
        }
        let mut last = UnwoundBatch { complete_until_ns, ..UnwoundBatch::default() };
        self.waits.iter_mut().for_each(|waits| waits.count_unfinished(true, &mut last));
        send(last);
    }

    /// Without `has_room` in the next stage, samples are counted as lost.
    pub fn take(
        &mut self,
        Batch { mut records, complete_until_ns }: Batch,
        has_room: bool,
    ) -> UnwoundBatch {
        self.gate.iter_mut().for_each(|gate| gate.filter(&mut records));
        self.open_files(records);
        self.waiting.sort_by_key(|(record, _)| record.time_ns);
        let later = self.waiting.split_off(
            self.waiting.partition_point(|(record, _)| record.time_ns <= complete_until_ns),
        );
        let mut out = UnwoundBatch { complete_until_ns, ..UnwoundBatch::default() };
        for (Record { time_ns, body }, code) in std::mem::replace(&mut self.waiting, later) {
            match body {
                Body::Sample(sample) if self.before_exec == Some(sample.subject.pid) => {
                    self.counts.before_exec.add(1)
                }
                Body::Sample(_) if !has_room => self.counts.lost(Loss::SymbolBacklog).add(1),
                Body::Sample(sample) => self.sample(*sample, time_ns, &mut out),
                Body::Woke(subject) => self.woke(*subject, time_ns, &mut out),
                Body::Mapped { pid, tid, region } => {
                    self.map(pid, tid, &region, code.unwrap_or(Code::Anonymous), time_ns)
                }
                Body::Exec { pid } => {
                    self.before_exec.take_if(|launched| *launched == pid);
                    self.processes.exec(pid);
                }
                Body::Hidden { pid } => {
                    self.before_exec.take_if(|launched| *launched == pid);
                    self.processes.forget(pid);
                }
                Body::Forked { parent, parent_tid, child } => {
                    self.processes.fork(parent, parent_tid, child);
                    self.retire();
                    let process = self.processes.known_or_read(child, child);
                    self.runtimes
                        .iter_mut()
                        .for_each(|runtimes| runtimes.forked(parent, child, process));
                }
                Body::ThreadEnded { pid, tid } => {
                    self.processes.thread_ended(pid, tid);
                    self.waits.iter_mut().for_each(|waits| waits.forget(tid));
                }
                Body::Gap => {
                    log::info!("records about processes were lost; reading /proc again");
                    self.counts.side_band_gaps.add(1);
                    self.before_exec = None;
                    self.processes.gap();
                    self.waits.iter_mut().filter(|_| time_ns == 0).for_each(Waits::forget_all);
                }
                Body::Kernel(change) => out.items.push(Item::Kernel(change)),
            }
            self.retire();
        }
        self.waits
            .iter_mut()
            .filter(|_| has_room)
            .for_each(|waits| waits.count_unfinished(false, &mut out));
        if monotonic_ns() >= self.next_sweep_ns {
            if self.counts.budget.sheddings.has_changed(&mut self.sheddings) {
                self.unwinder = Unwinder::default();
                self.runtimes.iter_mut().for_each(Runtimes::forget_all);
            }
            self.processes.sweep(complete_until_ns, &self.counts);
            self.retire();
            self.next_sweep_ns = monotonic_ns() + SECOND_NS / 2;
        }
        out
    }

    fn sample(&mut self, sample: Sample, time_ns: u64, out: &mut UnwoundBatch) {
        if self.waits.as_ref().is_none_or(|waits| waits.event() != sample.subject.event) {
            let unwound = self.unwind(sample, time_ns, &mut out.binaries);
            return out.items.push(Item::Sample(unwound));
        }
        let mut binaries = BinarySet::default();
        let unwound = self.unwind(sample, time_ns, &mut binaries);
        if let Some(waits) = &mut self.waits {
            waits.begin(unwound, binaries, &self.counts);
        }
    }

    fn woke(&mut self, subject: Subject, time_ns: u64, out: &mut UnwoundBatch) {
        let Some(waits) = &mut self.waits else { return };
        if subject.period == 0 {
            return waits.end(subject.tid, time_ns, out);
        }
        waits.forget(subject.tid);
        if subject.period >= waits.min_ns() {
            let mut unwound =
                self.unwind(Sample { subject, ..Sample::default() }, time_ns, &mut out.binaries);
            unwound.user.truncation = Some(Truncation::WaitNotSampled);
            self.counts.truncated(Truncation::WaitNotSampled).add(1);
            self.counts.taken_otherwise.add(1);
            out.items.push(Item::Sample(unwound));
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
        for record in records {
            let code = match &record.body {
                Body::Mapped { pid, tid, region } => Some(self.processes.open(
                    *pid,
                    *tid,
                    parents.get(pid).copied(),
                    region,
                    record.time_ns,
                )),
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
        let process = self.processes.about_to_map(pid, tid, &code);
        let mapping = Mapping::new(region, code, time_ns);
        self.runtimes.iter_mut().for_each(|runtimes| runtimes.mapped(pid, &mapping));
        let taught = process.run.zip(self.tables.as_mut());
        let generation =
            taught.as_ref().and_then(|(run, tables)| tables.generation_covering(*run, &mapping));
        if let (true, Some(_), Some((run, tables))) =
            (process.space.insert(mapping, generation), generation, taught)
        {
            tables.forget_range(run, &(region.start..region.end));
        }
    }

    fn unwind(&mut self, mut sample: Sample, time_ns: u64, binaries: &mut BinarySet) -> Unwound {
        let (gate, mut unread) =
            (self.gate.as_mut().filter(|_| sample.ending == Ending::Withheld), Default::default());
        let labels = gate.map(|gate| gate.labels(&sample.subject));
        let (process, is_trusted) = match labels {
            Some(_) => (&mut unread, false),
            None => self.processes.of_sample(&sample, time_ns),
        };
        let mut runtime =
            self.runtimes.as_mut().filter(|_| is_trusted && sample.run.is_some()).and_then(
                |runtimes| {
                    runtimes.sampled(sample.subject.pid, process);
                    runtimes.of(sample.subject.pid)
                },
            );
        let unknown;
        let space = if is_trusted {
            &process.space
        } else {
            unknown = AddressSpace::default();
            &unknown
        };
        let space = SpaceAt { space, time_ns };
        let needs_user_space = matches!(sample.ending, Ending::Resume { .. });
        let stepper = runtime.as_mut().and_then(|runtime| runtime.stepper());
        let has_stepper = stepper.is_some();
        let user = self.unwinder.unwind(&mut sample, space, stepper, binaries);

        let overlays = runtime.map_or_else(Vec::new, |runtime| {
            runtime.overlays(
                &sample,
                &user.places,
                user.truncation.is_none(),
                Memory::of(&sample.subject),
            )
        });

        if let (Some(tables), Some(run), true) =
            (&mut self.tables, sample.run, is_trusted && !process.is_ending())
        {
            if needs_user_space {
                tables.teach(run, &sample.user, space, has_stepper);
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
                space: space.space.clone(),
                interrupted_registers,
                user_registers,
                stack: sample.stack,
            })
        });
        // A recording's PIDs are not this host's, and its samples have no run.
        let has_generated_code = sample.run.is_some()
            && user.places.iter().any(|place| matches!(place, Place::Anonymous(_)));
        Unwound {
            jit_file: has_generated_code
                .then(|| process.jit_file(&sample.subject, time_ns))
                .flatten(),
            raw,
            time_ns,
            subject: sample.subject,
            labels: labels.unwrap_or_else(|| self.processes.labels(&sample.subject, time_ns)),
            kernel: sample.kernel,
            foreign: sample.foreign,
            user,
            overlays,
        }
    }
}
