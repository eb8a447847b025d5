//! Walks the current thread's CPython frames, whether or not it holds the GIL.
//!
//! A frame costs a read of itself, and two of its code unless that is its callee's too.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::runtime::MAX_WORDS;
use pilotlight_ebpf::runtime::python::{
    ABSENT, MAX_FRAME_BYTES, STRING_HASH, Settings, fingerprint,
};
use pilotlight_ebpf::table::{opaque, turns};

use super::{note, push, settings};
use crate::scratch::{Scratch, barrier};
use crate::snapshot::{read_user, read_words};
use crate::task::Task;

/// Threads and interpreters that one sample looks through.
const MAX_SEARCH: u64 = 1024;
const KNOWN_SLOTS: u32 = 1 << 12;
/// On arm64, `pthread_self` is this near under the thread pointer. On x86-64 they are equal.
const THREAD_BLOCK_BYTES: u64 = 4096;

/// Where each thread's state was last found. It is checked before it is used.
#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(KNOWN_SLOTS, 0);

#[repr(C)]
pub struct State {
    thread_pointer: u64,
    interpreter: u64,
    thread: u64,
    frame: u64,
    last_code: u64,
    last_fingerprint: u64,
    words: [u64; MAX_FRAME_BYTES / 8],
}

#[inline(always)]
fn field(base: u64, offset: u16) -> u64 {
    read_words(base.wrapping_add(offset.into())).map_or(0, |[word]| word)
}

#[inline(always)]
fn held<'a>(area: u32) -> Option<(&'a mut Scratch, &'a Settings)> {
    let scratch = Scratch::held(area)?;
    let settings = settings(scratch)?.own();
    Some((scratch, settings))
}

#[inline(always)]
pub fn walk(area: u32) {
    if find_python_thread(area) != 0 {
        walk_python_frames(area);
    }
}

/// The newest frame of `thread`, if that is the current thread's state; otherwise 0.
#[inline(always)]
fn frame_of(thread: u64, thread_pointer: u64, Settings { offsets, .. }: &Settings) -> u64 {
    if thread_pointer.wrapping_sub(field(thread, offsets.thread_id)) >= THREAD_BLOCK_BYTES {
        return 0;
    }
    let frame = field(thread, offsets.thread_frame);
    if offsets.record_frame == ABSENT { frame } else { field(frame, offsets.record_frame) }
}

/// Returns whether the thread is running Python code.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_python_thread(area: u32) -> i32 {
    let Some((scratch, settings)) = held(area) else { return 0 };
    let Some(known) = PYTHON_THREADS.get_ptr_mut(scratch.header.tid % KNOWN_SLOTS) else {
        return 0;
    };
    let state = &mut scratch.runtime.python;
    state.thread_pointer = Task::current().thread_pointer();
    state.last_code = 0;
    // SAFETY: the slot is a word of a map, and any value in it is harmless.
    state.frame = frame_of(unsafe { *known }, state.thread_pointer, settings);
    if state.frame != 0 {
        return 1;
    }
    state.interpreter = field(settings.runtime, settings.offsets.runtime_interpreters);
    state.thread = field(state.interpreter, settings.offsets.interpreter_threads);
    for _ in turns(MAX_SEARCH) {
        if try_python_thread(area) == 0 {
            break;
        }
    }
    barrier();
    // SAFETY: as above.
    unsafe { *known = state.thread };
    (state.frame != 0).into()
}

/// Returns whether to try another.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_python_thread(area: u32) -> i32 {
    let Some((scratch, settings)) = held(area) else { return 0 };
    let (state, offsets) = (&mut scratch.runtime.python, &settings.offsets);
    if state.thread == 0 {
        state.interpreter = field(state.interpreter, offsets.interpreter_next);
        state.thread = field(state.interpreter, offsets.interpreter_threads);
        return (state.interpreter != 0).into();
    }
    state.frame = frame_of(state.thread, state.thread_pointer, settings);
    if state.frame != 0 {
        return 0;
    }
    state.thread = field(state.thread, offsets.thread_next);
    1
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn walk_python_frames(area: u32) -> i32 {
    // The last place is for the frame that says that more was left.
    for _ in turns(MAX_WORDS as u64 / 2 - 1) {
        if read_python_frame(area) == 0 {
            break;
        }
    }
    barrier();
    let unfinished = Scratch::held(area).filter(|scratch| scratch.runtime.python.frame != 0);
    opaque(unfinished.is_some_and(|scratch| push(scratch, [0, 0])).into()) as i32
}

/// Returns whether there is a caller to read.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_python_frame(area: u32) -> i32 {
    let Some((scratch, Settings { offsets, frame_bytes, .. })) = held(area) else { return 0 };
    let state = &mut scratch.runtime.python;
    let size = (opaque(frame_bytes.wrapping_sub(1)) as usize % MAX_FRAME_BYTES) + 1;
    // SAFETY: `size` is at most that of `words`.
    if !unsafe { read_user(state.words.as_mut_ptr().cast(), size, state.frame) } {
        return 0;
    }
    let words = &state.words;
    let from = |offset: u16| {
        words[opaque(u64::from(offset) / 8) as usize % words.len()] >> (offset % 8 * 8)
    };
    // Since 3.14, the low bits of a reference are flags.
    let (code, instruction) = (from(offsets.frame_code) & !7, from(offsets.frame_instruction));
    let mark = if offsets.frame_mark == ABSENT { 1 } else { from(offsets.frame_mark) };
    state.frame = from(offsets.frame_previous);
    let is_new = core::mem::replace(&mut state.last_code, code) != code;
    if is_new {
        let pointers = read_words(code.wrapping_add(offsets.code_file.into())).unwrap_or_default();
        state.last_fingerprint =
            fingerprint(pointers, field(pointers[1], STRING_HASH as u16)).into();
    }
    let (fingerprint, has_caller) = (state.last_fingerprint << 32, state.frame != 0);
    if is_new {
        note(scratch, code ^ fingerprint);
    }
    (push(scratch, [code << 8 >> 8 | mark << 56, instruction & 0xffff_ffff | fingerprint])
        && has_caller)
        .into()
}
