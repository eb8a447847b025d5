//! Walks the current thread's CPython frames, whether or not it holds the GIL.
//!
//! Helper calls are the cost. Frames that lie side by side share one. Before 3.12, each code
//! takes two to five more, as nothing counts the code objects that were replaced.

mod code;
mod state;
mod thread;
mod window;

use pilotlight_ebpf::runtime::MAX_WORDS;
use pilotlight_ebpf::runtime::python::{ABSENT, Settings};
use pilotlight_ebpf::table::{opaque, turns};

use super::words::push;
use crate::scratch::{Scratch, barrier};
use state::State;

/// The last place in a sample is for the frame that says that more was left.
const MAX_FRAMES: u64 = MAX_WORDS as u64 / 2 - 1;
/// More would save calls, and take the verifier longer.
const FRAMES_PER_CALL: u64 = 3;
const _: () = assert!(MAX_FRAMES.is_multiple_of(FRAMES_PER_CALL));

#[inline(always)]
pub fn walk(scratch: &mut Scratch, settings: &Settings) {
    scratch.runtime.of::<State>().settings = *settings;
    let area = scratch.area();
    if thread::find_python_thread(area) != 0 {
        walk_python_frames(area);
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn walk_python_frames(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    scratch.runtime.of::<State>().window.clear();
    code::begin(scratch);
    for _ in turns(MAX_FRAMES / FRAMES_PER_CALL) {
        if read_python_frames(area) == 0 {
            break;
        }
    }
    barrier();
    opaque((scratch.runtime.of::<State>().frame != 0 && push(scratch, [0, 0])).into()) as i32
}

/// Returns whether there is a caller to read.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_python_frames(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    for _ in turns(FRAMES_PER_CALL) {
        if !read_frame(scratch) {
            return 0;
        }
        barrier();
    }
    1
}

#[inline(always)]
fn read_frame(scratch: &mut Scratch) -> bool {
    let State {
        settings: Settings { offsets, frame_bytes, first_empty_mark, .. },
        frame,
        window,
        ..
    } = scratch.runtime.of::<State>();
    let Some(words) = window.read(*frame, *frame_bytes) else { return false };
    let at = |offset: u16| words[opaque(u64::from(offset) / 8) as usize % words.len()];
    // Since 3.14, the low bits of a reference are flags.
    let code = at(offsets.frame_code) & !7;
    let mark = match offsets.frame_mark {
        ABSENT => 1,
        offset => at(offset) >> (offset % 8 * 8) & 0xff,
    };
    let instruction = at(offsets.frame_instruction) & 0xffff_ffff;
    *frame = at(offsets.frame_previous);
    let has_code = mark < *first_empty_mark;
    let fingerprint = if has_code { code::fingerprint(scratch, code) } else { 0 };
    push(scratch, [code << 8 >> 8 | mark << 56, instruction | u64::from(fingerprint) << 32])
        && scratch.runtime.of::<State>().frame != 0
}
