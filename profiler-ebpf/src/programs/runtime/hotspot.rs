//! Copies the frames that the current thread's virtual thread keeps on the heap.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::arch::{JAVA_THREAD_REGISTER, Registers};
use pilotlight_ebpf::record::{ending, flag};
use pilotlight_ebpf::runtime::hotspot::{LINK_BYTES, MAX_BYTES, MAX_CHUNKS, Settings};
use pilotlight_ebpf::table::{opaque, turns};

use super::words::push;
use crate::scratch::Scratch;
use crate::snapshot::copy_range;
use crate::user_memory::Current;

const KNOWN_SLOTS: u32 = 1 << 12;

/// Each thread's `JavaThread`, for samples in native code. It is checked before it is used.
#[map]
static JAVA_THREADS: Array<u64> = Array::with_max_entries(KNOWN_SLOTS, 0);

#[repr(C)]
struct State {
    settings: Settings,
    continuation: u64,
    /// The next to copy.
    chunk: u64,
    bytes_left: u64,
}

#[inline(always)]
pub fn walk(scratch: &mut Scratch, settings: &Settings) {
    scratch.header.flags |= flag::URGENT;
    if scratch.header.ending != ending::RESUME || scratch.header.flags & flag::SNAPSHOT_REFUSED != 0
    {
        return;
    }
    scratch.runtime.of::<State>().settings = *settings;
    let area = scratch.area();
    if find_continuation(area) != 0 {
        copy_chunks(area);
    }
}

/// Returns whether it has chunks that can be trusted.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_continuation(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(known) = JAVA_THREADS.get_ptr_mut(scratch.header.tid % KNOWN_SLOTS) else { return 0 };
    let registers = &scratch.user_registers.0;
    let (sp, mut thread) = (registers[Registers::SP], registers[JAVA_THREAD_REGISTER]);
    let state = scratch.runtime.of::<State>();
    // SAFETY: the slot is a word of a map, and any value in it is harmless.
    unsafe {
        if !state.settings.owns(thread, sp, &Current) {
            thread = *known;
            if !state.settings.owns(thread, sp, &Current) {
                return 0;
            }
        }
        *known = thread;
    }
    let Some(entry) = state.settings.entry(thread, sp, &Current) else { return 0 };
    let tail = state.settings.tail(thread, entry, &Current);
    (state.continuation, state.chunk) = tail.unwrap_or_default();
    state.bytes_left = MAX_BYTES;
    (push(scratch, [entry]) && tail.is_some()).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn copy_chunks(area: u32) -> i32 {
    for _ in turns(MAX_CHUNKS + 1) {
        if copy_chunk(area) == 0 {
            break;
        }
    }
    opaque(0) as i32
}

/// Returns whether to go on to its parent.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn copy_chunk(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let state = scratch.runtime.of::<State>();
    if state.chunk == 0 {
        push(scratch, [0]);
        return 0;
    }
    let Some(chunk) = state.settings.chunk(state.chunk, state.continuation, &Current) else {
        return 0;
    };
    let [sp, bottom] = chunk.frames;
    state.chunk = chunk.parent;
    if sp >= bottom {
        return 1;
    }
    let bytes = (bottom - sp).min(state.bytes_left);
    state.bytes_left -= bytes;
    copy_range(area, sp.wrapping_sub(LINK_BYTES), sp.wrapping_add(bytes));
    crate::scratch::barrier();
    (push(scratch, chunk.frames) && bytes == bottom - sp).into()
}
