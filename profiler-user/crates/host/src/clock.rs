//! Samples are stamped with `CLOCK_MONOTONIC`; people and files use Unix time.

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

pub fn unix_ns() -> i64 {
    read_ns(ClockId::Realtime)
}
