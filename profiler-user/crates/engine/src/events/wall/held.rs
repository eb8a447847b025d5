//! Keeps the stack of each thread that holds still, so that it is unwound once and counts many times.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use model::{Counts, Miss, Pid, Role, Subject, Tallies, TaskName};

use crate::events::kind::Pairing;
use crate::process::Labels;
use crate::stages::{Item, Unwound, UnwoundBatch};
use crate::unwind::BinarySet;

const MAX_STACKS: usize = 1 << 14;
const MAX_HOLDERS: usize = 1 << 18;

struct Stack {
    sample: Unwound,
    binaries: BinarySet,
    holders: usize,
}

/// What a process's labels are made from.
type Owner = (Pid, TaskName, u64);

fn owner(subject: &Subject) -> Owner {
    (subject.pid, subject.process_name, subject.cgroup_id)
}

#[derive(Default)]
pub struct Held {
    /// The key of each one's stack. A pool's threads share one.
    by_id: HashMap<u64, u64>,
    stacks: HashMap<u64, Stack>,
    /// The newest, as a process may tell its name after a thread has been read.
    labels: HashMap<Owner, Arc<Labels>>,
}

impl Held {
    fn key_of(&self, sample: &Unwound) -> u64 {
        let Unwound { subject, kernel, user, overlays, awaited, request, .. } = sample;
        let frames = Vec::from_iter(
            overlays
                .iter()
                .flat_map(|it| it.frames.iter().map(|frame| (it.at, Arc::as_ptr(frame)))),
        );
        let thread = (subject.thread_name, subject.state, user.truncation.is_some());
        self.stacks.hasher().hash_one((
            owner(subject),
            thread,
            kernel,
            &user.places,
            frames,
            awaited,
            request,
        ))
    }

    fn release(&mut self, id: u64) {
        let Some(key) = self.by_id.remove(&id) else { return };
        let Some(stack) = self.stacks.get_mut(&key) else { return };
        stack.holders -= 1;
        if stack.holders == 0 {
            self.stacks.remove(&key);
        }
    }
}

impl Pairing for Held {
    fn take(&mut self, sample: Unwound, binaries: BinarySet, out: &mut UnwoundBatch, _: &Counts) {
        if let Role::Held(id) = sample.subject.role {
            let mut held = Unwound { idleness: None, ..sample.clone() };
            // Requests must not take the room of stacks.
            if self.stacks.len() > MAX_STACKS / 2 {
                held.request.forget_ids();
            }
            if self.stacks.len() > MAX_STACKS / 4 * 3 {
                held.request.forget_values();
            }
            let key = self.key_of(&held);
            if self.by_id.len() < MAX_HOLDERS
                && (self.stacks.len() < MAX_STACKS || self.stacks.contains_key(&key))
            {
                let new = || Stack { sample: held, binaries: binaries.clone(), holders: 0 };
                self.stacks.entry(key).or_insert_with(new).holders += 1;
                self.by_id.insert(id, key);
                self.labels.insert(owner(&sample.subject), sample.labels.clone());
            }
        }
        out.binaries.extend(binaries);
        out.items.push(Item::Sample(sample));
    }

    fn tally(&mut self, tallies: Tallies, time_ns: u64, out: &mut UnwoundBatch, counts: &Counts) {
        let mut sums = HashMap::<u64, (u64, u64)>::default();
        for tally in tallies.entries.iter().filter(|tally| tally.samples > 0) {
            match self.by_id.get(&tally.id) {
                Some(&key) => {
                    let (samples, weight) = sums.entry(key).or_default();
                    (*samples, *weight) = (*samples + tally.samples, *weight + tally.weight);
                }
                None => counts.missed(Miss::Forgotten).add(tally.samples),
            }
        }
        for (key, (samples, period)) in sums {
            let Stack { sample, binaries, .. } = &self.stacks[&key];
            let labels = self.labels.get(&owner(&sample.subject)).unwrap_or(&sample.labels).clone();
            let subject = Subject { period, ..sample.subject };
            out.binaries.extend(binaries.clone());
            out.items.push(Item::Sample(Unwound {
                time_ns,
                subject,
                samples,
                labels,
                ..sample.clone()
            }));
        }
        tallies
            .entries
            .iter()
            .filter(|tally| tally.is_last)
            .for_each(|tally| self.release(tally.id));
        if tallies.are_last {
            self.forget_all();
        }
        if self.labels.len() > 2 * self.stacks.len() {
            let alive = foldhash::HashSet::from_iter(
                self.stacks.values().map(|it| owner(&it.sample.subject)),
            );
            self.labels.retain(|owner, _| alive.contains(owner));
        }
    }

    fn forget_all(&mut self) {
        *self = Self::default();
    }
}
