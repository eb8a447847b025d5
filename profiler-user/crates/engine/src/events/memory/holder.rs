//! What one process holds, by stack.

use std::hash::BuildHasher;

use foldhash::HashMap;
use model::{PRUNED, ProcessKey, Resident, Value};

use crate::stages::Unwound;
use crate::unwind::BinarySet;

/// The key of all stacks that found no room.
const OVERFLOW: u64 = 0;

pub struct Stack {
    pub sample: Unwound,
    pub binaries: BinarySet,
    pub value: Value,
}

pub struct Holder {
    /// The newest sample of it, with no stack.
    pub identity: Unwound,
    pub run: Option<ProcessKey>,
    pub size: Option<Resident>,
    /// What it held when its size was read.
    held_then: u64,
    pub is_seen: bool,
    /// Its frees are no longer told, so it stays as it was.
    pub is_frozen: bool,
    /// By address: the key of the stack, and the weight.
    blocks: HashMap<u64, (u64, u64)>,
    stacks: HashMap<u64, Stack>,
    pub buckets: Vec<Stack>,
}

impl Holder {
    pub fn of(sample: &Unwound) -> Self {
        let (blocks, stacks, buckets) = Default::default();
        Self {
            identity: sample.without_stack(),
            run: sample.run,
            size: None,
            held_then: 0,
            is_seen: true,
            is_frozen: false,
            blocks,
            stacks,
            buckets,
        }
    }

    /// How many blocks and stacks it has.
    pub fn load(&self) -> [usize; 2] {
        [self.blocks.len(), self.stacks.len() + self.buckets.len()]
    }

    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.values().chain(&self.buckets)
    }

    pub fn held(&self) -> u64 {
        self.stacks().map(|stack| stack.value).sum::<Value>().weight
    }

    pub fn set_size(&mut self, size: Resident) {
        (self.size, self.held_then) = (Some(size), self.held());
    }

    /// A size from before it last grew or shrank would explain nothing.
    pub fn end(&mut self) {
        self.freeze();
        let held = self.held();
        self.size.take_if(|_| held.abs_diff(self.held_then) > held / 10);
    }

    /// Takes over what another that has ended held, without its stacks.
    pub fn absorb(&mut self, other: &Self) {
        let rest = || Stack::marked(PRUNED, &self.identity, Value::default());
        self.stacks.entry(OVERFLOW).or_insert_with(rest).value +=
            other.stacks().map(|stack| stack.value).sum();
        self.size = None;
    }

    /// Without `has_room`, a new stack counts as pruned.
    pub fn allocate(&mut self, address: u64, sample: Unwound, binaries: BinarySet, has_room: bool) {
        let frames =
            Vec::from_iter(sample.overlays.iter().flat_map(|it| {
                it.frames.iter().map(|frame| (it.at, std::sync::Arc::as_ptr(frame)))
            }));
        let key = (
            sample.subject.thread_name,
            sample.user.truncation.is_some(),
            &sample.user.places,
            frames,
            &sample.request,
        );
        let (key, weight) = (self.stacks.hasher().hash_one(key), sample.subject.period);
        let key = if has_room || self.stacks.contains_key(&key) { key } else { OVERFLOW };
        let stack = self.stacks.entry(key).or_insert_with(|| match key {
            OVERFLOW => Stack::marked(PRUNED, &sample, Value::default()),
            _ => Stack { sample, binaries, value: Value::default() },
        });
        stack.value += Value { samples: 1, weight };
        self.blocks.insert(address, (key, weight));
    }

    /// Returns whether the block was known.
    pub fn free(&mut self, address: u64) -> bool {
        let Some((key, weight)) = self.blocks.remove(&address) else { return false };
        if let Some(Stack { value, .. }) = self.stacks.get_mut(&key) {
            *value =
                Value { samples: value.samples - 1, weight: value.weight.saturating_sub(weight) };
            if value.samples == 0 {
                self.stacks.remove(&key);
            }
        }
        true
    }

    /// Returns how many there were.
    pub fn forget_blocks(&mut self) -> usize {
        if self.is_frozen {
            return 0;
        }
        self.stacks = HashMap::default();
        std::mem::take(&mut self.blocks).len()
    }

    pub fn freeze(&mut self) {
        (self.is_frozen, self.blocks) = (true, HashMap::default());
    }
}

impl Stack {
    /// With one frame that is no function.
    pub fn marked(name: &str, of: &Unwound, value: Value) -> Self {
        Self {
            sample: Unwound { awaited: Some(name.into()), ..of.without_stack() },
            binaries: BinarySet::default(),
            value,
        }
    }
}
