//! When to look, and what a look weighs.
//!
//! Time is cut into stretches, and each gets one look, at a random moment. A stretch's length is
//! fixed before it begins, so that nothing a thread does within it can bend the result.

use host::clock::thread_cpu_ns;
use model::SECOND_NS;

const LONGEST_NS: f64 = 60e9;
/// A look never stands for more than this of the time in which we were held up.
const MAX_DELAY_NS: u64 = SECOND_NS;

/// The CPU time of one kind of work in a round, smoothed.
pub struct Spending {
    cores: f64,
    mean_ns: f64,
    round_ns: u64,
}

impl Spending {
    /// It may use so many cores.
    pub fn within(cores: f64) -> Self {
        Self { cores, mean_ns: 0.0, round_ns: 0 }
    }

    pub fn add(&mut self, cost_ns: u64) {
        self.round_ns += cost_ns;
    }

    /// Also returns what the work has cost.
    pub fn on<T>(&mut self, work: impl FnOnce() -> T) -> (T, u64) {
        let start_ns = thread_cpu_ns();
        let (result, cost_ns) = (work(), thread_cpu_ns() - start_ns);
        self.add(cost_ns);
        (result, cost_ns)
    }

    /// Ends a round, and returns how far apart rounds must be.
    pub fn settle(&mut self) -> f64 {
        self.mean_ns += (std::mem::take(&mut self.round_ns) as f64 - self.mean_ns) / 4.0;
        self.mean_ns / self.cores
    }
}

pub struct Pace {
    end_ns: u64,
    pub weight_ns: u64,
    pub due_ns: u64,
}

impl Pace {
    pub fn from(start_ns: u64) -> Self {
        Self { end_ns: start_ns, weight_ns: 0, due_ns: start_ns }
    }

    /// Begins the next stretch. `fraction` is random.
    pub fn plan(&mut self, now_ns: u64, length_ns: f64, fraction: f64) {
        let (length_ns, start_ns) = (length_ns.min(LONGEST_NS), self.end_ns.max(now_ns));
        self.weight_ns = length_ns as u64 + (start_ns - self.end_ns).min(MAX_DELAY_NS);
        (self.due_ns, self.end_ns) =
            (start_ns + (fraction * length_ns) as u64, start_ns + length_ns as u64);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn weights_add_up_to_the_time_that_passed(rounds in prop::collection::vec((1e3..1e9, 0.0..1.0, 0..MAX_DELAY_NS), 1..50)) {
            let (mut pace, mut now_ns, mut total_ns) = (Pace::from(0), 0, 0);
            for (length_ns, fraction, work_ns) in rounds {
                pace.plan(now_ns, length_ns, fraction);
                prop_assert!((now_ns..=pace.end_ns).contains(&pace.due_ns));
                (now_ns, total_ns) = (pace.due_ns + work_ns, total_ns + pace.weight_ns);
            }
            prop_assert_eq!(total_ns, pace.end_ns);
        }
    }

    #[test]
    fn hour_in_which_we_were_stopped_is_given_to_no_stack() {
        let mut pace = Pace::from(0);
        pace.plan(3600 * SECOND_NS, 1e9, 0.5);
        assert_eq!(pace.weight_ns, 2 * SECOND_NS);
    }
}
