//! Reads the frames of a language runtime, for the processes that user space has found one in.

mod python;
#[cfg(bpf_target_arch = "x86_64")]
mod v8;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use pilotlight_ebpf::record::flag;
use pilotlight_ebpf::runtime::{MAX_PROCESSES, MAX_WORDS, RuntimeSettings, kind};
use pilotlight_ebpf::table::opaque;

use crate::scratch::{Scratch, barrier};
use crate::task::{self, Task};

const NOTED_SLOTS: u32 = 1 << 13;

/// By PID. An entry outlasts an `exec` by a moment, and user space ignores what it then yields.
#[map]
static RUNTIMES: LruHashMap<u32, RuntimeSettings> = LruHashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
static NOTED: Array<u32> = Array::with_max_entries(NOTED_SLOTS, 0);

/// What a walker keeps between its steps.
#[repr(C)]
pub struct WalkState {
    python: python::State,
    #[cfg(bpf_target_arch = "x86_64")]
    v8: v8::State,
}

#[inline(always)]
fn settings<'a>(scratch: &Scratch) -> Option<&'a RuntimeSettings> {
    // SAFETY: an entry that is replaced under us only leads to reads that fail their checks.
    unsafe { RUNTIMES.get(scratch.header.process.pid) }
}

/// A child runs what its parent runs, from before user space has heard of it.
#[inline(always)]
pub fn inherit(child: Task) {
    // SAFETY: as in `settings`.
    let of_parent = unsafe { RUNTIMES.get(task::current_ids().0) };
    if let Some(settings) = of_parent.filter(|_| child.is_leader()) {
        let _ = RUNTIMES.insert(child.visible_id(), settings, 0);
    }
}

/// Appends the runtime's words after the user chain.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn walk_runtime(area: u32) -> i32 {
    let Some(scratch) = Scratch::held(area) else { return 0 };
    let Some(settings) = settings(scratch) else { return 0 };
    match settings.kind {
        kind::SNAPSHOT => scratch.header.flags |= flag::URGENT,
        kind::PYTHON => python::walk(scratch, settings.own()),
        #[cfg(bpf_target_arch = "x86_64")]
        kind::V8 => v8::walk(area),
        _ => {}
    }
    barrier();
    opaque(0) as i32
}

/// Returns whether there was room.
#[inline(always)]
fn push<const N: usize>(scratch: &mut Scratch, words: [u64; N]) -> bool {
    let has_room = usize::from(scratch.header.runtime_words) + N <= MAX_WORDS;
    let Some(room) = scratch.room().filter(|_| has_room) else { return false };
    *room = words;
    scratch.length += N as u64;
    scratch.header.runtime_words += N as u16;
    true
}

/// Wakes user space when `key` is new, so that it reads the names while they are still there.
#[inline(always)]
fn note(scratch: &mut Scratch, key: u64) {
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
