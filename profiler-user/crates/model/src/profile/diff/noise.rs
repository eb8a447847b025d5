//! How many standard deviations a change is, given how much the same work would differ anyway.

use super::scale::Scale;
use super::table::Pair;
use crate::profile::sample::Value;

/// What is assumed of runs until there are enough to show their own spread. The machine's speed
/// moves all functions of a run together.
const SPEED_SPREAD: f64 = 0.05;
/// Caches and the layout of memory move each function by a share of itself,
const FUNCTION_SPREAD: f64 = 0.02;
/// and a small one by far more of itself, up to a share of the whole.
const SMALL_FUNCTION_SPREAD: f64 = 1.0 / 3.0;
const SMALL_FUNCTION_LIMIT: f64 = 0.01;
/// Past this share of the whole, that fades.
const SMALL_FUNCTION_SHARE: f64 = 0.05;
/// How many degrees of freedom those assumptions count for, beside the runs' own.
const ASSUMED_FREEDOM: f64 = 3.0;

pub struct Noise {
    runs: [f64; 2],
    totals: [Value; 2],
    factor: f64,
    /// A service's CPU time in a range is a fact, and only its sampling is noise.
    is_one_time_each: bool,
}

impl Noise {
    pub fn of(Scale { factor, totals, runs, .. }: Scale, are_timed: bool) -> Self {
        let is_one_time_each = are_timed && runs == [1, 1];
        Self { runs: runs.map(|count| count as f64), totals, factor, is_one_time_each }
    }

    fn freedom(&self) -> f64 {
        self.runs[0] + self.runs[1] - 2.0
    }

    pub fn has_several_runs(&self) -> bool {
        self.freedom() > 0.0
    }

    /// False for files that have neither counts of samples nor several runs.
    pub fn is_known(&self) -> bool {
        self.has_several_runs()
            || self.totals.iter().all(|total| total.samples > 0 || total.weight == 0)
    }

    fn weights(&self, [before, after]: [Value; 2]) -> [f64; 2] {
        [before.weight as f64 * self.factor, after.weight as f64]
    }

    /// `hidden` is what each side may lack of the quantity, in the later side's scale.
    pub fn sigmas(&self, pair: Pair, hidden: [f64; 2]) -> f64 {
        let values = pair.sums();
        let [before, after] = self.weights(values);
        let change = if after > before {
            (after - before - hidden[0]).max(0.0)
        } else {
            (after - before + hidden[1]).min(0.0)
        };
        let sigmas = if self.is_one_time_each {
            change / self.sampling_variance(values).sqrt()
        } else if self.has_several_runs() {
            self.by_spread(change, pair)
        } else {
            self.by_assumption(change, values)
        };
        if sigmas.is_finite() { sigmas } else { 0.0 }
    }

    /// Samples are taken for a Poisson count. If nothing changed, both sides measure one pooled value.
    fn sampling_variance(&self, values: [Value; 2]) -> f64 {
        let step = |side: usize| {
            let known = [values[side], self.totals[side], self.totals[1 - side]];
            let counted = known.iter().find(|value| value.samples > 0);
            counted.map_or(0.0, |value| value.weight as f64 / value.samples as f64)
        };
        let [before, after] = values.map(|it| it.samples as f64);
        let steps = [step(0) * self.factor, step(1)];
        let pooled = (before + after) * steps[0] * steps[1];
        // A few samples that the budget has made heavy are no surer than a few light ones.
        pooled.max(before * steps[0].powi(2) + after * steps[1].powi(2))
    }

    /// Of the change, if a run's speed varies by `speed_spread`.
    fn assumed_variance(&self, values: [Value; 2], speed_spread: f64) -> f64 {
        let product = |values| self.weights(values).iter().product::<f64>();
        let mean = self.weights(values).iter().sum::<f64>() / 2.0;
        let whole = product(self.totals).sqrt();
        let limit = SMALL_FUNCTION_LIMIT * whole * (SMALL_FUNCTION_SHARE * whole / mean).min(1.0);
        let if_small = (SMALL_FUNCTION_SPREAD * mean).min(limit);
        let of_function = (FUNCTION_SPREAD.powi(2) * product(values)).max(if_small.powi(2));
        let of_one_run = speed_spread.powi(2) * product(values) + of_function;
        self.sampling_variance(values) + of_one_run * (1.0 / self.runs[0] + 1.0 / self.runs[1])
    }

    /// With one run a side. Where the rest of the profile shows what the machine's speed did, only
    /// what goes beyond that is judged, and more finely.
    fn by_assumption(&self, change: f64, values: [Value; 2]) -> f64 {
        let alone = change.abs() / self.assumed_variance(values, SPEED_SPREAD).sqrt();
        let rest = [0, 1].map(|side| Value {
            samples: self.totals[side].samples.saturating_sub(values[side].samples),
            weight: self.totals[side].weight.saturating_sub(values[side].weight),
        });
        let ([before, _], [rest_before, rest_after]) = (self.weights(values), self.weights(rest));
        let share = before / rest_before;
        let explained = (change.signum() * share * (rest_after - rest_before)).max(0.0);
        let variance =
            self.assumed_variance(values, 0.0).max(share.powi(2) * self.sampling_variance(rest));
        let beside_rest = (change.abs() - explained) / variance.sqrt();
        change.signum() * if rest_before > 0.0 { alone.max(beside_rest) } else { alone }
    }

    /// Student's t of the runs, as the standard deviations that are just as rare.
    fn by_spread(&self, change: f64, pair: Pair) -> f64 {
        let squared_deviations = [0, 1].map(|side| {
            let (tally, runs) = (pair.0[side], self.runs[side]);
            let scale = runs * if side == 0 { self.factor } else { 1.0 };
            (tally.squares - (tally.sum.weight as f64).powi(2) / runs).max(0.0) * scale.powi(2)
        });
        let seen =
            squared_deviations.iter().sum::<f64>() * (1.0 / self.runs[0] + 1.0 / self.runs[1]);
        let assumed = ASSUMED_FREEDOM * self.assumed_variance(pair.sums(), SPEED_SPREAD);
        let freedom = self.freedom() + ASSUMED_FREEDOM;
        let t = change / ((seen + assumed) / freedom).sqrt();
        // Wallace's approximation (1959).
        let unsigned = (freedom * (t * t / freedom).ln_1p()).sqrt();
        t.signum() * unsigned * (8.0 * freedom + 1.0) / (8.0 * freedom + 3.0)
    }
}
