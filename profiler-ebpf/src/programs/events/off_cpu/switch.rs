//! A busy thread's switch that is not sampled costs two helper calls: the clock and its state.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use pilotlight_ebpf::events::off_cpu::LONG_NS;
use pilotlight_ebpf::record::{area, counter, kind};
use pilotlight_ebpf::survey::UNIT_WEIGHT;

use super::state::{OFF_CPU, Thread, WAITING, cause, event, slot, sure_ns};
use super::{late, waker};
use crate::lottery::{Lottery, noise, scrambled, wins};
use crate::maps::{bit, count, set_bit};
use crate::scratch::Scratch;
use crate::task::{self, Task};
use crate::{sample, target, thinning};

/// An epoch is about an eighth of a second.
const EPOCH_SHIFT: u32 = 27;
/// A wait too short to count uses up this many of its thread's exact samples.
const SHORT_WAIT_COST: u32 = 4;

#[map]
static CPU_LOTTERY: PerCpuArray<Lottery> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn epoch_of(now: u64) -> u32 {
    (now >> EPOCH_SHIFT) as u32
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) {
    // SAFETY: the helper takes no arguments.
    let now = unsafe { helpers::bpf_ktime_get_ns() };
    comes_back(&context, now);
    leaves(&context, now);
}

/// The current task's IDs, if its waits count.
#[inline(always)]
fn counted_ids(task: Task) -> Option<(u32, u32)> {
    let ids = task::current_ids();
    (target::includes_current(ids.0) && task.has_waits_worth_counting()).then_some(ids)
}

#[inline(always)]
fn leaves(context: &RawTracePointContext, now: u64) {
    let address: u64 = context.arg(1);
    let (Some(thread), task) = (slot(address), Task::at(address)) else { return };
    // Whether a task is a target is looked up once an epoch, and again for each sample.
    if thread.task != address || thread.lottery.epoch != epoch_of(now) {
        let Some((_, tid)) = counted_ids(task) else { return };
        (thread.task, thread.tid) = (address, tid);
    }
    thread.is_preempted = (context.arg::<u64>(0) as u8 != 0 || task.is_runnable()).into();
    thread.since_ns = now;
    // The clock's last digits are as good as a random number here, and cost no call.
    let (exact, noise) = (setting!(OFF_CPU => exact_per_thread), (scrambled(now) >> 32) as u32);
    if let Some(weight) = thread.lottery.draw(epoch_of(now), noise, exact, UNIT_WEIGHT) {
        send_stack(context, thread, now, weight);
    }
}

#[inline(never)]
fn send_stack(context: &RawTracePointContext, thread: &mut Thread, now: u64, weight: u64) {
    let task = Task::current();
    let Some(ids) = counted_ids(task) else {
        thread.since_ns = 0;
        return;
    };
    thread.tid = ids.1;
    let Some(on_cpu) = CPU_LOTTERY.get_ptr_mut(0) else { return };
    let exact = setting!(OFF_CPU => exact_per_cpu);
    // SAFETY: the value is this CPU's own.
    let Some(weight) = unsafe { &mut *on_cpu }.draw(epoch_of(now), noise(), exact, weight) else {
        return;
    };
    let period = thinning::stretched(event(), weight);
    if !wins(weight, period) || !sample::is_admitted() {
        return;
    }
    Scratch::with(area::SCHEDULER, |scratch| {
        sample::begin(scratch, cause(area::SCHEDULER, thread.is_preempted, period), task, ids);
        sample::take_stacks(context, scratch);
        thread.futex_slot = waker::note_futex(scratch);
        set_bit(&WAITING, ids.1, sample::finish(context, scratch));
    });
}

#[inline(always)]
fn comes_back(context: &RawTracePointContext, now: u64) {
    let address: u64 = context.arg(2);
    let Some(thread) = slot(address) else { return };
    let mut length = 0;
    if thread.task == address && thread.since_ns != 0 {
        length = now.wrapping_sub(core::mem::take(&mut thread.since_ns));
        if length < setting!(OFF_CPU => min_ns).into() {
            thread.lottery.draws = thread.lottery.draws.saturating_add(SHORT_WAIT_COST);
        }
        if length < LONG_NS && !bit(&WAITING, thread.tid) {
            return;
        }
    }
    send_end(context, thread, Task::at(address), length);
}

#[inline(never)]
fn send_end(context: &RawTracePointContext, thread: &Thread, task: Task, mut length: u64) {
    let tid = task.visible_id();
    if bit(&WAITING, tid) {
        set_bit(&WAITING, tid, false);
        waker::expect_release(thread.futex_slot);
        length = 0;
    } else {
        // A new task can have the address of one that ended.
        if length < LONG_NS || tid != thread.tid {
            return;
        }
        let sure_ns = sure_ns();
        if !wins(length, sure_ns) {
            return;
        }
        length = length.max(sure_ns);
        if late::owe(task, length, thread.is_preempted) {
            return;
        }
    }
    Scratch::with(area::SCHEDULER, |scratch| {
        let cause = cause(area::SCHEDULER, thread.is_preempted, length);
        sample::begin(scratch, cause, task, (task.leader().visible_id(), tid));
        // The current task, whose cgroup that is, is the one that leaves.
        (scratch.header.kind, scratch.header.cgroup_id) = (kind::END, 0);
        if !sample::finish(context, scratch) {
            count(counter::TAKEN, 1);
        }
    });
}
