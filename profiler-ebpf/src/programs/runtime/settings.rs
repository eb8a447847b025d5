//! Which process runs which runtime, as user space has said, or as a child has inherited.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use pilotlight_ebpf::record::ProcessKey;
use pilotlight_ebpf::runtime::{MAX_PROCESSES, RuntimeSettings};

use crate::scratch::Scratch;
use crate::task::{self, Task};

const INHERITED_SLOTS: u32 = 1 << 10;

/// By PID. An entry outlasts an `exec` by a moment, and user space ignores what it then yields.
/// Only user space writes it, so nothing leaves it unnoticed.
#[map]
static RUNTIMES: HashMap<u32, RuntimeSettings> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// By PID too. It serves a child until user space has heard of it.
#[map]
static INHERITED: Array<Inherited> = Array::with_max_entries(INHERITED_SLOTS, 0);

#[repr(C)]
struct Inherited {
    pid: u32,
    exec_id: u32,
    settings: RuntimeSettings,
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
pub fn settings<'a>(scratch: &Scratch) -> Option<&'a RuntimeSettings> {
    let ProcessKey { pid, exec_id, .. } = scratch.header.process;
    settings_of(pid, exec_id)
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
