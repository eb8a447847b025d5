//! Finds the stack of the goroutine that a Go thread works for, which is not the thread's own.
//! This only chooses what to copy: no frame comes from it.

use core::ops::Range;

use pilotlight_ebpf::arch::{GO_TLS_SLOT, Registers};

use crate::snapshot::read_words;
use crate::task::Task;

/// `runtime.g` starts with the bounds of its stack. These are word indices.
const G_WORDS: usize = 8;
const G_MACHINE: usize = 6;
const G_SAVED_SP: usize = 7;
/// Where `runtime.m` has `curg`: one word lower since Go 1.25.
const M_CURRENT: [u64; 2] = [184, 192];

/// The part that is in use, if the thread is one of Go's.
#[inline(always)]
pub fn stack(registers: &Registers, sp: u64) -> Option<Range<u64>> {
    let [running] = read_words(Task::current().thread_pointer().wrapping_add_signed(GO_TLS_SLOT))?;
    let running = read_words::<G_WORDS>(running)?;
    if !(running[0]..running[1]).contains(&registers.0[Registers::SP]) {
        return None;
    }
    let machine = running[G_MACHINE];
    for offset in M_CURRENT {
        let [candidate] = read_words(machine.wrapping_add(offset))?;
        if let Some(words) = read_words::<G_WORDS>(candidate)
            && words[G_MACHINE] == machine
        {
            let whole = words[0]..words[1];
            // A signal leaves no note of where it interrupted the goroutine.
            let start = [sp, words[G_SAVED_SP]].into_iter().find(|start| whole.contains(start));
            return Some(start.unwrap_or(whole.start)..whole.end);
        }
    }
    None
}
