//! Counters, tracepoints and probes: how each leads to a sample.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::{PerfEventContext, TracePointContext};
use pilotlight_ebpf::arch::{REGISTER_COUNT, Registers, is_user_mode};
use pilotlight_ebpf::config::MAX_EVENTS;
use pilotlight_ebpf::record::{area, flag};

use crate::sample::{self, Cause};
use crate::scratch::Scratch;
use crate::task::{self, Task};
use crate::{target, thinning};

/// A program cannot ask which event ran it before Linux 5.15, so each event has entries of its own.
/// Tracepoints and probes return 1, which aya's macros cannot: 0 would hide the event from other tools.
macro_rules! entries {
    ($($event:literal: $overflow:ident $tracepoint:ident $probe:ident,)+) => {$(
        #[perf_event]
        fn $overflow(context: PerfEventContext) {
            overflow(context.as_ptr(), $event);
        }

        #[unsafe(link_section = "tracepoint")]
        #[unsafe(no_mangle)]
        fn $tracepoint(context: *mut c_void) -> u32 {
            hit(context, $event, area::TRACEPOINT);
            1
        }

        #[unsafe(link_section = "kprobe")]
        #[unsafe(no_mangle)]
        fn $probe(context: *mut c_void) -> u32 {
            hit(context, $event, area::PROBE);
            1
        }
)+};
}

entries! {
    0: on_overflow_0 on_tracepoint_0 on_probe_0,
    1: on_overflow_1 on_tracepoint_1 on_probe_1,
    2: on_overflow_2 on_tracepoint_2 on_probe_2,
    3: on_overflow_3 on_tracepoint_3 on_probe_3,
    4: on_overflow_4 on_tracepoint_4 on_probe_4,
    5: on_overflow_5 on_tracepoint_5 on_probe_5,
    6: on_overflow_6 on_tracepoint_6 on_probe_6,
    7: on_overflow_7 on_tracepoint_7 on_probe_7,
}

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
    let period = thinning::period_if_taken(event, period)?;
    sample::is_admitted().then_some(period)
}

/// A timer or counter overflowed.
#[inline(always)]
fn overflow(context: *mut c_void, event: u8) {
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
    let cause = Cause { area: area::OVERFLOW, event, flags: mode(context), state: 0, period };
    Scratch::with(area::OVERFLOW, |scratch| {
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
fn hit(context: *mut c_void, event: u8, area: u32) {
    on_hit(
        context,
        event,
        area,
        every(event),
        if area == area::PROBE { mode(context) } else { flag::IN_KERNEL },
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
        sample::begin(
            scratch,
            Cause { area, event, flags, state: 0, period },
            Task::current(),
            ids,
        );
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
