//! Remembers why stacks wait. The same ones come in every window, and the rules take a while.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use model::{FrameId, Profile, Reason, Stance};

const MAX_STACKS: usize = 1 << 13;

/// By a hash of the names.
#[derive(Default)]
pub struct Reasons(HashMap<u64, Reason>);

impl Reasons {
    pub fn of(&mut self, profile: &Profile, stack: &[FrameId], stance: Stance) -> Reason {
        if matches!(stance, Stance::Running | Stance::Preempted) {
            return profile.reason(stack, stance);
        }
        if self.0.len() >= MAX_STACKS {
            self.0.clear();
        }
        let mut hasher = self.0.hasher().build_hasher();
        stance.hash(&mut hasher);
        for frame in stack.iter().map(|&id| profile.frame(id)) {
            [frame.name, frame.file].map(|text| profile.string(text)).hash(&mut hasher);
        }
        *self.0.entry(hasher.finish()).or_insert_with(|| profile.reason(stack, stance))
    }
}
