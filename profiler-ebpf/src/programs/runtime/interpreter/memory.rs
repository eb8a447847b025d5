//! Helper calls are the cost of a walk, so frames that lie side by side share one.

use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::interpreter::Stacks;
use pilotlight_ebpf::table::opaque;

use crate::user_memory::{read_user, read_words};

const LINE_BYTES: u64 = 512;
/// Of one read.
const MAX_WORDS: usize = 8;

#[repr(C)]
pub struct Lines([Line; 2]);

/// A copy of aligned memory, and of the words after it where a read reaches into them.
#[repr(C)]
struct Line {
    start: u64,
    bytes: u64,
    words: [u64; LINE_BYTES as usize / 8 + MAX_WORDS],
}

impl Lines {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.0[0].bytes, self.0[1].bytes) = (0, 0);
    }
}

impl Words for Lines {
    #[inline(always)]
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        read_words(address)
    }
}

impl Stacks for Lines {
    #[inline(always)]
    fn stacked<const LANE: usize, const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        const { assert!(N <= MAX_WORDS) };
        let line = &mut self.0[LANE];
        let (start, offset) = (address & !(LINE_BYTES - 1), opaque(address) % LINE_BYTES / 8);
        let end = 8 * (offset + N as u64);
        if start != line.start || end > line.bytes {
            // The next page may be unmapped, so no more of it is read than is asked for.
            let bytes = LINE_BYTES + opaque((end - 1) / LINE_BYTES) % 2 * 8 * (N as u64 - 1);
            line.bytes = 0;
            // SAFETY: `words` is longer.
            unsafe { read_user(line.words.as_mut_ptr().cast(), bytes as usize, start) }
                .then_some(())?;
            (line.start, line.bytes) = (start, bytes);
        }
        line.words.get(offset as usize..)?.first_chunk().copied()
    }
}
