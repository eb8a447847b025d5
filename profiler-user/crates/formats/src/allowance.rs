//! What reading a file may cost. Compression and shared tables let a few bytes stand for very much.

use anyhow::Result;
use model::{FrameId, Profile, StackId, problem};

const BASE_BYTES: usize = 128 << 20;
const BYTES_PER_BYTE_OF_FILE: usize = 500;
const MAX_BYTES: usize = 8 << 30;
/// A frame's place in a stack, in a call tree, and on the way there.
const FRAME_BYTES: usize = 24;
/// A stack's entries among the stacks and the samples.
const STACK_BYTES: usize = 128;

/// Memory, or time that is worth as much, in bytes.
pub struct Allowance {
    left: usize,
}

impl Allowance {
    /// `length` is the file's as it was given, packed or not.
    pub fn for_file(length: usize) -> Self {
        let earned = length.saturating_mul(BYTES_PER_BYTE_OF_FILE);
        Self { left: BASE_BYTES.saturating_add(earned).min(MAX_BYTES) }
    }

    pub fn at_most(self, bytes: usize) -> Self {
        Self { left: self.left.min(bytes) }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let cause = "it expands to more stacks and labels than the limit for a file of its size";
        let advice = "if it is a true profile, unpack it with gunzip or record a shorter time";
        self.left = self.left.checked_sub(bytes).ok_or_else(|| problem(cause, advice))?;
        Ok(())
    }

    /// For one frame of one stack. Some outputs spell its name each time.
    pub fn spend_on_frame(&mut self, name: &str) -> Result<()> {
        self.spend(FRAME_BYTES + name.len() / 4)
    }

    /// For formats that spell a stack again for each sample: only a new one costs.
    pub fn intern_stack(&mut self, profile: &mut Profile, frames: &[FrameId]) -> Result<StackId> {
        let known = profile.stack_count();
        let stack = profile.intern_stack(frames);
        if stack.index() == known {
            self.spend(STACK_BYTES)?;
            for &frame in frames {
                self.spend_on_frame(profile.string(profile.frame(frame).name))?;
            }
        }
        Ok(stack)
    }
}
