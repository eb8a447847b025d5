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

mod maps;
mod sample;
mod scratch;
mod snapshot;
mod target;
mod task;
#[cfg(feature = "walk")]
mod walk;

use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};

#[perf_event]
fn on_overflow(context: PerfEventContext) {
    sample::on_overflow(&context, 0);
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) {
    target::inherit(task::Task::at(context.arg(1)));
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    loop {}
}
