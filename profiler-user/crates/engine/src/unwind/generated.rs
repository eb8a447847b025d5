//! How to leave the frames of code that a process has generated.

use model::Sample;
use pilotlight_ebpf::rule::{Cursor, Rule};
use pilotlight_ebpf::runtime::interpreter::{flag, lua};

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
    /// It runs on stacks of its own, so no native frame is its caller.
    Roots,
    /// It adds to the frame of LuaJIT's interpreter, of which the sample says where it is.
    Traces(lua::Lua),
}

impl Generated {
    /// For the kernel.
    pub fn rule_in(self, mapping: &Mapping) -> Rule {
        match self {
            Self::Pushed(_) | Self::Traces(_) => Rule::OfRuntime,
            Self::InFrame(rule) if mapping.is_shared => rule,
            Self::Roots => Rule::Root,
            _ => Rule::FramePointer,
        }
    }

    /// Where the runtime's own tables are wrong about an interrupted instruction.
    pub fn rule_of_leaf(self, leaf: &Cursor) -> Option<Rule> {
        let Self::Traces(lua) = self else { return None };
        lua.rule_of_leaf(leaf)
    }

    /// What the kernel makes of [`Self::rule_in`].
    pub fn rule_at(self, mapping: &Mapping, cursor: &Cursor, sample: &Sample) -> Rule {
        let word =
            |index: usize| sample.stack.word(cursor.sp.wrapping_add(8 * index as u64)).unwrap_or(0);
        match self {
            Self::Pushed(callers) => Rule::over_pushes(&std::array::from_fn(word), callers, cursor),
            Self::Traces(_) => {
                lua::rule_of_trace(cursor.sp, sample.runtime.get(1).map_or(0, |it| it & !flag::ALL))
            }
            _ => self.rule_in(mapping),
        }
    }
}
