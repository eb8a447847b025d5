//! The BPF programs: a perf event comes in, a record goes out on the sample ring.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

/// Reads one setting. The read is volatile, or the compiler would use the placeholder.
macro_rules! setting {
    ($($field:ident).+) => {
        // SAFETY: the place is a field of a static.
        unsafe { core::ptr::read_volatile(&raw const crate::maps::CONFIG.$($field).+) }
    };
}

mod gate;
mod goroutine;
mod maps;
mod off_cpu;
mod origin;
mod runtime;
mod sample;
mod scratch;
mod snapshot;
mod target;
mod task;
mod thinning;
#[cfg(feature = "walk")]
mod walk;

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};

/// A program cannot ask which event ran it before Linux 5.15, so each event has entries of its own.
/// Tracepoints and probes return 1, which aya's macros cannot: 0 would hide the event from other tools.
macro_rules! entries {
    ($($event:literal: $overflow:ident $tracepoint:ident $probe:ident,)+) => {$(
        #[perf_event]
        fn $overflow(context: PerfEventContext) {
            origin::overflow(context.as_ptr(), $event);
        }

        #[unsafe(link_section = "tracepoint")]
        #[unsafe(no_mangle)]
        fn $tracepoint(context: *mut c_void) -> u32 {
            origin::hit(context, $event, origin::TRACEPOINT);
            1
        }

        #[unsafe(link_section = "kprobe")]
        #[unsafe(no_mangle)]
        fn $probe(context: *mut c_void) -> u32 {
            origin::hit(context, $event, origin::PROBE);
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

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) {
    off_cpu::on_switch(&context);
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) {
    let child = task::Task::at(context.arg(1));
    target::inherit(child);
    runtime::inherit(child);
}

/// `exec` renames the task just before it reports itself and its mappings.
#[raw_tracepoint(tracepoint = "task_rename")]
fn on_rename(_: RawTracePointContext) {
    target::adopt();
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    loop {}
}
