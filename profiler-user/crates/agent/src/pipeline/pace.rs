//! When the drain runs its next round, and whether a round has anything to pass on.

use std::time::Duration;

/// A record is stamped a little before it is committed to its ring.
const IN_FLIGHT_NS: u64 = 2_000_000;
/// Gathers a burst of wake-ups, such as one `exec`'s mappings, into one round.
const MIN_ROUND: Duration = Duration::from_millis(1);
const ROUNDS_A_POLL: u32 = 100;

pub struct Pace {
    poll: Duration,
    round_ns: u64,
    sent_ns: u64,
    /// The newest record that must not wait for the next poll.
    urgent_ns: u64,
}

impl Pace {
    pub fn new(poll: Duration) -> Self {
        Self { poll, round_ns: 0, sent_ns: 0, urgent_ns: 0 }
    }

    /// No later round finds a record from before this time.
    pub fn complete_until_ns(&self) -> u64 {
        self.round_ns.saturating_sub(IN_FLIGHT_NS)
    }

    fn is_holding_back(&self) -> bool {
        self.urgent_ns > self.complete_until_ns()
    }

    /// How long to wait for a wake-up.
    pub fn timeout(&self) -> Duration {
        if self.is_holding_back() { Duration::from_nanos(IN_FLIGHT_NS) } else { self.poll }
    }

    /// How long to sleep after one. A storm of processes costs by the round, however small the
    /// `share` of samples that is taken.
    pub fn pause(&self, now_ns: u64, share: f64) -> Duration {
        let round = (self.poll / ROUNDS_A_POLL).div_f64(share * share).min(self.poll / 4);
        round.max(MIN_ROUND).saturating_sub(Duration::from_nanos(now_ns - self.round_ns))
    }

    /// Notes a round, and returns whether to send its batch. Processes that are no target wake the
    /// drain too, and need not wake the next thread.
    pub fn round(&mut self, now_ns: u64, has_records: bool, urgent_ns: Option<u64>) -> bool {
        let is_due = now_ns - self.sent_ns >= self.poll.as_nanos() as u64 / 2;
        let must_send = has_records || self.is_holding_back() || is_due;
        self.round_ns = now_ns;
        self.urgent_ns = self.urgent_ns.max(urgent_ns.unwrap_or(0));
        if must_send {
            self.sent_ns = now_ns;
        }
        must_send
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: Duration = Duration::from_millis(200);
    const MILLISECOND_NS: u64 = 1_000_000;

    #[test]
    fn urgent_record_that_is_too_young_gets_a_round_of_its_own() {
        let (mut pace, start) = (Pace::new(POLL), 1000 * MILLISECOND_NS);
        assert!(pace.round(start, true, Some(start - MILLISECOND_NS)));
        assert_eq!(pace.timeout(), Duration::from_millis(2));
        assert!(pace.round(start + 2 * MILLISECOND_NS, false, None));
        assert_eq!(pace.timeout(), POLL);
        assert!(!pace.round(start + 5 * MILLISECOND_NS, false, None));
        assert!(pace.round(start + 102 * MILLISECOND_NS, false, None));
    }

    #[test]
    fn rounds_grow_apart_as_fewer_samples_are_taken() {
        let pauses = [1.0, 0.5, 0.01].map(|share| Pace::new(POLL).pause(0, share).as_millis());
        assert_eq!(pauses, [2, 8, 50]);
    }
}
