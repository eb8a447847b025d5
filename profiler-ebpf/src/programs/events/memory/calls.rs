//! Follows each call of `malloc` and its kin to its return, in a process that has no sampler.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::arch::{C_RESULT, Registers};
use pilotlight_ebpf::record::kind;

use super::blocks;
use super::sites::Probed;
use crate::user_memory::read_word;
use crate::{target, task};

/// Of two threads that share one and allocate at once, one call goes unseen.
const SLOTS: u32 = 1 << 10;
/// A call whose return was not seen does not hide later ones for longer.
const LONGEST_CALL_NS: u64 = 100_000_000;

#[map]
static CALLS: Array<Call> = Array::with_max_entries(SLOTS, 0);

/// The outermost one of a thread: an allocator's functions call each other.
#[repr(C)]
struct Call {
    tid: u64,
    sp: u64,
    time_ns: u64,
    bytes: u64,
    result: u64,
}

#[inline(always)]
fn call_of<'a>(tid: u32) -> Option<&'a mut Call> {
    // SAFETY: it holds only integers, and `tid` tells whose they are.
    CALLS.get_ptr_mut(tid % SLOTS).map(|call| unsafe { &mut *call })
}

#[unsafe(link_section = "kprobe")]
#[unsafe(no_mangle)]
fn on_entry(context: *mut c_void) -> u32 {
    let (probed, (pid, tid)) = (Probed::at(context), task::current_ids());
    let (Some(site), Some(call)) = (probed.site(pid), call_of(tid)) else { return 0 };
    // SAFETY: the helper takes no arguments.
    let (sp, time_ns) = (probed.register(Registers::SP), unsafe { helpers::bpf_ktime_get_ns() });
    if call.tid == u64::from(tid) && sp <= call.sp && time_ns < call.time_ns + LONGEST_CALL_NS {
        return 0;
    }
    let bytes = probed.read(site.bytes).wrapping_mul(probed.read(site.count).max(1));
    *call = Call { tid: tid.into(), sp, time_ns, bytes, result: probed.read(site.result) };
    0
}

#[unsafe(link_section = "kprobe")]
#[unsafe(no_mangle)]
fn on_exit(context: *mut c_void) -> u32 {
    let (probed, (pid, tid)) = (Probed::at(context), task::current_ids());
    let Some(call) = call_of(tid) else { return 0 };
    if call.tid != u64::from(tid) || probed.register(Registers::SP) < call.sp {
        return 0;
    }
    let (weight, result, returned) =
        (blocks::drawn(call.bytes), call.result, probed.register(C_RESULT));
    call.tid = 0;
    let address = match result {
        0 => returned,
        _ if returned as u32 == 0 => read_word(result),
        _ => 0,
    };
    if weight != 0
        && address != 0
        && target::includes_current(pid)
        && let Some(mark) = blocks::mark_of(address)
    {
        *mark = 1;
        blocks::send(context, kind::BLOCK, address, weight);
    }
    0
}
