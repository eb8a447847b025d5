//! Since 3.11, a thread stacks its frames in one block, callers below, and one read takes several.
//! Those of generators, of calls from C and of older versions lie apart, and are read one by one.

use pilotlight_ebpf::record::PAGE_BYTES;
use pilotlight_ebpf::runtime::python::{MAX_FRAME_BYTES, THREAD_BYTES};
use pilotlight_ebpf::table::opaque;

use crate::user_memory::read_user;

const WINDOW_BYTES: u64 = 1024;

#[repr(C)]
pub struct Window {
    callee: u64,
    /// The frames from `start` and under `start + span` are in `words`.
    start: u64,
    span: u64,
    /// The window, and then the last frame that lay apart.
    words: [u64; (WINDOW_BYTES as usize + MAX_FRAME_BYTES) / 8],
}

impl Window {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.callee, self.span) = (0, 0);
    }

    /// Room for other work, before [`Self::clear`].
    #[inline(always)]
    pub fn lend(&mut self) -> &mut [u64] {
        &mut self.words[..THREAD_BYTES.next_power_of_two() / 8]
    }

    /// Only the first `frame_bytes` of what it returns are the frame's.
    #[inline(always)]
    pub fn read(&mut self, frame: u64, frame_bytes: u64) -> Option<&[u64; MAX_FRAME_BYTES / 8]> {
        let callee = core::mem::replace(&mut self.callee, frame);
        let mut offset = frame.wrapping_sub(self.start);
        if offset >= self.span {
            let (mut into, mut under) = (WINDOW_BYTES, 0);
            if callee.wrapping_sub(frame) < WINDOW_BYTES / 2 {
                // The page before may be unmapped.
                under = (frame % PAGE_BYTES as u64).min(WINDOW_BYTES - MAX_FRAME_BYTES as u64);
                (into, self.start, self.span) = (0, frame - under, under + 1);
            }
            let size = under + opaque(frame_bytes.wrapping_sub(1)) % MAX_FRAME_BYTES as u64 + 1;
            let place = self.words[into as usize / 8..].as_mut_ptr().cast();
            // SAFETY: either part of `words` has room for what is read into it.
            unsafe { read_user(place, size as usize, frame - under) }.then_some(())?;
            offset = into + under;
        }
        self.words.get(opaque(offset / 8) as usize..)?.first_chunk()
    }
}
