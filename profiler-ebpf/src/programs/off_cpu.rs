//! Time off the CPU. A stack can be read only as its thread leaves, before the length of the wait
//! is known. So the stack goes out then, and a small record when the thread is back.
//!
//! A switch that is not sampled costs one clock read and two array slots.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use pilotlight_ebpf::config::OffCpuConfig;
use pilotlight_ebpf::record::{counter, flag, kind};

use crate::maps::{WAITING, bit, count, set_bit};
use crate::origin::SWITCH;
use crate::sample::{self, Cause};
use crate::scratch::Scratch;
use crate::target;
use crate::task::{self, Task};

/// An epoch is about an eighth of a second.
const EPOCH_SHIFT: u32 = 27;
/// A wait too short to count uses up this many of its thread's exact samples.
const SHORT_WAIT_COST: u32 = 4;

#[map]
static THREADS: Array<Thread> = Array::with_max_entries(OffCpuConfig::THREAD_SLOTS, 0);
#[map]
static CPU_RATE: PerCpuArray<Rate> = PerCpuArray::with_max_entries(1, 0);

/// Threads whose IDs collide share a slot. That makes their samples rarer, not wrong.
#[repr(C)]
struct Thread {
    tid: u32,
    flags: u32,
    /// 0 while it runs.
    since_ns: u64,
    rate: Rate,
}

#[repr(C)]
struct Rate {
    epoch: u32,
    waits: u32,
}

impl Rate {
    /// Draws for the epoch's next wait. The Nth is taken with a chance of `exact / N`, so the
    /// number taken grows with the logarithm of the rate. Returns the weight of a winner.
    #[inline(always)]
    fn draw(&mut self, now: u64, exact: u32, weight: u64) -> Option<u64> {
        let epoch = (now >> EPOCH_SHIFT) as u32;
        let waits = if self.epoch == epoch { self.waits.saturating_add(1) } else { 1 };
        *self = Self { epoch, waits };
        if waits <= exact {
            return Some(weight);
        }
        // SAFETY: the helper takes no arguments.
        let lot = (u64::from(unsafe { helpers::bpf_get_prandom_u32() }) * u64::from(waits)) >> 32;
        (lot < exact.into()).then(|| weight * u64::from(waits) / u64::from(exact).max(1))
    }
}

#[inline(always)]
fn slot<'a>(tid: u32) -> Option<&'a mut Thread> {
    // SAFETY: a thread switches on one CPU at a time, and a collision only mixes plain numbers.
    THREADS.get_ptr_mut(tid % OffCpuConfig::THREAD_SLOTS).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn on_switch(context: &RawTracePointContext) {
    // SAFETY: the helper takes no arguments.
    let now = unsafe { helpers::bpf_ktime_get_ns() };
    comes_back(context, Task::at(context.arg(2)), now);
    leaves(context, now);
}

#[inline(never)]
fn leaves(context: &RawTracePointContext, now: u64) {
    let (ids, task) = (task::current_ids(), Task::current());
    if !target::includes_current(ids.0) {
        return;
    }
    let Some(thread) = slot(ids.1) else { return };
    if !task.has_waits_worth_counting() {
        thread.since_ns = 0;
        return;
    }
    let is_preempted = context.arg::<u64>(0) as u8 != 0 || task.is_runnable();
    let flags = flag::IN_KERNEL | if is_preempted { flag::PREEMPTED } else { 0 };
    (thread.tid, thread.flags, thread.since_ns) = (ids.1, flags.into(), now);

    let Some(weight) =
        thread.rate.draw(now, setting!(off_cpu.exact_per_thread), OffCpuConfig::UNIT_WEIGHT)
    else {
        return;
    };
    // SAFETY: the value is this CPU's own.
    let on_cpu = CPU_RATE.get_ptr_mut(0).map(|rate| unsafe { &mut *rate });
    let Some(period) =
        on_cpu.and_then(|rate| rate.draw(now, setting!(off_cpu.exact_per_cpu), weight))
    else {
        return;
    };
    if !sample::is_admitted() {
        return;
    }
    Scratch::with(SWITCH, |scratch| {
        sample::begin(
            scratch,
            Cause { area: SWITCH, event: setting!(off_cpu.event) as u8, flags, period },
            task,
            ids,
        );
        sample::take_stacks(context, scratch);
        set_bit(&WAITING, ids.1, sample::finish(context, scratch));
    });
}

#[inline(never)]
fn comes_back(context: &RawTracePointContext, task: Task, now: u64) {
    let tid = task.visible_id();
    let Some(thread) = slot(tid).filter(|_| tid != 0) else { return };
    let mut length = 0;
    if thread.tid == tid && thread.since_ns != 0 {
        length = now.wrapping_sub(core::mem::take(&mut thread.since_ns));
        if length < setting!(off_cpu.min_ns).into() {
            thread.rate.waits = thread.rate.waits.saturating_add(SHORT_WAIT_COST);
        }
    }
    if bit(&WAITING, tid) {
        set_bit(&WAITING, tid, false);
        length = 0;
    } else if length < OffCpuConfig::LONG_NS {
        return;
    }
    let cause = Cause {
        area: SWITCH,
        event: setting!(off_cpu.event) as u8,
        flags: thread.flags as u8,
        period: length,
    };
    Scratch::with(SWITCH, |scratch| {
        sample::begin(scratch, cause, task, (task.leader().visible_id(), tid));
        // The current task, whose cgroup that is, is the one that leaves.
        (scratch.header.kind, scratch.header.cgroup_id) = (kind::WOKE, 0);
        if !sample::finish(context, scratch) {
            count(counter::TAKEN, 1);
        }
    });
}
