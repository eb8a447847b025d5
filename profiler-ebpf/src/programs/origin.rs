//! Counters, tracepoints and probes: how each leads to a sample.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::{PerfEventContext, TracePointContext};
use pilotlight_ebpf::arch::{REGISTER_COUNT, Registers, is_user_mode};
use pilotlight_ebpf::config::MAX_EVENTS;
use pilotlight_ebpf::record::flag;

use crate::sample::{self, Cause};
use crate::scratch::Scratch;
use crate::task::{self, Task};
use crate::{target, thinning};

/// Scratch areas.
const OVERFLOW: u32 = 0;
pub const SWITCH: u32 = 1;
pub const TRACEPOINT: u32 = 2;
pub const PROBE: u32 = 3;

#[map]
static ROUNDS: PerCpuArray<Round> = PerCpuArray::with_max_entries(MAX_EVENTS as u32, 0);

/// Of an event that is sampled once in so many hits.
#[repr(C)]
struct Round {
    hits: u32,
    /// Drawn anew for each round, or work that repeats would always be sampled at the same step.
    sampled_hit: u32,
}

/// `struct bpf_perf_event_data`. A probe's context is just its first field.
#[repr(C)]
struct Overflow {
    registers: Registers,
    period: u64,
}

/// Reads a word of the context. The verifier rewrites each such read, and needs a constant offset.
macro_rules! context_word {
    ($context:expr, $($field:tt)+) => {
        // SAFETY: the context of this kind of program has the field.
        unsafe { (&raw const (*$context.cast::<Overflow>()).$($field)+).read_volatile() }
    };
}

#[inline(always)]
fn mode(context: *mut c_void) -> u8 {
    if is_user_mode(context_word!(context, registers.0[Registers::MODE])) {
        0
    } else {
        flag::IN_KERNEL
    }
}

#[inline(always)]
fn admitted(event: u8, period: u64) -> Option<u64> {
    thinning::period_if_taken(event, period).filter(|_| sample::is_admitted())
}

/// A timer or counter overflowed.
#[inline(always)]
pub fn overflow(context: *mut c_void, event: u8) {
    on_overflow(context, event, every(event));
}

#[inline(always)]
fn every(event: u8) -> u32 {
    // SAFETY: the place is a field of a static.
    unsafe { (&raw const crate::maps::CONFIG.every[usize::from(event)]).read_volatile() }
}

#[inline(never)]
fn on_overflow(context: *mut c_void, event: u8, every: u32) {
    let ids = task::current_ids();
    // An idle CPU does work only in interrupts, which have a stack of their own.
    let is_wanted = target::includes_current(ids.0)
        || target::includes_idle(ids.0)
            && !task::is_on_own_stack(context_word!(context, registers.0[Registers::SP]));
    if !is_wanted || !is_due(event, every) {
        return;
    }
    let period = context_word!(context, period).wrapping_mul(every.into());
    let Some(period) = admitted(event, period) else { return };
    let cause = Cause { area: OVERFLOW, event, flags: mode(context), period };
    Scratch::with(OVERFLOW, |scratch| {
        sample::begin(scratch, cause, Task::current(), ids);
        sample::take_stacks(&PerfEventContext::new(context.cast()), scratch);
        if setting!(interrupted_registers) >> event & 1 != 0 {
            push_interrupted_registers(context, scratch);
        }
        sample::finish(&PerfEventContext::new(context.cast()), scratch);
    });
}

#[inline(always)]
fn push_interrupted_registers(context: *mut c_void, scratch: &mut Scratch) {
    let Some(room) = scratch.room::<REGISTER_COUNT>() else { return };
    macro_rules! copy {
        ($($index:literal)+) => { $(room[$index] = context_word!(context, registers.0[$index]);)+ };
    }
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    #[cfg(bpf_target_arch = "aarch64")]
    copy!(21 22 23 24 25 26 27 28 29 30 31 32 33);
    scratch.length += REGISTER_COUNT as u64;
    scratch.header.flags |= flag::INTERRUPTED_REGISTERS;
}

/// A tracepoint or probe fired. It does so for every task, before perf applies a period.
#[inline(always)]
pub fn hit(context: *mut c_void, event: u8, area: u32) {
    on_hit(
        context,
        event,
        area,
        every(event),
        if area == PROBE { mode(context) } else { flag::IN_KERNEL },
    );
}

#[inline(never)]
fn on_hit(context: *mut c_void, event: u8, area: u32, every: u32, flags: u8) {
    let ids = task::current_ids();
    if !(target::includes_current(ids.0) || target::includes_idle(ids.0)) || !is_due(event, every) {
        return;
    }
    let Some(period) = admitted(event, every.into()) else { return };
    Scratch::with(area, |scratch| {
        sample::begin(scratch, Cause { area, event, flags, period }, Task::current(), ids);
        sample::take_stacks(&TracePointContext::new(context), scratch);
        sample::finish(&TracePointContext::new(context), scratch);
    });
}

#[inline(always)]
fn is_due(event: u8, every: u32) -> bool {
    every <= 1
        || ROUNDS.get_ptr_mut(event.into()).is_some_and(|round| {
            // SAFETY: the value is this CPU's own, and the helper takes no arguments.
            let (round, lot) = unsafe { (&mut *round, helpers::bpf_get_prandom_u32()) };
            let hit = round.hits;
            if hit == 0 {
                round.sampled_hit = lot % every;
            }
            round.hits = if hit + 1 >= every { 0 } else { hit + 1 };
            hit == round.sampled_hit
        })
}
