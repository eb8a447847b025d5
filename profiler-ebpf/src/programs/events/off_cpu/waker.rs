//! The stack of the thread that ends a wait.
//!
//! Mostly that thread wakes the waiter. But one that has run out of patience is awake for a moment,
//! and a lock that is let go just then, as the GIL is, wakes no one. The call that would have is seen.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use pilotlight_ebpf::arch::{FUTEX_CALL, Registers};
use pilotlight_ebpf::events::off_cpu::{LONG_NS, RETRY_NS};
use pilotlight_ebpf::record::{area, flag, kind};

use super::state::{OFF_CPU, WAITING, age_ns, cause};
use crate::lottery::scrambled;
use crate::maps::bit;
use crate::sample::{self, Cause};
use crate::scratch::Scratch;
use crate::target;
use crate::task::{self, Task};

const FUTEX_SLOTS: u32 = 1 << 10;
/// Of a futex, after one of its waiters has come back.
const MAX_RELEASES: u64 = 4;
const FUTEX_WAKE: u64 = 1;
const FUTEX_COMMAND: u64 = 0x7f;

#[map]
static EXPECTED: Array<Expected> = Array::with_max_entries(FUTEX_SLOTS, 0);

#[repr(C)]
struct Expected {
    until_ns: u64,
    releases: u64,
}

#[inline(always)]
fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// In words, so that the two that a condition variable takes turns with count as one.
#[inline(always)]
fn futex_at(address: u64) -> u64 {
    address / 8
}

#[inline(always)]
fn slot_of(futex: u64) -> u16 {
    ((scrambled(futex) >> 32) as u32 % FUTEX_SLOTS) as u16
}

#[inline(always)]
fn expected<'a>(slot: u16) -> Option<&'a mut Expected> {
    // SAFETY: futexes and CPUs that share a slot only cause more samples, or fewer.
    EXPECTED.get_ptr_mut(slot.into()).map(|expected| unsafe { &mut *expected })
}

/// Adds its futex to a sample that has its stacks, and returns that one's slot.
#[inline(always)]
pub fn note_futex(scratch: &mut Scratch) -> u16 {
    if setting!(OFF_CPU => has_wakers) != 0 && scratch.header.user_frames != 0 {
        scratch.header.address = futex_at(scratch.user_registers.0[Registers::FIRST_ARGUMENT]);
    }
    slot_of(scratch.header.address)
}

#[inline(always)]
pub fn expect_release(slot: u16) {
    if setting!(OFF_CPU => has_wakers) != 0
        && let Some(expected) = expected(slot)
    {
        (expected.until_ns, expected.releases) = (now_ns() + RETRY_NS, MAX_RELEASES);
    }
}

#[raw_tracepoint(tracepoint = "sched_waking")]
fn on_waking(context: RawTracePointContext) {
    let woken = Task::at(context.arg(0));
    let tid = woken.visible_id();
    let is_long = || age_ns(woken.address(), tid, now_ns()).is_some_and(|age| age >= LONG_NS);
    // An interrupt has nothing to do with the thread that it finds running.
    if (bit(&WAITING, tid) || is_long()) && task::is_own_work(task::address_of(context.as_ptr())) {
        send_waker(&context, tid, flag::IN_KERNEL);
    }
}

#[raw_tracepoint(tracepoint = "sys_enter")]
fn on_call(context: RawTracePointContext) {
    let register = |index| task::register_at(context.arg(0), index);
    if context.arg::<u64>(1) == FUTEX_CALL
        && register(Registers::SECOND_ARGUMENT) & FUTEX_COMMAND == FUTEX_WAKE
        && let Some(expected) = expected(slot_of(futex_at(register(Registers::FIRST_ARGUMENT))))
        && expected.releases.wrapping_sub(1) < MAX_RELEASES
        && now_ns() < expected.until_ns
    {
        expected.releases = expected.releases.wrapping_sub(1);
        send_waker(&context, 0, 0);
    }
}

#[inline(never)]
fn send_waker(context: &RawTracePointContext, woken: u32, flags: u8) {
    let ids = task::current_ids();
    if !target::includes_current(ids.0) || !sample::is_admitted() {
        return;
    }
    Scratch::with(area::WAKER, |scratch| {
        let cause = Cause { flags, ..cause(area::WAKER, 0, woken.into()) };
        sample::begin(scratch, cause, Task::current(), ids);
        scratch.header.kind = kind::WAKER;
        sample::take_stacks(context, scratch);
        note_futex(scratch);
        sample::finish(context, scratch);
    });
}
