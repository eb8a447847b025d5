//! Decides what the earlier side is multiplied by. Only what the profiles say of themselves can
//! scale them by default: a guess from their contents would hide a change in most of them.

use serde::Serialize;

use super::table::{Side, Table};
use crate::profile::event::Accrual;
use crate::profile::sample::Value;
use crate::profile::span::Extent;

/// Functions with fewer samples, or less of the profile, say nothing about its length.
const TYPICAL_MIN_SAMPLES: u64 = 20;
const TYPICAL_MIN_SHARE: f64 = 0.02;

/// How the earlier profile is scaled to the length of the later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Normalization {
    /// `time` for ranges and timed recordings, otherwise `none`
    #[default]
    Auto,
    /// By the time that each covers
    Time,
    /// So that the typical function is unchanged
    Typical,
    /// So that the totals are equal
    Share,
    /// Only by the number of runs, for runs of the same work
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// Never `Auto`.
    pub normalization: Normalization,
    pub factor: f64,
    /// Of the whole sides. Noise is judged by these, however far a comparison is narrowed.
    pub(super) totals: [Value; 2],
    pub(super) runs: [usize; 2],
}

fn ratio(before: f64, after: f64) -> Option<f64> {
    Some(after / before).filter(|ratio| ratio.is_normal())
}

fn by_time(sides: [Side; 2]) -> Option<f64> {
    let [before, after] = sides.map(|(profile, _)| profile.sampled_ns());
    ratio(before? as f64, after? as f64)
}

fn are_levels([_, (after, event)]: [Side; 2]) -> bool {
    after.event(event).accrual == Accrual::Level
}

pub(super) fn are_timed(sides: [Side; 2]) -> bool {
    sides.iter().all(|(profile, _)| matches!(profile.extent, Extent::Time { .. }))
}

impl Scale {
    pub fn of(sides: [Side; 2], asked: Normalization) -> Self {
        let totals = sides.map(|(profile, event)| profile.total(event));
        let by_share = || {
            let [before, after] = totals.map(|total| total.weight as f64);
            Some((Normalization::Share, ratio(before, after)?))
        };
        let timed = || Some((Normalization::Time, by_time(sides)?));
        let typical = || Some((Normalization::Typical, typical_ratio(sides)?));
        let found = match asked {
            Normalization::Auto if are_timed(sides) && !are_levels(sides) => timed(),
            Normalization::Auto | Normalization::None => None,
            Normalization::Time => timed(),
            Normalization::Share => by_share(),
            Normalization::Typical => typical().or_else(by_share),
        };
        let runs = sides.map(|(profile, _)| profile.runs().count);
        let (normalization, factor) =
            found.unwrap_or((Normalization::None, runs[1] as f64 / runs[0] as f64));
        Self { normalization, factor, totals, runs }
    }

    /// What would suit the sides if they were timed recordings, where they do not say if they are.
    pub fn if_timed(sides: [Side; 2]) -> Option<Self> {
        let are_runs = sides.iter().all(|(profile, _)| profile.extent == Extent::Work);
        if are_runs || are_timed(sides) || are_levels(sides) {
            return None;
        }
        let has_times = by_time(sides).is_some();
        Some(Self::of(sides, if has_times { Normalization::Time } else { Normalization::Typical }))
    }
}

/// The median ratio of the functions that both profiles measure well.
fn typical_ratio(sides: [Side; 2]) -> Option<f64> {
    let table = Table::of(sides, |_, _| true);
    let totals = table.totals();
    let is_well_measured = |value: Value, total: Value| {
        value.samples >= TYPICAL_MIN_SAMPLES
            && value.weight as f64 >= TYPICAL_MIN_SHARE * total.weight as f64
    };
    let mut ratios = Vec::new();
    for [before, after] in table.functions.values().map(|function| function.own.sums()) {
        if is_well_measured(before, totals[0]) && is_well_measured(after, totals[1]) {
            ratios.extend(ratio(before.weight as f64, after.weight as f64));
        }
    }
    ratios.sort_by(f64::total_cmp);
    let middle = ratios.get(ratios.len().checked_sub(1)? / 2..=ratios.len() / 2)?;
    middle.iter().copied().min_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs()))
}
