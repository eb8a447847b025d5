//! The BPF programs: a perf event comes in, a record goes out on the sample ring.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

/// Reads one setting. The read is volatile, or the compiler would use the placeholder.
macro_rules! setting {
    ($($field:ident).+) => { setting!(crate::maps::CONFIG => $($field).+) };
($settings:path => $($field:ident).+) => {
        // SAFETY: the place is a field of a static.
        unsafe { core::ptr::read_volatile(&raw const $settings.$($field).+) }
    };
}

mod events;
mod gate;
mod goroutine;
#[cfg(feature = "walk")]
mod kernel_names;
mod lottery;
mod maps;
mod request;
mod runtime;
mod sample;
mod scratch;
mod snapshot;
mod survey;
mod target;
mod task;
mod thinning;
mod user_memory;
#[cfg(feature = "walk")]
mod walk;
#[cfg(feature = "walk")]
mod walk_state;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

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
