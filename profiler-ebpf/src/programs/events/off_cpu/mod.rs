//! Time off the CPU. A stack can be read only as its thread leaves, before the length of the wait
//! is known. So the stack goes out then, and a small record when the thread is back.
//!
//! A busy thread's switch that is not sampled costs two helper calls: the clock and its state.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use pilotlight_ebpf::config::MAX_PIDS;
use pilotlight_ebpf::events::off_cpu::{LONG_NS, Settings, UNIT_WEIGHT};
use pilotlight_ebpf::record::{area, counter, flag, kind};

use crate::maps::{BPF_F_MMAPABLE, bit, count, set_bit};

use crate::sample::{self, Cause};
use crate::scratch::Scratch;
use crate::target;
use crate::task::{self, Task};

/// An epoch is about an eighth of a second.
const EPOCH_SHIFT: u32 = 27;
/// A wait too short to count uses up this many of its thread's exact samples.
const SHORT_WAIT_COST: u32 = 4;

const THREAD_SLOTS: u32 = 1 << 14;

#[unsafe(no_mangle)]
static OFF_CPU: Settings = Settings { event: 0, exact_per_thread: 0, exact_per_cpu: 0, min_ns: 0 };

/// One bit for each thread whose wait user space has been told of.
#[map]
static WAITING: Array<u64> = Array::with_max_entries(MAX_PIDS / 64, BPF_F_MMAPABLE);

#[map]
static THREADS: Array<Thread> = Array::with_max_entries(THREAD_SLOTS, 0);
#[map]
static CPU_RATE: PerCpuArray<Rate> = PerCpuArray::with_max_entries(1, 0);

/// Found by the task's address, which a switch gives without a read. Tasks that collide share a
/// slot; that makes their samples rarer, not wrong.
#[repr(C)]
struct Thread {
    task: u64,
    /// 0 while it runs.
    since_ns: u64,
    tid: u32,
    is_preempted: u32,
    rate: Rate,
}

#[repr(C)]
struct Rate {
    epoch: u32,
    waits: u32,
}

/// Spreads any change of its input over the upper half of the word.
#[inline(always)]
fn scrambled(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn epoch_of(now: u64) -> u32 {
    (now >> EPOCH_SHIFT) as u32
}

impl Rate {
    /// Draws for the epoch's next wait. The Nth is taken with a chance of `exact / N`, so the
    /// number taken grows with the logarithm of the rate. Returns the weight of a winner.
    #[inline(always)]
    fn draw(&mut self, now: u64, noise: u64, exact: u32, weight: u64) -> Option<u64> {
        let waits = if self.epoch == epoch_of(now) { self.waits.saturating_add(1) } else { 1 };
        *self = Self { epoch: epoch_of(now), waits };
        if waits <= exact {
            return Some(weight);
        }
        let lot = ((noise >> 32) * u64::from(waits)) >> 32;
        (lot < exact.into()).then(|| weight * u64::from(waits) / u64::from(exact).max(1))
    }
}

#[inline(always)]
fn slot<'a>(task: u64) -> Option<&'a mut Thread> {
    let index = (scrambled(task) >> 32) as u32 % THREAD_SLOTS;
    // SAFETY: a thread switches on one CPU at a time, and a collision only mixes plain numbers.
    THREADS.get_ptr_mut(index).map(|thread| unsafe { &mut *thread })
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
    if thread.task != address || thread.rate.epoch != epoch_of(now) {
        let Some((_, tid)) = counted_ids(task) else { return };
        (thread.task, thread.tid) = (address, tid);
    }
    thread.is_preempted = (context.arg::<u64>(0) as u8 != 0 || task.is_runnable()).into();
    thread.since_ns = now;
    // The clock's last digits are as good as a random number here, and cost no call.
    let exact = setting!(OFF_CPU => exact_per_thread);
    if let Some(weight) = thread.rate.draw(now, scrambled(now), exact, UNIT_WEIGHT) {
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
    // SAFETY: the value is this CPU's own, and the helper takes no arguments.
    let (on_cpu, noise) =
        unsafe { (CPU_RATE.get_ptr_mut(0).map(|rate| &mut *rate), helpers::bpf_get_prandom_u32()) };
    let draw = |rate: &mut Rate| {
        rate.draw(now, u64::from(noise) << 32, setting!(OFF_CPU => exact_per_cpu), weight)
    };
    let Some(period) = on_cpu.and_then(draw) else { return };
    if !sample::is_admitted() {
        return;
    }
    Scratch::with(area::SCHEDULER, |scratch| {
        sample::begin(scratch, cause(thread, period), task, ids);
        sample::take_stacks(context, scratch);
        set_bit(&WAITING, ids.1, sample::finish(context, scratch));
    });
}

#[inline(always)]
fn cause(thread: &Thread, period: u64) -> Cause {
    let (event, state) = (setting!(OFF_CPU => event) as u8, thread.is_preempted as u8);
    Cause { area: area::SCHEDULER, event, flags: flag::IN_KERNEL, state, period }
}

#[inline(always)]
fn comes_back(context: &RawTracePointContext, now: u64) {
    let address: u64 = context.arg(2);
    let Some(thread) = slot(address) else { return };
    let mut length = 0;
    if thread.task == address && thread.since_ns != 0 {
        length = now.wrapping_sub(core::mem::take(&mut thread.since_ns));
        if length < setting!(OFF_CPU => min_ns).into() {
            thread.rate.waits = thread.rate.waits.saturating_add(SHORT_WAIT_COST);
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
        length = 0;
    } else if length < LONG_NS || tid != thread.tid {
        // A new task can have the address of one that ended.
        return;
    }
    Scratch::with(area::SCHEDULER, |scratch| {
        sample::begin(scratch, cause(thread, length), task, (task.leader().visible_id(), tid));
        // The current task, whose cgroup that is, is the one that leaves.
        (scratch.header.kind, scratch.header.cgroup_id) = (kind::END, 0);
        if !sample::finish(context, scratch) {
            count(counter::TAKEN, 1);
        }
    });
}
