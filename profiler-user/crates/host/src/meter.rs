//! Adds up the CPU time that threads spend on one kind of work, also while they are at it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::rough_thread_cpu_ns;

#[derive(Debug, Default)]
pub struct Meter(Mutex<Readings>);

#[derive(Debug, Default)]
struct Readings {
    finished_ns: u64,
    /// Each thread's clock, and what it showed at the start.
    running: Vec<(libc::clockid_t, u64)>,
}

impl Meter {
    pub const fn new() -> Self {
        Self(Mutex::new(Readings { finished_ns: 0, running: Vec::new() }))
    }

    /// Counts this thread's time from now on. It must [`stop`](Self::stop) before it ends.
    pub fn start(&self) {
        self.readings().running.push((own_clock(), rough_thread_cpu_ns()));
    }

    pub fn stop(&self) {
        self.stop_and_count(|spent_ns| spent_ns);
    }

    /// Counts, and returns, what `counted` makes of this thread's time since its start.
    pub fn stop_and_count(&self, counted: impl FnOnce(u64) -> u64) -> u64 {
        let (clock, mut readings) = (own_clock(), self.readings());
        let Some(index) = readings.running.iter().rposition(|(other, _)| *other == clock) else {
            return 0;
        };
        let spent_ns =
            counted(rough_thread_cpu_ns().saturating_sub(readings.running.remove(index).1));
        readings.finished_ns += spent_ns;
        spent_ns
    }

    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        self.start();
        let result = work();
        self.stop();
        result
    }

    pub fn total_ns(&self) -> u64 {
        let readings = self.readings();
        let so_far = |&(clock, start_ns): &(_, u64)| read_ns(clock).saturating_sub(start_ns);
        readings.finished_ns + readings.running.iter().map(so_far).sum::<u64>()
    }

    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One that other threads can read too.
fn own_clock() -> libc::clockid_t {
    let mut clock = 0;
    // SAFETY: the thread is the caller, and `clock` is valid for the call.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    clock
}

/// 0 for a thread that has ended.
fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * model::SECOND_NS + time.tv_nsec as u64
}
