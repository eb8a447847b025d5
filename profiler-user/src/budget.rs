//! Holds the agent to its share of the host. What it has used comes in, once a second; the share
//! of samples to take, and whether to drop caches, go out.

/// What may be saved up or owed, and how soon it is evened out.
const HORIZON_SECONDS: f64 = 3.0;
/// Caches that are dropped more often than this cost more to fill than they free.
const SHEDDING_PAUSE_SECONDS: f64 = 3.0;
/// How long memory must stay well under its limit before caches may grow again.
const RELIEF_SECONDS: f64 = 60.0;
const RELIEF_SHARE: f64 = 0.7;
/// Memory hardly follows the rate of samples, so a lack of it takes only part of them.
const SHARE_WHEN_OUT_OF_MEMORY: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    pub memory_bytes: u64,
}

/// Since the last one.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub share_of_samples: f64,
    pub is_short_of_cpu: bool,
    pub is_short_of_memory: bool,
    pub sheds_caches: bool,
}

pub struct Governor {
    budget: Budget,
    least_share: f64,
    share: f64,
    saved_cpu_seconds: f64,
    seconds_since_shedding: f64,
    seconds_since_tight: f64,
}

impl Governor {
    /// It never goes under one sample a second, or a thousandth of the events.
    pub fn new(budget: Budget, frequency: u64) -> Self {
        Self {
            budget,
            least_share: 1.0 / if frequency == 0 { 1000.0 } else { frequency as f64 },
            share: 1.0,
            saved_cpu_seconds: budget.cores * HORIZON_SECONDS,
            seconds_since_shedding: f64::INFINITY,
            seconds_since_tight: f64::INFINITY,
        }
    }

    pub fn decide(&mut self, Usage { seconds, cpu_seconds, memory_bytes }: Usage) -> Decision {
        let (cores, most_saved) = (self.budget.cores, self.budget.cores * HORIZON_SECONDS);
        let saved = self.saved_cpu_seconds + cores * seconds - cpu_seconds;
        self.saved_cpu_seconds = saved.clamp(-most_saved / 2.0, most_saved);
        // Much of the cost does not follow the rate, so the share moves in steps until it fits.
        let allowed = (cores + self.saved_cpu_seconds / HORIZON_SECONDS) * seconds;
        let step = (allowed / cpu_seconds.max(f64::MIN_POSITIVE)).clamp(0.5, 1.5);
        self.share = (self.share * step).clamp(self.least_share, 1.0);

        let fullness = memory_bytes as f64 / self.budget.memory_bytes as f64;
        self.seconds_since_shedding += seconds;
        self.seconds_since_tight += seconds;
        if fullness > if self.seconds_since_tight < RELIEF_SECONDS { RELIEF_SHARE } else { 1.0 } {
            self.seconds_since_tight = 0.0;
        }
        let sheds_caches = fullness > 1.0 && self.seconds_since_shedding >= SHEDDING_PAUSE_SECONDS;
        if sheds_caches {
            self.seconds_since_shedding = 0.0;
        }
        let most =
            if fullness > 1.0 { SHARE_WHEN_OUT_OF_MEMORY.max(self.least_share) } else { 1.0 };
        Decision {
            share_of_samples: self.share.min(most),
            is_short_of_cpu: self.share < 1.0,
            is_short_of_memory: self.seconds_since_tight < RELIEF_SECONDS,
            sheds_caches,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BUDGET: Budget = Budget { cores: 0.02, memory_bytes: 100 };

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn cpu_settles_at_the_budget_and_the_rate_returns_with_the_calm(fixed in 0.0..0.015, need in 0.04..2.0) {
            let (mut governor, mut share) = (Governor::new(BUDGET, 997), 1.0);
            let mut second = |need: f64| {
                let cpu_seconds = fixed + need * share;
                share = governor.decide(Usage { seconds: 1.0, cpu_seconds, memory_bytes: 0 }).share_of_samples;
                (cpu_seconds, share)
            };
            let used: Vec<_> = (0..60).map(|_| second(need).0).collect();
            let settled = used[20..].iter().sum::<f64>() / 40.0 / BUDGET.cores;
            prop_assert!((0.9..1.1).contains(&settled), "{used:?}");
            prop_assert_eq!((0..30).map(|_| second(0.001).1).last(), Some(1.0));
        }
    }

    #[test]
    fn caches_are_shed_now_and_then_and_grow_again_only_after_a_calm_minute() {
        let mut governor = Governor::new(BUDGET, 19);
        for (seconds, memory_bytes, expected) in [
            (1.0, 90, (false, false, 1.0)),
            (1.0, 110, (true, true, 0.5)),
            (1.0, 110, (false, true, 0.5)),
            (2.0, 110, (true, true, 0.5)),
            (50.0, 80, (false, true, 1.0)),
            (50.0, 60, (false, true, 1.0)),
            (11.0, 60, (false, false, 1.0)),
        ] {
            let found = governor.decide(Usage { seconds, cpu_seconds: 0.0, memory_bytes });
            assert_eq!(
                (found.sheds_caches, found.is_short_of_memory, found.share_of_samples),
                expected
            );
        }
    }
}
