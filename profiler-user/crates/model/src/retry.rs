//! When to try again what has failed. No failure is believed for ever.

use crate::time::SECOND_NS;

const FIRST_WAIT_NS: u64 = SECOND_NS;
const LONGEST_WAIT_NS: u64 = 600 * SECOND_NS;

/// Due at once, then after waits that double. So recovery takes about as long as the fault lasted,
/// and a fault that stays costs little.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retry {
    due_ns: u64,
    wait_ns: u64,
}

impl Retry {
    /// For what has succeeded.
    pub const NEVER: Self = Self { due_ns: u64::MAX, wait_ns: 0 };

    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.due_ns
    }

    /// For how long it was last put off.
    pub fn wait_ns(&self) -> u64 {
        self.wait_ns
    }

    pub fn put_off(&mut self, now_ns: u64) {
        self.put_off_from(FIRST_WAIT_NS, now_ns);
    }

    /// For what a program that has just started will have in a moment.
    pub fn put_off_briefly(&mut self, now_ns: u64) {
        self.put_off_from(FIRST_WAIT_NS / 256, now_ns);
    }

    fn put_off_from(&mut self, first_wait_ns: u64, now_ns: u64) {
        self.wait_ns = (2 * self.wait_ns).clamp(first_wait_ns, LONGEST_WAIT_NS);
        self.due_ns = now_ns + self.wait_ns;
    }
}
