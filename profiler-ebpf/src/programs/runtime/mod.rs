//! Reads the frames of a language runtime, for the processes that user space has found one in.

mod python;
#[cfg(bpf_target_arch = "x86_64")]
mod v8;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use pilotlight_ebpf::record::{ProcessKey, flag};
use pilotlight_ebpf::runtime::{MAX_PROCESSES, MAX_WORDS, RuntimeSettings, kind};
use pilotlight_ebpf::table::opaque;

use crate::scratch::{Scratch, barrier};
use crate::task::{self, Task};

const NOTED_SLOTS: u32 = 1 << 13;
const INHERITED_SLOTS: u32 = 1 << 10;

/// By PID. An entry outlasts an `exec` by a moment, and user space ignores what it then yields.
/// Only user space writes it, so nothing leaves it unnoticed.
#[map]
static RUNTIMES: HashMap<u32, RuntimeSettings> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// By PID too. It serves a child until user space has heard of it.
#[map]
static INHERITED: Array<Inherited> = Array::with_max_entries(INHERITED_SLOTS, 0);
#[map]
static NOTED: Array<u32> = Array::with_max_entries(NOTED_SLOTS, 0);

#[repr(C)]
struct Inherited {
    pid: u32,
    exec_id: u32,
    settings: RuntimeSettings,
}

/// What a walker keeps between its steps.
#[repr(C)]
pub struct WalkState {
    python: python::State,
    #[cfg(bpf_target_arch = "x86_64")]
    v8: v8::State,
}

#[inline(always)]
fn settings_of<'a>(pid: u32, exec_id: u32) -> Option<&'a RuntimeSettings> {
    // SAFETY: an entry that is replaced under us only leads to reads that fail their checks.
    unsafe { RUNTIMES.get(pid) }.or_else(|| {
        let slot = INHERITED.get(pid % INHERITED_SLOTS)?;
        (slot.pid == pid && slot.exec_id == exec_id).then_some(&slot.settings)
    })
}

#[inline(always)]
fn settings<'a>(scratch: &Scratch) -> Option<&'a RuntimeSettings> {
    let ProcessKey { pid, exec_id, .. } = scratch.header.process;
    settings_of(pid, exec_id)
}

/// V8's walker finds for itself the caller that a frame pointer skips.
#[inline(always)]
pub fn mends_leaf(scratch: &Scratch) -> bool {
    settings(scratch).is_some_and(|settings| settings.kind == kind::V8)
}

/// A child runs what its parent runs, from before user space has heard of it.
#[inline(always)]
pub fn inherit(child: Task) {
    if !child.is_leader() {
        return;
    }
    let (pid, exec_id) = (child.visible_id(), child.exec_id());
    let of_parent = settings_of(task::current_ids().0, exec_id);
    let Some(slot) = INHERITED.get_ptr_mut(pid % INHERITED_SLOTS) else { return };
    // SAFETY: as in `settings_of`.
    let slot = unsafe { &mut *slot };
    if let Some(settings) = of_parent {
        (slot.settings, slot.pid, slot.exec_id) = (*settings, pid, exec_id);
    } else if slot.pid == pid {
        // An earlier process with this PID left it.
        slot.pid = 0;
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
