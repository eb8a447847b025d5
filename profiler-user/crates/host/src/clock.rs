//! Samples are stamped with `CLOCK_MONOTONIC`; people and files use Unix time.

use std::cell::Cell;

use model::SECOND_NS;
use rustix::time::{ClockId, clock_gettime};

pub(crate) fn read_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND_NS as i64 + time.tv_nsec
}

pub fn monotonic_ns() -> u64 {
    read_ns(ClockId::Monotonic) as u64
}

pub fn process_cpu_ns() -> u64 {
    read_ns(ClockId::ProcessCPUTime) as u64
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::ThreadCPUTime) as u64
}

/// The exact one is a system call, which costs more than much of the work that is timed. So the
/// thread is taken to have kept its CPU for a moment after each.
pub fn rough_thread_cpu_ns() -> u64 {
    const MOMENT_NS: u64 = 100_000;
    thread_local! {
        static LAST_NS: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
    }
    let ([then_ns, cpu_ns], now_ns) = (LAST_NS.get(), monotonic_ns());
    if now_ns - then_ns < MOMENT_NS {
        return cpu_ns + now_ns - then_ns;
    }
    let cpu_ns = thread_cpu_ns();
    LAST_NS.set([monotonic_ns(), cpu_ns]);
    cpu_ns
}

pub fn unix_ns() -> i64 {
    read_ns(ClockId::Realtime)
}
