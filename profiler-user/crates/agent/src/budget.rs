//! Holds the agent to its share of the host. What it has used comes in, once a second; the share
//! of each event's samples to take, what single processes may cost, and whether to drop caches go out.

use host::Meter;
use model::MAX_EVENTS;

/// What may be saved up or owed, and how soon it is evened out.
const HORIZON_SECONDS: f64 = 3.0;
/// The [`Ledger`]'s debts are paid with what sampling leaves of this part of the budget.
const PAYING_UP_TO: f64 = 0.8;
/// They get this part at least, or no new program could be read while samples are thinned.
const LEAST_PAYMENT: f64 = 0.2;
/// The events beside CPU time share this part of the budget, and are thinned first while they use more.
const OTHER_EVENTS_PART: f64 = 0.1;
/// At this, rounds are as far apart as they get.
const LEAST_PROMPTNESS: f64 = 0.2;
/// In a storm, they come closer again while less than this part of the budget is used.
const CALM_SHARE: f64 = 0.3;
/// Caches that are dropped more often than this cost more to fill than they free.
const SHEDDING_PAUSE_SECONDS: f64 = 3.0;
/// How long memory must stay well under its limit before caches may grow again.
const RELIEF_SECONDS: f64 = 60.0;
const RELIEF_SHARE: f64 = 0.6;
/// Memory grows between two looks, so caches go before it is at the limit.
const TIGHT_SHARE: f64 = 0.75;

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
    /// The part of that which each event spent on looks from outside.
    pub watch_seconds: [f64; MAX_EVENTS],
    /// Of each event. The rest of the time is taken to have gone where they were.
    pub samples: [u64; MAX_EVENTS],
    /// What they owe in all.
    pub owed_seconds: f64,
    /// Records of mappings and forks far outnumbered samples.
    pub is_storm: bool,
    pub memory_bytes: u64,
}

impl Usage {
    /// Of the CPU time.
    fn part_of(&self, event: usize) -> f64 {
        let watching: f64 = self.watch_seconds.iter().sum();
        let all = self.cpu_seconds.max(watching).max(f64::MIN_POSITIVE);
        let sampled = self.samples[event] as f64 / self.samples.iter().sum::<u64>().max(1) as f64;
        (self.watch_seconds[event] + sampled * (all - watching)) / all
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    /// Of each event.
    pub shares: [f64; MAX_EVENTS],
    /// Under 1, records about processes wait longer for their round.
    pub promptness: f64,
    pub passes_over_floods: bool,
    pub payment_seconds: f64,
    pub is_short_of_memory: bool,
    pub sheds_caches: bool,
}

/// What the governor knows of an event.
#[derive(Clone, Copy, Debug)]
pub struct Claimant {
    pub is_cpu: bool,
    /// 0 for one that is counted.
    pub frequency: u64,
    /// It takes few samples or none, and so has no part of its own.
    pub is_minor: bool,
}

impl Claimant {
    /// One sample a second, or a thousandth of the events.
    fn least_share(&self) -> f64 {
        1.0 / if self.frequency == 0 { 1000.0 } else { self.frequency as f64 }
    }
}

pub struct Governor {
    budget: Budget,
    events: Vec<Claimant>,
    shares: [f64; MAX_EVENTS],
    promptness: f64,
    passes_over_floods: bool,
    saved_cpu_seconds: f64,
    seconds_since_shedding: f64,
    seconds_since_tight: f64,
}

impl Governor {
    pub fn new(budget: Budget, events: Vec<Claimant>) -> Self {
        Self {
            budget,
            events,
            shares: [1.0; MAX_EVENTS],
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
        if fullness
            > if self.seconds_since_tight < RELIEF_SECONDS { RELIEF_SHARE } else { TIGHT_SHARE }
        {
            self.seconds_since_tight = 0.0;
        }
        let sheds_caches =
            fullness > TIGHT_SHARE && self.seconds_since_shedding >= SHEDDING_PAUSE_SECONDS;
        if sheds_caches {
            self.seconds_since_shedding = 0.0;
        }
        Decision {
            shares: self.shares,
            // Rounds cost by the wake-up, which any event that is not thinned may need.
            promptness: self.promptness.min(
                std::iter::zip(self.shares, &self.events)
                    .filter(|(_, it)| !it.is_minor)
                    .map(|it| it.0)
                    .reduce(f64::max)
                    .unwrap_or(1.0),
            ),
            passes_over_floods: self.passes_over_floods,
            payment_seconds,
            is_short_of_memory: self.seconds_since_tight < RELIEF_SECONDS,
            sheds_caches,
        }
    }

    fn steer(&mut self, usage: Usage, cpu_seconds: f64) {
        let Usage { seconds, is_storm, .. } = usage;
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
        let fit = allowed / cpu_seconds.max(f64::MIN_POSITIVE);
        let chosen = if fit < 1.0 {
            self.to_thin(&usage, fit, cores * seconds / cpu_seconds)
        } else {
            self.to_restore()
        };
        for event in chosen {
            let share = self.shares[event] * fit.clamp(0.5, 1.5);
            self.shares[event] = share.clamp(self.events[event].least_share(), 1.0);
        }
    }

    /// CPU time only if the others cannot make room. `fit` and `budget` are parts of what was used.
    fn to_thin(&self, usage: &Usage, fit: f64, budget: f64) -> Vec<usize> {
        let part = |event| usage.part_of(event);
        let (cpu, others): (Vec<_>, Vec<_>) =
            (0..self.events.len()).partition(|&event| self.events[event].is_cpu);
        let own = OTHER_EVENTS_PART * budget
            / others.iter().filter(|&&event| !self.events[event].is_minor).count().max(1) as f64;
        let can_yield = |&event: &usize| {
            part(event) > own && self.shares[event] > self.events[event].least_share()
        };
        let greedy: Vec<_> = others.iter().copied().filter(can_yield).collect();
        if greedy.iter().map(|&event| part(event) - own).sum::<f64>() >= 1.0 - fit {
            greedy
        } else if cpu.is_empty() {
            others
        } else {
            [greedy, cpu].concat()
        }
    }

    fn to_restore(&self) -> Vec<usize> {
        let thinned = (0..self.events.len()).filter(|&event| self.shares[event] < 1.0);
        let (cpu, others): (Vec<_>, Vec<_>) = thinned.partition(|&event| self.events[event].is_cpu);
        if cpu.is_empty() { others } else { cpu }
    }
}

/// Answering those who look at profiles, which is no part of the budget.
pub static LOOKING: Meter = Meter::new();

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BUDGET: Budget = Budget { cores: 0.02, memory_bytes: 100 };

    fn of_cpu(frequency: u64) -> Governor {
        Governor::new(BUDGET, vec![Claimant { is_cpu: true, frequency, is_minor: false }])
    }

    /// The shares of CPU time and of another event once they have settled, and the least of the first.
    fn settled(needs: [f64; 2]) -> ([f64; 2], f64) {
        let events = vec![
            Claimant { is_cpu: true, frequency: 997, is_minor: false },
            Claimant { is_cpu: false, frequency: 0, is_minor: false },
        ];
        let (mut governor, mut shares, mut least) =
            (Governor::new(BUDGET, events), [1.0; MAX_EVENTS], 1.0f64);
        for _ in 0..60 {
            let (costs, mut samples) =
                ([0, 1].map(|event| needs[event] * shares[event]), [0; MAX_EVENTS]);
            samples[..2].copy_from_slice(&costs.map(|cost| (cost * 1e6) as u64));
            shares = governor
                .decide(Usage {
                    seconds: 1.0,
                    cpu_seconds: costs[0] + costs[1],
                    samples,
                    ..Usage::default()
                })
                .shares;
            least = least.min(shares[0]);
        }
        ([shares[0], shares[1]], least)
    }

    #[test]
    fn event_that_costs_without_making_samples_yields_before_cpu_time() {
        let events =
            [true, false].map(|is_cpu| Claimant { is_cpu, frequency: 19, is_minor: false });
        let (mut governor, mut shares) = (Governor::new(BUDGET, events.into()), [1.0; MAX_EVENTS]);
        for _ in 0..120 {
            let mut usage = Usage { seconds: 1.0, ..Usage::default() };
            (usage.samples[0], usage.watch_seconds[1]) = (100, 0.01 * shares[1]);
            usage.cpu_seconds = 0.015 * shares[0] + usage.watch_seconds[1];
            shares = governor.decide(usage).shares;
            assert_eq!(shares[0], 1.0);
        }
        assert!(shares[1] < 0.7, "{shares:?}");
    }

    proptest! {
        #[test]
        fn greedy_event_is_thinned_and_cpu_time_is_not(cpu in 0.0001..0.007, other in 0.04..2.0) {
            let ([_, share], least_of_cpu) = settled([cpu, other]);
            prop_assert_eq!(least_of_cpu, 1.0);
            prop_assert!((0.8..1.2).contains(&((cpu + other * share) / BUDGET.cores)));
        }

        #[test]
        fn modest_event_keeps_its_share_while_cpu_time_is_thinned(cpu in 0.04..2.0, other in 0.0001..0.0019) {
            let ([of_cpu, share], _) = settled([cpu, other]);
            prop_assert!(of_cpu < 0.6 && share == 1.0);
        }

        #[test]
        fn cpu_settles_at_the_budget_and_the_rate_returns_with_the_calm(fixed in 0.0..0.015, need in 0.04..2.0) {
            let (mut governor, mut share) = (of_cpu(997), 1.0);
            let mut second = |need: f64| {
                let cpu_seconds = fixed + need * share;
                share = governor.decide(Usage { seconds: 1.0, cpu_seconds, ..Usage::default() }).shares[0];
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
        let (mut governor, mut promptness) = (of_cpu(19), 1.0);
        for second in 0..20 {
            let cpu_seconds = 0.002 + 0.2 * promptness * promptness;
            let usage = Usage {
                seconds: 1.0,
                cpu_seconds,
                owed_seconds: 9.0,
                is_storm: true,
                ..Usage::default()
            };
            let decision = governor.decide(usage);
            promptness = decision.promptness;
            assert_eq!(decision.shares[0], 1.0);
            assert!(second == 0 || cpu_seconds + decision.payment_seconds <= BUDGET.cores);
        }
    }

    #[test]
    fn caches_are_shed_now_and_then_and_grow_again_only_after_a_calm_minute() {
        let mut governor = of_cpu(19);
        for (seconds, memory_bytes, expected) in [
            (1.0, 70, (false, false)),
            (1.0, 80, (true, true)),
            (1.0, 80, (false, true)),
            (2.0, 80, (true, true)),
            (50.0, 70, (false, true)),
            (50.0, 50, (false, true)),
            (11.0, 50, (false, false)),
        ] {
            let found = governor.decide(Usage { seconds, memory_bytes, ..Usage::default() });
            assert_eq!((found.sheds_caches, found.is_short_of_memory), expected);
            assert_eq!(found.shares[0], 1.0);
        }
    }
}
