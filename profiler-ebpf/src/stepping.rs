//! What each processor must say for a stack to be walked, in the kernel or in user space.

use crate::rule::{Cursor, Rule, Step};

pub trait Stepping {
    /// What a call pushes.
    const CALL_BYTES: u64;

    /// Moves `cursor` to the caller. `read` gives the word at an address. Pointer authentication
    /// signs return addresses in the bits outside `address_mask`.
    fn step(
        rule: Rule,
        cursor: &mut Cursor,
        address_mask: u64,
        read: impl FnMut(u64) -> Option<u64>,
    ) -> Step;

    /// For a Go function with a frame of `frame_bytes`.
    fn go_rule(frame_bytes: u32) -> Rule;

    /// The stack pointer that goes with a Go function's frame pointer.
    fn go_frame_bottom(bp: u64, frame_bytes: u32) -> u64;

    /// Undoes the rest of a call that Go's signal handler made up.
    fn leave_injected_call(cursor: &mut Cursor, read: impl FnMut(u64) -> Option<u64>) -> Step;

    /// The rule of code that keeps a frame pointer, by the eight bytes from its next instruction on.
    fn rule_at_instruction(bytes: u64) -> Rule;
}
