//! What is known of each thread's wait.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use pilotlight_ebpf::config::MAX_PIDS;
use pilotlight_ebpf::events::off_cpu::{LONG_NS, Settings};
use pilotlight_ebpf::record::flag;

use crate::lottery::{Lottery, scrambled};
use crate::maps::BPF_F_MMAPABLE;
use crate::sample::Cause;
use crate::thinning;

const THREAD_SLOTS: u32 = 1 << 14;

#[unsafe(no_mangle)]
pub static OFF_CPU: Settings =
    Settings { event: 0, exact_per_thread: 0, exact_per_cpu: 0, min_ns: 0, has_wakers: 0 };

/// One bit for each thread whose wait user space has been told of.
#[map]
pub static WAITING: Array<u64> = Array::with_max_entries(MAX_PIDS / 64, BPF_F_MMAPABLE);

#[map]
static THREADS: Array<Thread> = Array::with_max_entries(THREAD_SLOTS, 0);

/// Found by the task's address, which a switch gives without a read. Tasks that collide share a
/// slot; that makes their samples rarer, not wrong.
#[repr(C)]
pub struct Thread {
    pub task: u64,
    /// 0 while it runs.
    pub since_ns: u64,
    pub tid: u32,
    pub is_preempted: u16,
    /// With wakers: the slot of the futex that its last sample was in.
    pub futex_slot: u16,
    pub lottery: Lottery,
}

#[inline(always)]
pub fn slot<'a>(task: u64) -> Option<&'a mut Thread> {
    let index = (scrambled(task) >> 32) as u32 % THREAD_SLOTS;
    // SAFETY: a thread switches on one CPU at a time, and a collision only mixes plain numbers.
    THREADS.get_ptr_mut(index).map(|thread| unsafe { &mut *thread })
}

/// For how long a task has waited, if that is known.
#[inline(always)]
pub fn age_ns(task: u64, tid: u32, now: u64) -> Option<u64> {
    let thread = slot(task)?;
    // A new task can have the address of one that ended.
    (thread.task == task && thread.tid == tid && thread.since_ns != 0)
        .then(|| now.saturating_sub(thread.since_ns))
}

#[inline(always)]
pub fn event() -> u8 {
    setting!(OFF_CPU => event) as u8
}

/// Every wait that is this long gets its stack. It grows while the event is over its budget.
#[inline(always)]
pub fn sure_ns() -> u64 {
    thinning::stretched(event(), LONG_NS)
}

#[inline(always)]
pub fn cause(area: u32, is_preempted: u16, period: u64) -> Cause {
    Cause { area, event: event(), flags: flag::IN_KERNEL, state: is_preempted as u8, period }
}
