//! Units of time, and timers that are told the time.

pub const SECOND_NS: u64 = 1_000_000_000;

pub fn rfc3339(unix_ns: i64) -> String {
    jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_string()
}

/// Work that is done in the first round after each interval.
pub struct Every {
    interval_ns: u64,
    next_ns: u64,
}

impl Every {
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, next_ns: 0 }
    }

    pub fn is_due(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.next_ns;
        if is_due {
            self.next_ns = now_ns + self.interval_ns;
        }
        is_due
    }
}
