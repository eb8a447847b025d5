//! Samples are stamped with `CLOCK_MONOTONIC`; people and files use Unix time.

use rustix::time::{ClockId, clock_gettime};

pub const SECOND_NS: u64 = 1_000_000_000;

fn read_ns(clock: ClockId) -> i64 {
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

/// The Unix time of a monotonic instant, as the wall clock stands now.
pub fn to_unix_ns(monotonic: u64) -> i64 {
    unix_ns() - (monotonic_ns() as i64 - monotonic as i64)
}

pub fn rfc3339(unix_ns: i64) -> String {
    jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_string()
}
