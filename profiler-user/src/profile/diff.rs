//! Compares two profiles, function by function, and tells real change from sampling noise.

use foldhash::HashMap;
use serde::Serialize;

use super::{EventId, FrameKind, Profile, SampleKey, Value};

/// A profile has hundreds of functions, so the bar is well above the usual two.
const SIGNIFICANT_SIGMAS: f64 = 3.5;
/// A change smaller than this share of the profile fails no gate, however sure it is.
const MATERIAL_SHARE: f64 = 0.01;
/// The kernel's time for the same work swings with what else the host does.
const MATERIAL_KERNEL_SHARE: f64 = 0.05;
/// Interrupts are charged to whatever was running, so they say nothing about it.
const INTERRUPT_ENTRIES: [&str; 4] =
    ["asm_common_interrupt", "asm_sysvec_", "irq_exit_rcu", "__irq_exit_rcu"];
/// Functions with fewer samples, or less of the profile, say nothing about its length.
const TYPICAL_MIN_SAMPLES: u64 = 20;
const TYPICAL_MIN_SHARE: f64 = 0.02;
const EQUAL_LENGTHS: std::ops::RangeInclusive<f64> = 0.98..=1.02;

/// How the earlier profile is scaled to the length of the later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Normalization {
    /// `time` for ranges and for files of equal duration, otherwise `typical`
    #[default]
    Auto,
    /// By the time that each covers
    Time,
    /// So that the typical function is unchanged
    Typical,
    /// So that the totals are equal
    Share,
    /// Not at all, for two runs of the same work
    None,
}

/// Values are weights, with those from before scaled.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub name: String,
    pub before_self: f64,
    pub after_self: f64,
    pub before_total: f64,
    pub after_total: f64,
    /// Of the self value; absent for a function that is new.
    pub percent: Option<f64>,
    /// The change of the self value, in standard deviations of sampling noise.
    pub sigmas: f64,
    pub total_sigmas: f64,
    pub significant: bool,
    /// The greater rise, of self and total, that a gate may act on, as a fraction; else 0.
    #[serde(skip)]
    sure_rise: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub event: String,
    pub unit: &'static str,
    pub normalization: Normalization,
    /// What the earlier profile's weights were multiplied by.
    pub scale: f64,
    pub before_total: f64,
    pub after_total: f64,
    /// Real changes first, largest first.
    pub functions: Vec<Change>,
}

/// A profile, and the event of it that is compared.
pub type Side<'a> = (&'a Profile, EventId);

/// Self and total values, before and after.
type Measured = [[Value; 2]; 2];

impl Comparison {
    pub fn of(before: Side, after: Side, normalization: Normalization) -> Self {
        let totals = [before, after].map(|(profile, event)| profile.total(event));
        let ratio =
            |after: f64, before: f64| Some(after / before).filter(|ratio| ratio.is_normal());
        let by_time =
            before.0.span.zip(after.0.span).and_then(|(before, after)| {
                ratio(after.length_ns() as f64, before.length_ns() as f64)
            });
        let by_share = ratio(totals[1].weight as f64, totals[0].weight as f64).unwrap_or(1.0);
        let (normalization, scale) = match (normalization, by_time) {
            (Normalization::Time, Some(scale)) => (Normalization::Time, scale),
            (Normalization::Auto, Some(scale)) if EQUAL_LENGTHS.contains(&scale) => {
                (Normalization::Time, scale)
            }
            (Normalization::None, _) => (Normalization::None, 1.0),
            (Normalization::Share, _) => (Normalization::Share, by_share),
            _ => typical_ratio(measure(before, after).values(), totals)
                .map_or((Normalization::Share, by_share), |scale| (Normalization::Typical, scale)),
        };
        Self::scaled(before, after, normalization, scale)
    }

    pub fn scaled(before: Side, after: Side, normalization: Normalization, scale: f64) -> Self {
        let totals = [before, after].map(|(profile, event)| profile.total(event));
        let interrupts =
            measure((&in_interrupts(before), before.1), (&in_interrupts(after), after.1));
        let sure_rise = |name: &str, measured: Measured, which: usize| {
            let foreign = interrupts.get(name).copied().unwrap_or_default();
            let [before, after] = [0, 1].map(|side| Value {
                samples: measured[side][which].samples - foreign[side][which].samples,
                weight: measured[side][which].weight - foreign[side][which].weight,
            });
            let is_kernel = name.ends_with(FrameKind::Kernel.suffix());
            let least_share = if is_kernel { MATERIAL_KERNEL_SHARE } else { MATERIAL_SHARE };
            let rise = after.weight as f64 - before.weight as f64 * scale;
            let is_sure = sigmas(before, after, scale, totals) >= SIGNIFICANT_SIGMAS
                && rise >= least_share * totals[1].weight as f64;
            if is_sure { rise / (before.weight as f64 * scale) } else { 0.0 }
        };
        let change = |(name, [before, after]): (String, Measured)| {
            let [own_rise, total_rise] =
                [0, 1].map(|which| sure_rise(&name, [before, after], which));
            let [sigmas, total_sigmas] =
                [0, 1].map(|which| sigmas(before[which], after[which], scale, totals));
            let ([before_self, before_total], [after_self, after_total]) = (
                before.map(|value| value.weight as f64 * scale),
                after.map(|value| value.weight as f64),
            );
            let percent = (before_self > 0.0).then(|| 100.0 * (after_self / before_self - 1.0));
            Change {
                name,
                before_self,
                after_self,
                before_total,
                after_total,
                percent,
                sigmas,
                total_sigmas,
                significant: sigmas.abs() >= SIGNIFICANT_SIGMAS,
                sure_rise: own_rise.max(total_rise),
            }
        };
        let mut functions: Vec<_> = measure(before, after).into_iter().map(change).collect();
        let size = |change: &Change| (change.after_self - change.before_self).abs();
        functions.sort_by(|a, b| {
            b.significant
                .cmp(&a.significant)
                .then(size(b).total_cmp(&size(a)))
                .then_with(|| a.name.cmp(&b.name))
        });
        let event = after.0.event(after.1);
        Self {
            event: event.name.clone(),
            unit: event.unit.name(),
            normalization,
            scale,
            before_total: totals[0].weight as f64 * scale,
            after_total: totals[1].weight as f64,
            functions,
        }
    }

    /// Functions whose self or total value rose by more than `percent`, beyond noise.
    pub fn regressions(&self, percent: f64) -> impl Iterator<Item = &Change> {
        self.functions.iter().filter(move |change| change.sure_rise > percent / 100.0)
    }
}

/// The samples that were taken while an interrupt was being served.
fn in_interrupts((profile, event): Side) -> Profile {
    let is_entry: Vec<bool> = profile
        .frames()
        .map(|frame| {
            frame.kind == FrameKind::Kernel
                && INTERRUPT_ENTRIES.iter().any(|name| profile.string(frame.name).starts_with(name))
        })
        .collect();
    let mut interrupts = profile.emptied();
    let is_wanted = |key: SampleKey| {
        key.event == event && profile.stack(key.stack).iter().any(|frame| is_entry[frame.index()])
    };
    interrupts.merge_where(profile, is_wanted, |_| false);
    interrupts
}

fn measure(before: Side, after: Side) -> HashMap<String, Measured> {
    let mut functions: HashMap<String, Measured> = HashMap::default();
    for (side, (profile, event)) in [before, after].into_iter().enumerate() {
        for function in profile
            .functions(event)
            .into_iter()
            .filter(|function| function.kind != FrameKind::Marker)
        {
            functions.entry(function.label()).or_default()[side] = [function.own, function.total];
        }
    }
    functions
}

/// Each side's samples are taken for a Poisson count. If nothing changed, both measure one pooled value.
fn sigmas(before: Value, after: Value, scale: f64, totals: [Value; 2]) -> f64 {
    let per_sample = |value: Value, total: Value| {
        let value = if value.samples > 0 { value } else { total };
        value.weight as f64 / value.samples.max(1) as f64
    };
    let (before_step, after_step) =
        (per_sample(before, totals[0]) * scale, per_sample(after, totals[1]));
    let samples = before.samples as f64 + after.samples as f64;
    let deviation = (samples * before_step * after_step).sqrt();
    Some((after.weight as f64 - before.weight as f64 * scale) / deviation)
        .filter(|sigmas| sigmas.is_finite())
        .unwrap_or(0.0)
}

/// The median ratio of the functions that both profiles measure well. Scaling by the totals would
/// hide most of a regression in a function that is most of the profile.
fn typical_ratio<'a>(
    functions: impl Iterator<Item = &'a Measured>,
    totals: [Value; 2],
) -> Option<f64> {
    let is_well_measured = |value: Value, total: Value| {
        value.samples >= TYPICAL_MIN_SAMPLES
            && value.weight as f64 >= TYPICAL_MIN_SHARE * total.weight as f64
    };
    let mut ratios: Vec<f64> = functions
        .filter(|[before, after]| {
            is_well_measured(before[0], totals[0]) && is_well_measured(after[0], totals[1])
        })
        .map(|[before, after]| after[0].weight as f64 / before[0].weight as f64)
        .filter(|ratio| ratio.is_normal())
        .collect();
    ratios.sort_by(f64::total_cmp);
    let middle = ratios.get(ratios.len().checked_sub(1)? / 2..=ratios.len() / 2)?;
    middle.iter().copied().min_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs()))
}

impl Profile {
    /// Only the samples whose stacks hold a function that `pattern` matches.
    pub fn focused(&self, pattern: &regex::Regex) -> Profile {
        let matches = self.stacks_matching(pattern);
        let mut focused = Profile::default();
        focused.merge_where(self, |key| matches[key.stack.index()], |_| true);
        focused
    }

    /// For each stack, whether `pattern` matches one of its functions.
    pub fn stacks_matching(&self, pattern: &regex::Regex) -> Vec<bool> {
        let mut by_name = vec![None; self.strings.len()];
        let frames: Vec<bool> = self
            .frames()
            .map(|frame| {
                *by_name[frame.name.index()]
                    .get_or_insert_with(|| pattern.is_match(self.string(frame.name)))
            })
            .collect();
        self.stacks.iter().map(|stack| stack.iter().any(|frame| frames[frame.index()])).collect()
    }
}
