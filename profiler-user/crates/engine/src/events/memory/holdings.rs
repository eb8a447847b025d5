//! Follows what each process holds, and gives it out at each reading and at a kill.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use host::Host;
use model::{Counts, Event, MemoryNote, Pid, Resident, Role, Subject, Value, label, rfc3339};

use super::holder::{Holder, Stack};
use crate::events::kind::Pairing;
use crate::events::source::MemoryTuning;
use crate::process::Labels;
use crate::stages::{Item, Unwound, UnwoundBatch};
use crate::unwind::BinarySet;

/// Of blocks and of stacks, for all processes together: for ever, and for a recording.
const LIMITS: [[usize; 2]; 2] = [[1 << 17, 1 << 14], [1 << 22, 1 << 18]];
const MAX_ENDED: usize = 1 << 14;
const MAX_KILLED: usize = 64;
const UNEXPLAINED: &str = "[not in the heap profile]";

pub struct Holdings {
    host: &'static dyn Host,
    tuning: MemoryTuning,
    by_pid: HashMap<Pid, Holder>,
    ended: Vec<Holder>,
    limits: [usize; 2],
    /// At least as many as there are. It is counted anew at each pass.
    load: [usize; 2],
    has_lost_frees: bool,
    /// Blocks from before this time may have lost their frees too.
    doubted_until_ns: u64,
    /// The kernel can kill a process again while it ends.
    killed: VecDeque<Pid>,
}

impl Holdings {
    pub fn new(host: &'static dyn Host, tuning: MemoryTuning, is_lasting: bool) -> Self {
        let (by_pid, ended) = Default::default();
        let tuning = MemoryTuning { keeps_ended: tuning.keeps_ended && !is_lasting, ..tuning };
        Self {
            host,
            tuning,
            by_pid,
            ended,
            limits: LIMITS[usize::from(!is_lasting)],
            load: [0; 2],
            has_lost_frees: false,
            doubted_until_ns: 0,
            killed: VecDeque::new(),
        }
    }

    /// Runs `change` on a holder, and keeps count of the load.
    fn change<T>(&mut self, pid: Pid, change: impl FnOnce(&mut Holder) -> T) -> Option<T> {
        let holder = self.by_pid.get_mut(&pid)?;
        let (before, result, after) = (holder.load(), change(holder), holder.load());
        self.load = std::array::from_fn(|index| {
            (self.load[index] + after[index]).saturating_sub(before[index])
        });
        Some(result)
    }

    fn meet(&mut self, sample: &Unwound) {
        let pid = sample.subject.pid;
        // An `exec` may have gone unreported.
        let is_other =
            |holder: &Holder| holder.run.zip(sample.run).is_some_and(|(own, run)| own != run);
        if self.by_pid.get(&pid).is_some_and(is_other) {
            self.by_pid.remove(&pid);
        }
        let holder = self.by_pid.entry(pid).or_insert_with(|| Holder::of(sample));
        // Once passes know it, only they say that it lives.
        holder.is_seen |= holder.size.is_none() || matches!(sample.subject.role, Role::Size(_));
        if sample.user.truncation != Some(model::Truncation::Withheld) {
            holder.identity.labels = sample.labels.clone();
        }
    }

    fn end(&mut self, pid: Pid) {
        let Some(mut holder) = self.by_pid.remove(&pid) else { return };
        if !self.tuning.keeps_ended {
            return;
        }
        if self.tuning.event(Event::HEAP).is_some() && holder.stacks().next().is_none() {
            return;
        }
        holder.end();
        let is_full = self.ended.len() >= MAX_ENDED;
        match self.ended.last_mut() {
            Some(last) if is_full => last.absorb(&holder),
            _ => self.ended.push(holder),
        }
    }

    fn give(
        &self,
        name: &str,
        Stack { sample, binaries, value }: &Stack,
        labels: &Arc<Labels>,
        out: &mut UnwoundBatch,
    ) {
        let Some(event) = self.tuning.event(name) else { return };
        let subject = Subject { event, period: value.weight, ..sample.subject };
        out.binaries.extend(binaries.iter().map(|(&id, binary)| (id, binary.clone())));
        out.items.push(Item::Sample(Unwound {
            subject,
            samples: value.samples,
            labels: labels.clone(),
            ..sample.clone()
        }));
    }

    fn give_reading(&self, time_ns: u64, out: &mut UnwoundBatch) {
        out.items.push(Item::Reading { time_ns });
        for holder in self.by_pid.values().chain(&self.ended) {
            let labels = &holder.identity.labels;
            holder.stacks().for_each(|stack| self.give(Event::HEAP, stack, labels, out));
            for (kind, weight) in
                holder.size.iter().flat_map(|size| size.parts()).filter(|(_, bytes)| *bytes > 0)
            {
                let part = Stack::marked(
                    &format!("[{kind} memory]"),
                    &holder.identity,
                    Value { samples: 1, weight },
                );
                self.give(
                    Event::RESIDENT,
                    &part,
                    &labels.with([(label::MEMORY, kind.into())]),
                    out,
                );
            }
        }
    }

    /// The kill counts as one sample, and weighs the victim's size unless its heap is larger.
    fn give_kill(&self, holder: &Holder, size: Resident, time_ns: u64, out: &mut UnwoundBatch) {
        let time = rfc3339(self.host.to_unix_ns(time_ns));
        let labels = holder
            .identity
            .labels
            .with([(label::KILLED_AT, time), (label::KILLED_BYTES, size.total().to_string())]);
        let rest = Value { samples: 1, weight: size.total().saturating_sub(holder.held()) };
        self.give(
            Event::OOM_KILL,
            &Stack::marked(UNEXPLAINED, &Unwound { time_ns, ..holder.identity.clone() }, rest),
            &labels,
            out,
        );
        for Stack { sample, binaries, value } in holder.stacks() {
            let stack = Stack {
                sample: sample.clone(),
                binaries: binaries.clone(),
                value: Value { samples: 0, ..*value },
            };
            self.give(Event::OOM_KILL, &stack, &labels, out);
        }
    }

    fn hold(&mut self, address: u64, mut sample: Unwound, binaries: BinarySet, counts: &Counts) {
        // Requests must not take the room of stacks.
        sample.request.forget_ids();
        if self.load[1] > self.limits[1] / 2 {
            sample.request.forget_values();
        }
        let [has_block_room, has_stack_room] =
            [0, 1].map(|index| self.load[index] < self.limits[index]);
        let can_hold = has_block_room && sample.time_ns >= self.doubted_until_ns;
        self.change(sample.subject.pid, |holder| {
            // The address cannot have been given out twice.
            counts.memory.frees_lost.add(holder.free(address).into());
            match address {
                _ if holder.is_frozen => {}
                1.. if can_hold => holder.allocate(address, sample, binaries, has_stack_room),
                _ => counts.memory.blocks_dropped.add(1),
            }
        });
    }

    fn catch_up(&mut self, counts: &Counts) {
        if std::mem::take(&mut self.has_lost_frees) {
            let dropped: usize = self.by_pid.values_mut().map(Holder::forget_blocks).sum();
            counts.memory.blocks_dropped.add(dropped as u64);
            self.recount();
        }
    }

    fn recount(&mut self) {
        let loads = self.by_pid.values().chain(&self.ended).map(Holder::load);
        self.load = loads.fold([0; 2], |sum, load| [sum[0] + load[0], sum[1] + load[1]]);
    }
}

/// What a program does once it is told to end is not part of its profile.
fn is_too_late(time_ns: u64, counts: &Counts) -> bool {
    (1..time_ns).contains(&counts.stopped_ns.get())
}

impl Pairing for Holdings {
    fn take(
        &mut self,
        sample: Unwound,
        binaries: BinarySet,
        out: &mut UnwoundBatch,
        counts: &Counts,
    ) {
        self.catch_up(counts);
        self.meet(&sample);
        let Subject { pid, role, period, .. } = sample.subject;
        let samples = match role {
            Role::Bucket { new_samples, .. } => new_samples.into(),
            role => u64::from(role.is_sample()),
        };
        if let (Some(event), 1..) = (self.tuning.event(Event::ALLOC), samples) {
            out.binaries.extend(binaries.iter().map(|(&id, binary)| (id, binary.clone())));
            out.items.push(Item::Sample(Unwound {
                subject: Subject { event, period, ..sample.subject },
                samples,
                ..sample.clone()
            }));
        }
        let wants_heap = self.tuning.event(Event::HEAP).is_some();
        match role {
            Role::Block { address } if wants_heap && !is_too_late(sample.time_ns, counts) => {
                self.hold(address, sample, binaries, counts)
            }
            Role::Bucket { live_bytes, live_samples: samples @ 1.., .. } if wants_heap => {
                let (value, has_room) = (
                    Value { samples: samples.into(), weight: live_bytes },
                    self.load[1] < self.limits[1],
                );
                self.change(pid, |holder| match holder.buckets.last_mut() {
                    Some(last) if !has_room && last.sample.user.places.is_empty() => {
                        last.value += value
                    }
                    _ if !has_room => {
                        holder.buckets.push(Stack::marked(model::PRUNED, &sample, value))
                    }
                    _ => holder.buckets.push(Stack { sample, binaries, value }),
                });
            }
            Role::Size(size) => _ = self.change(pid, |holder| holder.set_size(size)),
            Role::Killed(size) if !self.killed.contains(&pid) => {
                self.killed.truncate(MAX_KILLED);
                self.killed.push_front(pid);
                self.change(pid, |holder| holder.set_size(size));
                self.give_kill(&self.by_pid[&pid], size, sample.time_ns, out);
                self.end(pid);
            }
            _ => {}
        }
    }

    fn note(&mut self, note: MemoryNote, time_ns: u64, out: &mut UnwoundBatch, counts: &Counts) {
        match note {
            MemoryNote::Freed { .. } | MemoryNote::FreesLost { .. }
                if is_too_late(time_ns, counts) => {}
            MemoryNote::Freed { pid, address } => {
                _ = self.change(pid, |holder| holder.free(address))
            }
            MemoryNote::FreesLost { count, until_ns } => {
                counts.memory.frees_lost.add(count);
                (self.has_lost_frees, self.doubted_until_ns) = (true, until_ns);
                self.catch_up(counts);
            }
            MemoryNote::Reprobed { pid } => {
                counts
                    .memory
                    .blocks_dropped
                    .add(self.change(pid, Holder::forget_blocks).unwrap_or(0) as u64);
            }
            MemoryNote::Unprobed { pid } => {
                self.catch_up(counts);
                // A recording can end there. History must not go on showing the past.
                let keeps_ended = self.tuning.keeps_ended;
                self.change(pid, |holder| {
                    if !keeps_ended {
                        counts.memory.blocks_dropped.add(holder.forget_blocks() as u64);
                    }
                    holder.freeze();
                });
            }
            MemoryNote::BucketsFollow { pid } => {
                _ = self.change(pid, |holder| holder.buckets.clear())
            }
            MemoryNote::Pass { is_reading } => {
                self.catch_up(counts);
                let unseen = self.by_pid.iter_mut().filter_map(|(&pid, holder)| {
                    (!std::mem::take(&mut holder.is_seen)).then_some(pid)
                });
                Vec::from_iter(unseen).into_iter().for_each(|pid| self.end(pid));
                self.recount();
                if is_reading {
                    self.give_reading(time_ns, out);
                }
            }
        }
    }

    fn begin_process(&mut self, pid: Pid, is_new: bool) {
        self.killed.retain(|&killed| killed != pid);
        if is_new { self.end(pid) } else { drop(self.by_pid.remove(&pid)) }
    }

    fn forget_all(&mut self) {
        self.has_lost_frees = true;
    }
}
