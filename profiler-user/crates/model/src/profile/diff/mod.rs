//! Compares two profiles, function by function, and tells real change from noise.

mod lines;
mod noise;
mod pruning;
mod scale;
mod table;

use foldhash::HashMap;
use serde::Serialize;

pub use scale::{Normalization, Scale};
pub use table::Side;

use super::Profile;
use super::frame::{Frame, FrameKind, Owner};
use super::sample::FrameId;
use noise::Noise;
use table::{Function, Pair, Table};

/// A profile has hundreds of functions, so the bar is well above the usual two.
const SIGNIFICANT_SIGMAS: f64 = 3.5;
/// A machine's speed drifts between one side's runs and the other's, which their spread does not
/// show. So a gate takes only the part of a rise that is 95% sure.
const SURE_SIGMAS: f64 = 1.645;
/// A change smaller than this share of the profile fails no gate, however sure it is.
const MATERIAL_SHARE: f64 = 0.01;
/// The kernel's time for the same work swings with what else the host does.
const MATERIAL_KERNEL_SHARE: f64 = 0.05;
/// Interrupts are charged to whatever was running, so they say nothing about it.
const INTERRUPT_ENTRIES: [&str; 4] =
    ["asm_common_interrupt", "asm_sysvec_", "irq_exit_rcu", "__irq_exit_rcu"];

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
    /// The change of the self value, in standard deviations of noise; absent where that is unknown.
    pub sigmas: Option<f64>,
    pub total_sigmas: Option<f64>,
    /// Whether either of the next two is.
    pub significant: bool,
    pub self_significant: bool,
    pub total_significant: bool,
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
    /// As it was measured.
    pub unscaled_before_total: f64,
    pub before_runs: usize,
    pub after_runs: usize,
    /// Real changes of the self value, largest first; then those of the total; then noise.
    pub functions: Vec<Change>,
}

/// What is made of one quantity.
#[derive(Clone, Copy)]
struct Verdict {
    before: f64,
    after: f64,
    sigmas: Option<f64>,
    is_real: bool,
}

struct Judge {
    table: Table,
    noise: Noise,
    factor: f64,
}

impl Judge {
    fn of(table: Table, sides: [Side; 2], scale: Scale) -> Self {
        Self { noise: Noise::of(scale, scale::are_timed(sides)), table, factor: scale.factor }
    }

    fn whole(&self) -> f64 {
        let [before, after] = self.table.totals().map(|total| total.weight as f64);
        after.max(before * self.factor)
    }

    /// Of the self value and of the total. `hidden` has what each side may lack of them.
    fn verdicts(&self, function: Function, hidden: [[f64; 2]; 2]) -> [Verdict; 2] {
        let verdict = |pair: Pair, hidden| {
            let [before, after] = pair.sums().map(|value| value.weight as f64);
            let before = before * self.factor;
            let sigmas = self.noise.is_known().then(|| self.noise.sigmas(pair, hidden));
            let is_real = match sigmas {
                Some(sigmas) => sigmas.abs() >= SIGNIFICANT_SIGMAS,
                None => (after - before).abs() >= MATERIAL_SHARE * self.whole(),
            };
            Verdict { before, after, sigmas, is_real }
        };
        let [[own_before, total_before], [own_after, total_after]] = hidden;
        [
            verdict(function.own, [own_before, own_after]),
            verdict(function.total, [total_before, total_after]),
        ]
    }

    fn sure_rise(&self, name: &str, hidden: [[f64; 2]; 2]) -> f64 {
        let is_kernel = name.ends_with(FrameKind::Kernel.suffix());
        let least_share = if is_kernel { MATERIAL_KERNEL_SHARE } else { MATERIAL_SHARE };
        let least = least_share * self.table.totals()[1].weight as f64;
        let function = self.table.functions.get(name).copied().unwrap_or_default();
        (self.verdicts(function, hidden).iter())
            .filter(|verdict| verdict.is_real && verdict.after - verdict.before >= least)
            .map(|verdict| {
                let sigmas = if self.noise.has_several_runs() { verdict.sigmas } else { None };
                (verdict.after / verdict.before - 1.0)
                    * sigmas.map_or(1.0, |it| 1.0 - SURE_SIGMAS / it)
            })
            .fold(0.0, f64::max)
    }
}

impl Comparison {
    pub fn of(sides: [Side; 2], scale: Scale) -> Self {
        let Scale { normalization, factor, runs, .. } = scale;
        let judge = Judge::of(Table::of(sides, |_, _| true), sides, scale);
        let is_entry = sides.map(|(profile, _)| interrupt_entries(profile));
        let is_own_work = |side: usize, stack: &[FrameId]| {
            !stack.iter().any(|frame| is_entry[side][frame.index()])
        };
        let gate = Judge::of(Table::of(sides, is_own_work), sides, scale);
        let hidden_before = pruning::hidden(sides[0], sides[1], factor);
        let hidden_after = pruning::hidden(sides[1], sides[0], 1.0 / factor);

        let change = |(name, function): (&String, &Function)| {
            let of = |hidden: &HashMap<_, [f64; 2]>| hidden.get(name).copied().unwrap_or_default();
            let hidden = [of(&hidden_before), of(&hidden_after).map(|weight| weight * factor)];
            let [own, total] = judge.verdicts(*function, hidden);
            Change {
                name: name.clone(),
                before_self: own.before,
                after_self: own.after,
                before_total: total.before,
                after_total: total.after,
                percent: (own.before > 0.0).then(|| 100.0 * (own.after / own.before - 1.0)),
                sigmas: own.sigmas,
                total_sigmas: total.sigmas,
                significant: own.is_real || total.is_real,
                self_significant: own.is_real,
                total_significant: total.is_real,
                sure_rise: gate.sure_rise(name, hidden),
            }
        };
        let mut functions: Vec<_> = judge.table.functions.iter().map(change).collect();
        functions.sort_by(|a, b| {
            let rank = |change: &Change| (change.self_significant, change.significant);
            let by_size = b.size().total_cmp(&a.size());
            rank(b).cmp(&rank(a)).then(by_size).then_with(|| a.name.cmp(&b.name))
        });
        let (event, [before, after]) = (sides[1].0.event(sides[1].1), judge.table.totals());
        Self {
            event: event.name.clone(),
            unit: event.unit.name(),
            normalization,
            scale: factor,
            before_total: before.weight as f64 * factor,
            after_total: after.weight as f64,
            unscaled_before_total: before.weight as f64,
            before_runs: runs[0],
            after_runs: runs[1],
            functions,
        }
    }

    /// Real changes of the total first, largest first.
    pub fn sort_by_total(&mut self) {
        let size = |change: &Change| (change.after_total - change.before_total).abs();
        self.functions.sort_by(|a, b| {
            b.total_significant.cmp(&a.total_significant).then(size(b).total_cmp(&size(a)))
        });
    }

    /// Functions whose self or total value rose by more than `percent`, beyond noise.
    pub fn regressions(&self, percent: f64) -> impl Iterator<Item = &Change> {
        self.functions.iter().filter(move |change| change.sure_rise > percent / 100.0)
    }
}

impl Change {
    /// A change in callees is shared by every caller up to the root, and means most to the smallest.
    fn size(&self) -> f64 {
        if self.self_significant || !self.total_significant {
            return (self.after_self - self.before_self).abs();
        }
        (self.after_total - self.before_total).powi(2) / (self.after_total + self.before_total)
    }
}

/// For each frame, whether an interrupt is served under it.
fn interrupt_entries(profile: &Profile) -> Vec<bool> {
    let is_entry = |name: &str| INTERRUPT_ENTRIES.iter().any(|entry| name.starts_with(entry));
    let serves =
        |frame: &Frame| frame.owner() == Owner::Kernel && is_entry(profile.string(frame.name));
    profile.frames().map(serves).collect()
}
