//! How to leave the frames of code that a process has generated.

use model::StackMemory;
use pilotlight_ebpf::rule::{Cursor, Rule};

use crate::process::Mapping;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Generated {
    #[default]
    FramePointers,
    /// Only the runtime's [`Stepper`](super::Stepper) knows, so the kernel is not taught it.
    Stepped,
    /// It only pushes, and is called from the code between these addresses.
    Pushed([u64; 2]),
    /// What is in shared memory is jumped to, and runs in the frame that this rule describes.
    InFrame(Rule),
}

impl Generated {
    /// For the kernel.
    pub fn rule_in(self, mapping: &Mapping) -> Rule {
        match self {
            Self::Pushed(_) => Rule::Pushed,
            Self::InFrame(rule) if mapping.is_shared => rule,
            _ => Rule::FramePointer,
        }
    }

    /// What the kernel makes of that.
    pub fn rule_at(self, mapping: &Mapping, cursor: &Cursor, stack: &StackMemory) -> Rule {
        let Self::Pushed(callers) = self else { return self.rule_in(mapping) };
        let word = |index: usize| stack.word(cursor.sp.wrapping_add(8 * index as u64)).unwrap_or(0);
        Rule::over_pushes(&std::array::from_fn(word), callers, cursor)
    }
}
