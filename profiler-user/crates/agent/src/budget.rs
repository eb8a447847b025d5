//! Holds the agent to its share of the host. What it has used comes in, once a second; the share
//! of samples to take, what single processes may cost, and whether to drop caches go out.

use host::Meter;

/// What may be saved up or owed, and how soon it is evened out.
const HORIZON_SECONDS: f64 = 3.0;
/// The [`Ledger`]'s debts are paid with what sampling leaves of this part of the budget.
const PAYING_UP_TO: f64 = 0.8;
/// They get this part at least, or no new program could be read while samples are thinned.
const LEAST_PAYMENT: f64 = 0.2;
/// At this, rounds are as far apart as they get.
const LEAST_PROMPTNESS: f64 = 0.2;
/// In a storm, they come closer again while less than this part of the budget is used.
const CALM_SHARE: f64 = 0.3;
/// Caches that are dropped more often than this cost more to fill than they free.
const SHEDDING_PAUSE_SECONDS: f64 = 3.0;
/// How long memory must stay well under its limit before caches may grow again.
const RELIEF_SECONDS: f64 = 60.0;
const RELIEF_SHARE: f64 = 0.7;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    pub memory_bytes: u64,
}

impl Budget {
    /// What all processes together may owe the [`Ledger`]: enough to read a large program at once.
    pub fn credit_seconds(&self) -> f64 {
        (10.0 * self.cores).max(0.3)
    }
}

/// Since the last one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub seconds: f64,
    /// Without what was billed to single processes.
    pub cpu_seconds: f64,
    /// What they owe in all.
    pub owed_seconds: f64,
    /// Records of mappings and forks far outnumbered samples.
    pub is_storm: bool,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub share_of_samples: f64,
    /// Under 1, records about processes wait longer for their round.
    pub promptness: f64,
    pub passes_over_floods: bool,
    pub payment_seconds: f64,
    pub is_short_of_memory: bool,
    pub sheds_caches: bool,
}

pub struct Governor {
    budget: Budget,
    least_share: f64,
    share: f64,
    promptness: f64,
    passes_over_floods: bool,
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
            promptness: 1.0,
            passes_over_floods: false,
            saved_cpu_seconds: budget.cores * HORIZON_SECONDS,
            seconds_since_shedding: f64::INFINITY,
            seconds_since_tight: f64::INFINITY,
        }
    }

    pub fn decide(&mut self, usage: Usage) -> Decision {
        let earned = self.budget.cores * usage.seconds;
        let payment_seconds =
            (PAYING_UP_TO * earned - usage.cpu_seconds).max(LEAST_PAYMENT * earned);
        self.steer(usage, usage.cpu_seconds + payment_seconds.min(usage.owed_seconds));

        // Memory does not follow the rate of samples, so a lack of it costs none.
        let fullness = usage.memory_bytes as f64 / self.budget.memory_bytes as f64;
        self.seconds_since_shedding += usage.seconds;
        self.seconds_since_tight += usage.seconds;
        if fullness > if self.seconds_since_tight < RELIEF_SECONDS { RELIEF_SHARE } else { 1.0 } {
            self.seconds_since_tight = 0.0;
        }
        let sheds_caches = fullness > 1.0 && self.seconds_since_shedding >= SHEDDING_PAUSE_SECONDS;
        if sheds_caches {
            self.seconds_since_shedding = 0.0;
        }
        Decision {
            share_of_samples: self.share,
            promptness: self.promptness.min(self.share),
            passes_over_floods: self.passes_over_floods,
            payment_seconds,
            is_short_of_memory: self.seconds_since_tight < RELIEF_SECONDS,
            sheds_caches,
        }
    }

    fn steer(&mut self, Usage { seconds, is_storm, .. }: Usage, cpu_seconds: f64) {
        let (cores, most_saved) = (self.budget.cores, self.budget.cores * HORIZON_SECONDS);
        // A storm costs by the round and by the record, and fewer samples would save neither.
        if is_storm && cpu_seconds > cores * seconds {
            if self.promptness > LEAST_PROMPTNESS {
                self.promptness = LEAST_PROMPTNESS;
                return;
            } else if !std::mem::replace(&mut self.passes_over_floods, true) {
                return;
            }
        } else if !is_storm || cpu_seconds < CALM_SHARE * cores * seconds {
            self.promptness = (self.promptness * 1.2).min(1.0);
            self.passes_over_floods &= is_storm;
        }
        let saved = self.saved_cpu_seconds + cores * seconds - cpu_seconds;
        self.saved_cpu_seconds = saved.clamp(-most_saved / 2.0, most_saved);
        // Much of the cost does not follow the rate, so the share moves in steps until it fits.
        let allowed = (cores + self.saved_cpu_seconds / HORIZON_SECONDS) * seconds;
        let step = (allowed / cpu_seconds.max(f64::MIN_POSITIVE)).clamp(0.5, 1.5);
        self.share = (self.share * step).clamp(self.least_share, 1.0);
    }
}

/// Answering those who look at profiles, which is no part of the budget.
pub static LOOKING: Meter = Meter::new();

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BUDGET: Budget = Budget { cores: 0.02, memory_bytes: 100 };

    proptest! {
        #[test]
        fn cpu_settles_at_the_budget_and_the_rate_returns_with_the_calm(fixed in 0.0..0.015, need in 0.04..2.0) {
            let (mut governor, mut share) = (Governor::new(BUDGET, 997), 1.0);
            let mut second = |need: f64| {
                let cpu_seconds = fixed + need * share;
                share = governor.decide(Usage { seconds: 1.0, cpu_seconds, ..Usage::default() }).share_of_samples;
                (cpu_seconds, share)
            };
            let used: Vec<_> = (0..60).map(|_| second(need).0).collect();
            let settled = used[20..].iter().sum::<f64>() / 40.0 / BUDGET.cores;
            prop_assert!((0.9..1.1).contains(&settled), "{used:?}");
            prop_assert_eq!((0..30).map(|_| second(0.001).1).last(), Some(1.0));
        }
    }

    #[test]
    fn debts_and_storms_cost_no_samples_and_stay_inside_the_budget() {
        let (mut governor, mut promptness) = (Governor::new(BUDGET, 19), 1.0);
        for second in 0..20 {
            let cpu_seconds = 0.002 + 0.2 * promptness * promptness;
            let usage = Usage {
                seconds: 1.0,
                cpu_seconds,
                owed_seconds: 9.0,
                is_storm: true,
                memory_bytes: 0,
            };
            let decision = governor.decide(usage);
            promptness = decision.promptness;
            assert_eq!(decision.share_of_samples, 1.0);
            assert!(second == 0 || cpu_seconds + decision.payment_seconds <= BUDGET.cores);
        }
    }

    #[test]
    fn caches_are_shed_now_and_then_and_grow_again_only_after_a_calm_minute() {
        let mut governor = Governor::new(BUDGET, 19);
        for (seconds, memory_bytes, expected) in [
            (1.0, 90, (false, false)),
            (1.0, 110, (true, true)),
            (1.0, 110, (false, true)),
            (2.0, 110, (true, true)),
            (50.0, 80, (false, true)),
            (50.0, 60, (false, true)),
            (11.0, 60, (false, false)),
        ] {
            let found = governor.decide(Usage { seconds, memory_bytes, ..Usage::default() });
            assert_eq!((found.sheds_caches, found.is_short_of_memory), expected);
            assert_eq!(found.share_of_samples, 1.0);
        }
    }
}
