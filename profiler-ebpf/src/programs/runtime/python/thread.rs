//! Finds the current thread's state in the lists of the process's interpreters, or where those are
//! too long, among the thread's own data.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::runtime::python::{ABSENT, THREAD_BYTES};
use pilotlight_ebpf::table::{opaque, turns};

use super::state::State;
use crate::scratch::{Scratch, barrier};
use crate::task::Task;
use crate::user_memory::{read_user, read_word};

/// Threads and interpreters that one sample looks through.
const MAX_SEARCH: u64 = 1024;
const KNOWN_SLOTS: u32 = 1 << 12;
/// On arm64, `pthread_self` is this near under the thread pointer. On x86-64 they are equal.
const THREAD_BLOCK_BYTES: u64 = 4096;
/// Words around the thread pointer. There the C library keeps the thread's value of each key of
/// `pthread_setspecific`, and one of those is CPython's.
const OWN_WORDS: u64 = 512;

/// Where each thread's state was last found. It is checked before it is used.
#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(KNOWN_SLOTS, 0);

#[inline(always)]
fn field(base: u64, offset: u16) -> u64 {
    read_word(base.wrapping_add(offset.into()))
}

/// Sets `frame` to the newest of the search's thread, if that is the current one. Otherwise sets it
/// to 0, and moves on to the next thread.
#[inline(always)]
fn enter(State { settings, search, frame, window, .. }: &mut State) -> bool {
    let (offsets, words) = (&settings.offsets, window.lend());
    *frame = 0;
    // SAFETY: `words` is longer.
    if !unsafe { read_user(words.as_mut_ptr().cast(), THREAD_BYTES, search.thread) } {
        search.thread = 0;
        return false;
    }
    let at = |offset: u16| words[opaque(u64::from(offset) / 8) as usize % words.len()];
    if search.thread_pointer.wrapping_sub(at(offsets.thread_id)) < THREAD_BLOCK_BYTES {
        *frame = at(offsets.thread_frame);
        if offsets.record_frame != ABSENT {
            *frame = field(*frame, offsets.record_frame);
        }
    }
    if *frame == 0 {
        search.thread = at(offsets.thread_next);
        return false;
    }
    search.interpreter = at(offsets.thread_interpreter);
    true
}

/// Returns whether the thread is running Python code.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn find_python_thread(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(known) = PYTHON_THREADS.get_ptr_mut(scratch.header.tid % KNOWN_SLOTS) else {
        return 0;
    };
    let state = scratch.runtime.of::<State>();
    state.search.thread_pointer = Task::current().thread_pointer();
    // SAFETY: the slot is a word of a map, and any value in it is harmless.
    state.search.thread = unsafe { *known };
    if enter(state) {
        return 1;
    }
    let (search, offsets) = (&mut state.search, &state.settings.offsets);
    search.interpreter = field(state.settings.runtime, offsets.runtime_interpreters);
    search.thread = field(search.interpreter, offsets.interpreter_threads);
    for _ in turns(MAX_SEARCH) {
        if try_python_thread(area) == 0 {
            break;
        }
    }
    barrier();
    if state.frame == 0 && state.search.interpreter != 0 {
        search_python_keys(area);
        barrier();
    }
    // SAFETY: as above.
    unsafe { *known = state.search.thread };
    (state.frame != 0).into()
}

/// Returns whether to try another.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_python_thread(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let state = scratch.runtime.of::<State>();
    if state.search.thread == 0 {
        let (search, offsets) = (&mut state.search, &state.settings.offsets);
        search.interpreter = field(search.interpreter, offsets.interpreter_next);
        search.thread = field(search.interpreter, offsets.interpreter_threads);
        return (search.interpreter != 0).into();
    }
    (!enter(state)).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn search_python_keys(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let search = &mut scratch.runtime.of::<State>().search;
    search.own_word = search.thread_pointer.wrapping_sub(8 * OWN_WORDS / 2);
    for _ in turns(OWN_WORDS) {
        if try_python_key(area) == 0 {
            break;
        }
    }
    opaque(0) as i32
}

/// Returns whether to try another. Only a state of this thread, in the interpreter whose list was
/// too long, passes.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn try_python_key(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let state = scratch.runtime.of::<State>();
    let search = &mut state.search;
    search.thread = read_word(search.own_word);
    search.own_word = search.own_word.wrapping_add(8);
    let interpreter = field(search.thread, state.settings.offsets.thread_interpreter);
    (interpreter != search.interpreter || !enter(state)).into()
}
