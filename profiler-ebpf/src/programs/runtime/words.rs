//! What a runtime's walker adds to a sample.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::record::flag;
use pilotlight_ebpf::runtime::MAX_WORDS;

use crate::scratch::Scratch;

const NOTED_SLOTS: u32 = 1 << 13;

#[map]
static NOTED: Array<u32> = Array::with_max_entries(NOTED_SLOTS, 0);

/// Returns whether there was room.
#[inline(always)]
pub fn push<const N: usize>(scratch: &mut Scratch, words: [u64; N]) -> bool {
    usize::from(scratch.header.runtime_words) + N <= MAX_WORDS && push_anywhere(scratch, words)
}

/// The same for a caller that sees to it that the rest of the sample still fits.
#[inline(always)]
pub fn push_anywhere<const N: usize>(scratch: &mut Scratch, words: [u64; N]) -> bool {
    let Some(room) = scratch.room() else { return false };
    *room = words;
    scratch.length += N as u64;
    scratch.header.runtime_words += N as u16;
    true
}

/// Wakes user space when `key` is new, so that it reads the names while they are still there.
#[inline(always)]
pub fn note(scratch: &mut Scratch, key: u64) {
    let mixed = (key ^ u64::from(scratch.header.process.pid)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // SAFETY: two CPUs that write one slot only cause another wake-up.
    let Some(slot) =
        NOTED.get_ptr_mut((mixed >> 32) as u32 % NOTED_SLOTS).map(|slot| unsafe { &mut *slot })
    else {
        return;
    };
    if *slot != (mixed >> 13) as u32 {
        *slot = (mixed >> 13) as u32;
        scratch.header.flags |= flag::URGENT;
    }
}
