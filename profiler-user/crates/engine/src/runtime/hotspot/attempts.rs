//! Spaces out a reading that is costly and may fail, without ever giving up on it.

use model::SECOND_NS;

/// A JVM that is starting has yet to make much of what we read.
const EAGER_ATTEMPTS: u32 = 20;
const EAGER_PAUSE_NS: u64 = SECOND_NS / 10;
const PAUSE_NS: u64 = 10 * SECOND_NS;

#[derive(Default)]
pub struct Attempts {
    made: u32,
    next_ns: u64,
}

impl Attempts {
    /// Counts one if it is.
    pub fn is_due(&mut self, time_ns: u64) -> bool {
        let is_due = time_ns >= self.next_ns;
        if is_due {
            self.made = self.made.saturating_add(1);
            let pause_ns = if self.are_many() { PAUSE_NS } else { EAGER_PAUSE_NS };
            self.next_ns = time_ns.saturating_add(pause_ns);
        }
        is_due
    }

    pub fn stay_eager(&mut self) {
        self.made = 0;
    }

    pub fn are_many(&self) -> bool {
        self.made >= EAGER_ATTEMPTS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_become_rare_and_never_end() {
        let mut attempts = Attempts::default();
        let mut made_in = |seconds: std::ops::Range<u64>| {
            let times = (100 * seconds.start..100 * seconds.end).map(|tick| tick * SECOND_NS / 100);
            times.filter(|&time_ns| attempts.is_due(time_ns)).count()
        };
        assert_eq!([made_in(0..2), made_in(2..1002), made_in(1002..2002)], [20, 100, 100]);
    }
}
