//! Makes waits readable. A stack comes in; why it waits, and the function to charge, go out.

mod authors;
mod notes;
mod reason;
mod signs;

pub use reason::{Reason, Stance};

use super::Profile;
use super::frame::FrameKind;
use super::sample::FrameId;
use authors::Code;

/// Parts a waiter's frames from those of the thread that ended its wait.
pub const WOKEN_BY: &str = "[woken by]";

impl Profile {
    fn is_woken_by(&self, id: FrameId) -> bool {
        self.frame(id).kind == FrameKind::Marker && self.string(self.frame(id).name) == WOKEN_BY
    }

    /// The waiter's frames, and the rest, which starts with [`WOKEN_BY`].
    pub fn split_at_waker<'a>(&self, stack: &'a [FrameId]) -> (&'a [FrameId], &'a [FrameId]) {
        stack.split_at(stack.iter().position(|&id| self.is_woken_by(id)).unwrap_or(stack.len()))
    }

    /// The waiter's frames and each waker's, cut after the program's own innermost function.
    pub(super) fn charged_wait<'a>(&self, stack: &'a [FrameId]) -> Vec<&'a [FrameId]> {
        let parts = stack.chunk_by(|_, &next| !self.is_woken_by(next));
        parts.map(|part| &part[..Code::of(self, part).charged_length()]).collect()
    }
}

#[cfg(test)]
mod tests;
