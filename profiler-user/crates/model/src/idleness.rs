//! What naming tells those who read sleeping threads.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// Whether the stacks that were read at one place waited for work.
#[derive(Debug, Default)]
pub struct Idleness {
    times: AtomicU32,
    is_refuted: AtomicBool,
}

impl Idleness {
    pub fn note(&self, is_idle: bool) {
        self.times.fetch_add(1, Ordering::Relaxed);
        self.is_refuted.fetch_or(!is_idle, Ordering::Relaxed);
    }

    pub fn has_always_held(&self, least_times: u32) -> bool {
        self.times.load(Ordering::Relaxed) >= least_times
            && !self.is_refuted.load(Ordering::Relaxed)
    }
}
