//! Walks the current thread's CPython frames, whether or not it holds the GIL.
//!
//! Helper calls are the cost. Frames that lie side by side share one, and each code takes one more.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::record::PAGE_BYTES;
use pilotlight_ebpf::runtime::MAX_WORDS;
use pilotlight_ebpf::runtime::python::{ABSENT, Identity, MAX_FRAME_BYTES, Settings};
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
const WINDOW_BYTES: u64 = 1024;
/// The last place in a sample is for the frame that says that more was left.
const MAX_FRAMES: u64 = MAX_WORDS as u64 / 2 - 1;
/// More would save calls, and take the verifier longer.
const FRAMES_PER_CALL: u64 = 5;
const _: () = assert!(MAX_FRAMES.is_multiple_of(FRAMES_PER_CALL));

/// Where each thread's state was last found. It is checked before it is used.
#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(KNOWN_SLOTS, 0);

#[repr(C)]
pub struct State {
    /// A copy, which saves each step a hash lookup.
    settings: Settings,
    thread_pointer: u64,
    interpreter: u64,
    thread: u64,
    frame: u64,
    last_code: u64,
    last_fingerprint: u64,
    window: Window,
}

/// Since 3.11, a thread stacks its frames in one block, callers below. Those of generators, of
/// calls from C and of older versions lie apart, and are read one by one.
#[repr(C)]
struct Window {
    callee: u64,
    /// The frames from `start` and under `start + span` are in `words`.
    start: u64,
    span: u64,
    /// The window, and then the last frame that lay apart.
    words: [u64; (WINDOW_BYTES as usize + MAX_FRAME_BYTES) / 8],
}

impl Window {
    #[inline(always)]
    fn read(&mut self, frame: u64, frame_bytes: u64) -> Option<&[u64; MAX_FRAME_BYTES / 8]> {
        let is_under_callee =
            core::mem::replace(&mut self.callee, frame).wrapping_sub(frame) < WINDOW_BYTES / 2;
        let mut offset = frame.wrapping_sub(self.start);
        if offset >= self.span {
            let (mut into, mut under) = (WINDOW_BYTES, 0);
            if is_under_callee {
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

#[inline(always)]
fn word(address: u64) -> u64 {
    read_words(address).map_or(0, |[word]| word)
}

#[inline(always)]
fn field(base: u64, offset: u16) -> u64 {
    word(base.wrapping_add(offset.into()))
}

#[inline(always)]
pub fn walk(area: u32) {
    if find_python_thread(area) != 0 {
        walk_python_frames(area);
    }
}

impl State {
    /// Sets `frame` to the newest of `thread`, if that is the current thread's state.
    #[inline(always)]
    fn enter_thread(&mut self) -> bool {
        let offsets = &self.settings.offsets;
        self.frame = 0;
        let distance = self.thread_pointer.wrapping_sub(field(self.thread, offsets.thread_id));
        if distance < THREAD_BLOCK_BYTES {
            self.frame = field(self.thread, offsets.thread_frame);
            if offsets.record_frame != ABSENT {
                self.frame = field(self.frame, offsets.record_frame);
            }
        }
        self.frame != 0
    }
}

/// Returns whether the thread is running Python code.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_python_thread(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(settings) = settings(scratch) else { return 0 };
    let Some(known) = PYTHON_THREADS.get_ptr_mut(scratch.header.tid % KNOWN_SLOTS) else {
        return 0;
    };
    let state = &mut scratch.runtime.python;
    state.settings = *settings.own();
    state.thread_pointer = Task::current().thread_pointer();
    (state.last_code, state.window.callee, state.window.span) = (0, 0, 0);
    // SAFETY: the slot is a word of a map, and any value in it is harmless.
    state.thread = unsafe { *known };
    if state.enter_thread() {
        return 1;
    }
    let Settings { runtime, offsets, .. } = &state.settings;
    state.interpreter = field(*runtime, offsets.runtime_interpreters);
    state.thread = field(state.interpreter, offsets.interpreter_threads);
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
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let state = &mut scratch.runtime.python;
    if state.thread == 0 {
        let offsets = &state.settings.offsets;
        state.interpreter = field(state.interpreter, offsets.interpreter_next);
        state.thread = field(state.interpreter, offsets.interpreter_threads);
        return (state.interpreter != 0).into();
    }
    if state.enter_thread() {
        return 0;
    }
    state.thread = field(state.thread, state.settings.offsets.thread_next);
    1
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn walk_python_frames(area: u32) -> i32 {
    for _ in turns(MAX_FRAMES / FRAMES_PER_CALL) {
        if read_python_frames(area) == 0 {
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
    let state = &mut scratch.runtime.python;
    let (settings, offsets) = (&state.settings, &state.settings.offsets);
    let Some(words) = state.window.read(state.frame, settings.frame_bytes.into()) else {
        return false;
    };
    let from = |offset: u16| {
        words[opaque(u64::from(offset) / 8) as usize % words.len()] >> (offset % 8 * 8)
    };
    // Since 3.14, the low bits of a reference are flags.
    let (code, instruction) = (from(offsets.frame_code) & !7, from(offsets.frame_instruction));
    let mark = if offsets.frame_mark == ABSENT { 1 } else { from(offsets.frame_mark) };
    state.frame = from(offsets.frame_previous);
    let is_new = core::mem::replace(&mut state.last_code, code) != code;
    if is_new {
        let identity = Identity(read_words(Identity::address(code, offsets)).unwrap_or_default());
        state.last_fingerprint = identity.fingerprint(settings, word).into();
    }
    let (fingerprint, has_caller) = (state.last_fingerprint << 32, state.frame != 0);
    if is_new {
        note(scratch, code ^ fingerprint);
    }
    push(scratch, [code << 8 >> 8 | mark << 56, instruction & 0xffff_ffff | fingerprint])
        && has_caller
}
