//! The distinct stacks of a profile, end to end in one allocation.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::sample::{FrameId, StackId};

#[derive(Clone, Debug, Default)]
pub(super) struct Stacks {
    frames: Vec<FrameId>,
    ends: Vec<usize>,
    /// Each with its hash, so that growing reads no frame.
    index: HashTable<(u32, StackId)>,
    hasher: RandomState,
}

/// The table takes both the lowest and the highest bits.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Stacks {
    pub fn intern(&mut self, stack: &[FrameId]) -> StackId {
        let hash = self.hasher.hash_one(stack) as u32;
        let is_same = |&(known, id): &(u32, StackId)| known == hash && self.get(id) == stack;
        if let Some(&(_, id)) = self.index.find(widened(hash), is_same) {
            return id;
        }
        let id = StackId(self.len() as u32);
        self.frames.extend_from_slice(stack);
        self.ends.push(self.frames.len());
        self.index.insert_unique(widened(hash), (hash, id), |&(hash, _)| widened(hash));
        id
    }

    pub fn get(&self, id: StackId) -> &[FrameId] {
        let start = id.index().checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.frames[start..self.ends[id.index()]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[FrameId]> {
        (0..self.len() as u32).map(|id| self.get(StackId(id)))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }
}
