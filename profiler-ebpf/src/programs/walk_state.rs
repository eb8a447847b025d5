//! What the walk with tables keeps in the scratch area.

use pilotlight_ebpf::rule::PackedRule;
use pilotlight_ebpf::table::opaque;

use crate::user_memory::read_user;

const WINDOW_BYTES: u64 = 512;
pub const CACHED_RULES: usize = 1024;
#[repr(C)]
pub struct WalkState {
    pub rewind_bytes: u64,
    pub window: Window,
    pub cache: [CachedRule; CACHED_RULES],
}

#[repr(C)]
pub struct CachedRule {
    pub address: u64,
    pub generation: u32,
    pub rule: PackedRule,
}

/// The aligned part of the stack that was read last.
#[repr(C)]
pub struct Window {
    pub start: u64,
    words: [u64; WINDOW_BYTES as usize / 8],
}

impl Window {
    pub const EMPTY: u64 = u64::MAX;

    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        // A misaligned address keeps its low bits, and so never matches.
        let start = address & !(WINDOW_BYTES - 8);
        if start != self.start {
            let words = self.words.as_mut_ptr().cast();
            // SAFETY: `words` holds one window.
            let read = || unsafe { read_user(words, WINDOW_BYTES as usize, start) };
            if !start.is_multiple_of(8) || !read() {
                return None;
            }
            self.start = start;
        }
        Some(self.words[(opaque(address) % WINDOW_BYTES / 8) as usize])
    }
}
