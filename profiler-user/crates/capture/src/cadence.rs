//! Keeps a sampling clock from falling in step with periodic work.
//!
//! The kernel's timer has a fixed period, so a job whose own period is a multiple of it is hit every
//! time or never. Here the period changes at random moments, about every thirteen ticks. Each new
//! period also makes up for the last, so the ticks stay within a few of what the rate asks for, and
//! every sample can keep the same weight.

use std::ops::Range;

/// How many ticks a stretch lasts, and how long at least: each change interrupts every CPU.
const STRETCH_TICKS: f64 = 13.0;
const LEAST_STRETCH_NS: f64 = 50e6;
/// By what share of itself that length varies.
const STRETCH_SPREAD: f64 = 0.25;
/// How many ticks the clock aims to be ahead or behind at the end of a stretch.
const MAX_LEAD: f64 = 2.5;
/// A stretch that runs over by this much, as when the profiler is stopped, is not made up for.
const OVERDUE_NS: u64 = 1_000_000_000;

/// How long the next stretch lasts, for a clock with this period. `chance` is from 0 up to 1.
pub fn stretch_ns(period_ns: u64, chance: f64) -> u64 {
    let mean_ns = (STRETCH_TICKS * period_ns as f64).max(LEAST_STRETCH_NS);
    (mean_ns * (1.0 + STRETCH_SPREAD * either_way(chance))) as u64
}

fn either_way(chance: f64) -> f64 {
    2.0 * chance - 1.0
}

/// One clock on one CPU.
pub struct Cadence {
    /// What a sample weighs.
    nominal_ns: u64,
    period_ns: u64,
    since_ns: u64,
    overdue_ns: u64,
    /// The last time that was overdue, and the period in it.
    overrun: (Range<u64>, u64),
    /// Ticks beyond those that the rate asks for.
    lead: f64,
}

impl Cadence {
    pub fn new(period_ns: u64, now_ns: u64) -> Self {
        Self {
            nominal_ns: period_ns,
            period_ns,
            since_ns: now_ns,
            overdue_ns: u64::MAX,
            overrun: (0..0, period_ns),
            lead: 0.0,
        }
    }

    /// The period for a timer that starts afresh now, and runs for `stretch_ns`.
    pub fn next_period(&mut self, now_ns: u64, stretch_ns: u64, chance: f64) -> u64 {
        let (nominal_ns, elapsed_ns) =
            (self.nominal_ns as f64, now_ns.min(self.overdue_ns) - self.since_ns);
        self.lead += (elapsed_ns / self.period_ns) as f64 - elapsed_ns as f64 / nominal_ns;
        if now_ns > self.overdue_ns {
            self.overrun = (self.overdue_ns..now_ns, self.period_ns);
        }
        let gain =
            (MAX_LEAD * either_way(chance) - self.lead).clamp(-2.0 * MAX_LEAD, 2.0 * MAX_LEAD);
        // The tick that is under way at the end is lost: half of one, on average.
        let ticks = stretch_ns as f64 / nominal_ns + gain + 0.5;
        self.period_ns = (stretch_ns as f64 / ticks) as u64;
        (self.since_ns, self.overdue_ns) = (now_ns, now_ns + stretch_ns + OVERDUE_NS);
        self.period_ns
    }

    /// What a sample stands for. The kernel always gives the nominal period.
    pub fn weight(&self, time_ns: u64, given: u64) -> u64 {
        let period_ns = match &self.overrun {
            _ if time_ns >= self.overdue_ns => self.period_ns,
            (time, period_ns) if time.contains(&time_ns) => *period_ns,
            _ => return given,
        };
        (given as f64 * period_ns as f64 / self.nominal_ns as f64) as u64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Cadence, stretch_ns};

    const PERIOD_NS: u64 = 1_000_000_000 / 19;

    /// The time and weight of each tick. Each change comes `late_ns` after it was due.
    fn ticks(seed: u64, length_ns: u64, late_ns: u64) -> Vec<(u64, u64)> {
        let (mut random, mut cadence) =
            (fastrand::Rng::with_seed(seed), Cadence::new(PERIOD_NS, 0));
        let (mut now_ns, mut ticks) = (0, Vec::new());
        while now_ns < length_ns {
            let stretch_ns = stretch_ns(PERIOD_NS, random.f64());
            let period_ns = cadence.next_period(now_ns, stretch_ns, random.f64());
            let end_ns = length_ns.min(now_ns + stretch_ns + late_ns);
            let times = (now_ns + period_ns..=end_ns).step_by(period_ns as usize);
            ticks.extend(times.map(|time_ns| (time_ns, cadence.weight(time_ns, PERIOD_NS))));
            now_ns = end_ns;
        }
        ticks
    }

    proptest! {
        #[test]
        fn weights_add_up_to_the_time_even_when_changes_come_late(
            seed: u64,
            seconds in 1..600u64,
            (late_ns, slack) in prop::sample::select(&[(0, 6.0), (20_000_000, 6.0), (60_000_000_000, 40.0)]),
        ) {
            let total: u64 = ticks(seed, seconds * 1_000_000_000, late_ns).iter().map(|tick| tick.1).sum();
            let error = (total as f64 - seconds as f64 * 1e9) / PERIOD_NS as f64;
            prop_assert!(error.abs() < slack, "{error} ticks");
        }

        #[test]
        fn job_of_any_period_is_hit_as_often_as_chance_has_it(
            seed: u64,
            every_ns in prop_oneof![Just(PERIOD_NS), (1..40u64).prop_map(|n| n * PERIOD_NS), (1..40u64).prop_map(|n| PERIOD_NS / n), 1_000_000..3_000_000_000u64],
            start in 0.0..0.9,
        ) {
            let all = ticks(seed, 600_000_000_000, 0);
            let is_hit = |time_ns: u64| (start..start + 0.1).contains(&((time_ns % every_ns) as f64 / every_ns as f64));
            let (hits, expected) = (all.iter().filter(|tick| is_hit(tick.0)).count() as f64, 0.1 * all.len() as f64);
            prop_assert!((hits - expected).abs() < 4.0 * expected.sqrt(), "{hits} of {expected}");
        }
    }
}
