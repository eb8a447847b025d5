//! Finds the stack of the goroutine that a Go thread works for, which is not the thread's own.
//! This only chooses what to copy: no frame comes from it.

use core::ops::Range;

use pilotlight_ebpf::arch::{GO_REGISTER, GO_TLS_SLOT, Registers};

use crate::snapshot::read_words;
use crate::task::Task;

/// `runtime.g` starts with the bounds of its stack. These are word indices.
const G_WORDS: usize = 8;
const G_MACHINE: usize = 6;
const G_SAVED_SP: usize = 7;
const MIN_STACK_BYTES: u64 = 2 << 10;
/// Where `runtime.m` has `curg`: one word lower since Go 1.25.
const M_CURRENT: [u64; 2] = [184, 192];

/// A running goroutine's note of its stack pointer is stale, and a signal leaves none.
const MARGIN_BYTES: u64 = 16 << 10;

/// The part that may be in use, if the thread is one of Go's.
#[inline(always)]
pub fn stack(registers: &Registers, sp: u64) -> Option<Range<u64>> {
    let slot = Task::current().thread_pointer().wrapping_add_signed(GO_TLS_SLOT);
    let running = read_words(slot).map_or(registers.0[GO_REGISTER], |[running]| running);
    let [machine] = read_words(running.wrapping_add(8 * G_MACHINE as u64))?;
    for offset in M_CURRENT {
        let [candidate] = read_words(machine.wrapping_add(offset))?;
        if let Some(words) = read_words::<G_WORDS>(candidate)
            && words[G_MACHINE] == machine
            && words[1].wrapping_sub(words[0]).is_multiple_of(MIN_STACK_BYTES)
        {
            let whole = words[0]..words[1];
            let saved =
                if whole.contains(&words[G_SAVED_SP]) { words[G_SAVED_SP] } else { whole.end };
            let start = if whole.contains(&sp) {
                sp.wrapping_sub(16)
            } else {
                saved.wrapping_sub(MARGIN_BYTES)
            };
            return Some(start.max(whole.start)..whole.end);
        }
    }
    None
}
