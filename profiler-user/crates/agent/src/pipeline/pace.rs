//! When the drain runs its next round, and whether a round passes its records on.

use std::time::Duration;

use super::urgency::Urgency;

/// A record is stamped a little before it is committed to its ring.
const IN_FLIGHT_NS: u64 = 2_000_000;
/// A loader that has mapped no file for so long has finished.
const LOADING_NS: u64 = 2_000_000;
/// Gathers a burst of wake-ups, such as one `exec`'s mappings, into one round.
const MIN_ROUND: Duration = Duration::from_millis(1);
const ROUNDS_A_POLL: u32 = 100;

pub struct Pace {
    poll: Duration,
    in_flight_ns: u64,
    round_ns: u64,
    sent_ns: u64,
    is_prompted: bool,
    loading_until_ns: u64,
    /// The oldest and the newest record that must have its turn before the next poll.
    turns_ns: Option<[u64; 2]>,
}

impl Pace {
    /// A record that is in flight is the cause of none that a round finds. So at a leisurely rate,
    /// where few overlap, it is not worth a second round.
    pub fn new(poll: Duration, is_leisurely: bool) -> Self {
        let in_flight_ns = if is_leisurely { 0 } else { IN_FLIGHT_NS };
        Self {
            poll,
            in_flight_ns,
            round_ns: 0,
            sent_ns: 0,
            is_prompted: false,
            loading_until_ns: 0,
            turns_ns: None,
        }
    }

    /// Records from before this time are not waited for.
    pub fn complete_until_ns(&self) -> u64 {
        self.round_ns.saturating_sub(self.in_flight_ns)
    }

    /// How long to wait for a wake-up.
    pub fn timeout(&self) -> Duration {
        if self.turns_ns.is_some() || self.loading_until_ns > self.round_ns {
            return Duration::ZERO;
        }
        self.poll.saturating_sub(Duration::from_nanos(self.round_ns - self.sent_ns))
    }

    /// How long to sleep after one. A storm of processes costs by the round, however small the
    /// `share` of samples that is taken.
    pub fn pause(&self, now_ns: u64, share: f64) -> Duration {
        let round = (self.poll / ROUNDS_A_POLL).div_f64(share * share).min(self.poll / 4);
        let least = Duration::from_nanos(self.turns_ns.map_or(0, |_| self.in_flight_ns));
        round.max(least).max(MIN_ROUND).saturating_sub(Duration::from_nanos(now_ns - self.round_ns))
    }

    pub fn note(&mut self, urgency: Urgency, time_ns: u64) {
        self.is_prompted |= matches!(urgency, Urgency::Prompt | Urgency::Highest);
        if matches!(urgency, Urgency::Turn | Urgency::Highest) {
            let [oldest, newest] = self.turns_ns.unwrap_or([time_ns; 2]);
            self.turns_ns = Some([oldest.min(time_ns), newest.max(time_ns)]);
        }
    }

    /// The last files that a program loads may be too few to wake us, so a round is to look for them.
    pub fn note_loading(&mut self, time_ns: u64) {
        self.loading_until_ns = self.loading_until_ns.max(time_ns + LOADING_NS);
    }

    /// Ends a round, and returns whether to pass on what has been drained.
    pub fn round(&mut self, now_ns: u64) -> bool {
        self.round_ns = now_ns;
        let until_ns = self.complete_until_ns();
        let must_send = std::mem::take(&mut self.is_prompted)
            || self.turns_ns.is_some_and(|[oldest, _]| oldest <= until_ns)
            || now_ns - self.sent_ns >= self.poll.as_nanos() as u64 / 4 * 3;
        if must_send {
            self.sent_ns = now_ns;
            let newest_ns = self.turns_ns.map(|[_, newest]| newest);
            self.turns_ns = newest_ns.filter(|&ns| ns > until_ns).map(|ns| [until_ns, ns]);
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
    fn record_goes_on_when_its_urgency_asks_and_at_the_latest_after_a_poll() {
        // The milliseconds after it at which a batch is sent.
        for (urgency, expected) in [
            (Urgency::Low, &[190][..]),
            (Urgency::Prompt, &[0]),
            (Urgency::Turn, &[2]),
            (Urgency::Highest, &[0, 2]),
        ] {
            let (mut pace, mut now, mut sent) = (Pace::new(POLL, false), 1000, Vec::new());
            assert!(pace.round(990 * MILLISECOND_NS));
            pace.note(urgency, now * MILLISECOND_NS);
            while now < 1200 {
                sent.extend(pace.round(now * MILLISECOND_NS).then_some(now - 1000));
                now += pace.timeout().as_millis() as u64;
                now += pace.pause(now * MILLISECOND_NS, 1.0).as_millis() as u64;
            }
            assert_eq!(sent, expected, "{urgency:?}");
        }
    }

    #[test]
    fn at_a_leisurely_rate_a_record_has_its_turn_in_the_round_that_finds_it() {
        let mut pace = Pace::new(POLL, true);
        pace.note(Urgency::Turn, MILLISECOND_NS - 1);
        assert!(pace.round(MILLISECOND_NS));
        assert_eq!((pace.complete_until_ns(), pace.timeout()), (MILLISECOND_NS, POLL));
    }

    #[test]
    fn rounds_go_on_until_a_program_has_stopped_loading() {
        let mut pace = Pace::new(POLL, true);
        pace.note_loading(MILLISECOND_NS);
        let goes_on = [2, 4].map(|ms| !pace.round(ms * MILLISECOND_NS) && pace.timeout().is_zero());
        assert_eq!(goes_on, [true, false]);
    }

    #[test]
    fn rounds_grow_apart_as_fewer_samples_are_taken() {
        let pauses =
            [1.0, 0.5, 0.01].map(|share| Pace::new(POLL, false).pause(0, share).as_millis());
        assert_eq!(pauses, [2, 8, 50]);
    }
}
