//! The difference of two profiles, in the formats that can hold one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::Result;
use model::{
    Comparison, Event, Extent, Filter, Hiding, Importer, KeptLabels, Normalization, Profile,
    SampleKey, Scale, Side, label, problem, tell_apart, usage,
};

use crate::format::Format;
use crate::view::View;
use crate::{folded, html, pprof, svg};

pub struct Difference {
    /// Before and after, each with just the event that is compared.
    sides: [Profile; 2],
    pub comparison: Comparison,
    scale: Scale,
    /// The other way to scale the sides, where they do not say which is right.
    doubt: Option<Scale>,
}

fn paired(sides: &[Profile; 2]) -> [Side<'_>; 2] {
    sides.each_ref().map(|side| (side, Default::default()))
}

/// Leaves each side with just one event: `name`, or else the later side's main one.
fn of_one_event(sides: [Profile; 2], name: Option<&str>) -> Result<[Profile; 2]> {
    let main = sides.iter().rev().find_map(|side| Some(&*side.event(side.main_event()?).name));
    let name = name.or(main).unwrap_or(Event::CPU);
    let found = sides.each_ref().map(|side| side.event_named(name).map(|id| side.event(id)));
    for (index, side) in sides.iter().enumerate() {
        let which = ["earlier", "later"][index];
        // Of files in which nothing matched, not even the events are left.
        let is_unmatched = side.events().len() == 0 && side.extent == Extent::Unknown;
        if found[index].is_some() || is_unmatched && found[1 - index].is_some() {
            continue;
        }
        let has_folded = sides.iter().any(|side| side.events().any(|(_, event)| event.is_bare()));
        let advice = if has_folded {
            "folded text does not say what it counts; convert the other side to .folded too"
        } else {
            "choose ranges or files that hold samples of one event"
        };
        return Err(problem(format!("the {which} profile has no samples of {name}"), advice));
    }
    let filter = Filter { event: Some(name.into()), ..Filter::default() };
    let narrowed = sides.each_ref().map(|side| {
        let mut side = side.filtered(&filter);
        if side.events().len() == 0 {
            side.intern_event(found[0].or(found[1]).unwrap_or(&Event::bare()));
        }
        side
    });
    let [before, after] = narrowed.each_ref().map(|side| side.event(Default::default()).unit);
    if before != after {
        let cause = format!("{name} is in {} before, and in {} after", before.name(), after.name());
        return Err(problem(cause, "compare files from one profiler"));
    }
    if narrowed.iter().all(Profile::is_empty) {
        return Err(problem(format!("neither side has samples of {name}"), "check the matchers"));
    }
    Ok(narrowed)
}

impl Difference {
    /// The labels that the sides need.
    pub fn kept_labels(group_by: &[String]) -> KeptLabels {
        KeptLabels::Only([View::root_labels(group_by), vec![label::RUN.into()]].concat())
    }

    /// Compares `event`, or else the later profile's main one. On a side with no samples, all is
    /// new or gone.
    pub fn new(
        sides: [Profile; 2],
        event: Option<&str>,
        focus: Option<&regex::Regex>,
        normalization: Normalization,
        hiding: Hiding,
    ) -> Result<Self> {
        let mut sides = of_one_event(sides, event)?;
        let [before, after] = &mut sides;
        before.follow_moved_scripts(after);
        tell_apart(&mut sides);
        // The scale comes from the whole profiles, or a function in focus would be compared with itself.
        let scale = Scale::of(paired(&sides), normalization);
        if normalization == Normalization::Time && scale.normalization != normalization {
            let advice = "use pprof files that have a duration, or --normalize none or typical";
            return Err(usage("a side does not say how long it lasted", advice));
        }
        let doubt = match normalization {
            Normalization::Auto => Scale::if_timed(paired(&sides)),
            _ => None,
        };
        if let Some(focus) = focus {
            sides = sides.map(|side| side.focused(focus));
            if sides.iter().all(Profile::is_empty) {
                let cause = format!("no function in either profile matches `{focus}`");
                return Err(problem(cause, "check the pattern against the diff with no focus"));
            }
        }
        sides.iter_mut().for_each(|side| side.hide(hiding));
        Ok(Self { comparison: Comparison::of(paired(&sides), scale), sides, scale, doubt })
    }

    /// Judged again, at the same scale, after `change` to each side.
    pub fn reshaped(&self, change: impl Fn(&mut Profile)) -> Self {
        let mut sides = self.sides.clone();
        sides.iter_mut().for_each(change);
        Self { comparison: Comparison::of(paired(&sides), self.scale), sides, ..*self }
    }

    /// Absent where no side has frames to charge.
    pub fn charged(&self) -> Option<Self> {
        let has_runtime = self.sides.iter().any(Profile::has_frames_to_charge);
        has_runtime.then(|| self.reshaped(|side| side.hide(Hiding::CHARGING)))
    }

    /// The file of the later side, and the line at which a function's total rose most: or those
    /// that it may be.
    pub fn lines_of_rise(&self, label: &str) -> Option<(&str, BTreeSet<u32>)> {
        let [before, after] =
            self.sides.each_ref().map(|side| side.listings(Default::default(), label));
        let (total, listing) = (self.sides[1].total(Default::default()), after.first()?);
        let sample_weight = total.weight.checked_div(total.samples).unwrap_or(0) as f64;
        let lines = listing.lines_of_rise(
            before.first(),
            self.scale.factor,
            sample_weight * self.scale.factor.max(1.0),
        );
        (!lines.is_empty()).then_some((listing.file, lines))
    }

    pub fn event(&self) -> &Event {
        self.sides[1].event(Default::default())
    }

    pub fn sides(&self) -> &[Profile; 2] {
        &self.sides
    }

    /// The comparison if the sides were timed recordings, where they do not say whether they are.
    pub fn if_timed(&self) -> Option<Comparison> {
        self.doubt.map(|scale| Comparison::of(paired(&self.sides), scale))
    }

    /// Both totals as they were measured, and then what scaling makes of them.
    pub fn totals(&self) -> String {
        let Comparison { normalization, scale, before_total, after_total, .. } = self.comparison;
        let amount = |weight: f64| self.event().describe(weight.round() as u64);
        let measured = |side: &Profile, weight: f64, runs: usize| match side.sampled_ns() {
            Some(ns) if normalization == Normalization::Time => {
                format!("{} in {}", amount(weight), model::text::seconds(ns as f64 / 1e9))
            }
            _ if runs > 1 => format!("{} in {runs} runs", amount(weight)),
            _ => amount(weight),
        };
        let Comparison { unscaled_before_total, before_runs, after_runs, .. } = self.comparison;
        let before = measured(&self.sides[0], unscaled_before_total, before_runs);
        let after = measured(&self.sides[1], after_total, after_runs);
        let both = format!("{before} → {after}");
        let change = growth(before_total, after_total);
        let basis = match normalization {
            Normalization::Time => "to the same length of time",
            Normalization::Share => "to the same total",
            Normalization::Typical => "so that the typical function is unchanged",
            _ if before_runs != after_runs => "to the same number of runs",
            _ => return format!("{both} ({change})"),
        };
        format!("{both}; {change} with before scaled {basis} (×{scale:.3})")
    }

    /// The same verdicts, on stacks that are shaped for `format`.
    pub fn shaped(self, view: &View, format: Format) -> Self {
        Self { sides: self.sides.map(|side| view.shaped(side, format)), ..self }
    }

    fn warnings(&self) -> Vec<String> {
        let [before, after] = self.sides.each_ref().map(|side| side.warnings.iter());
        after.cloned().chain(before.map(|warning| format!("baseline: {warning}"))).collect()
    }

    pub fn supports(format: Format) -> bool {
        matches!(format, Format::Folded | Format::Svg | Format::Html | Format::Pprof)
    }

    pub fn write(&self, format: Format, view: &View, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Folded => {
                let lines = self.lines(view, folded::frame_text);
                lines.iter().try_for_each(|line| writeln!(out, "{line}"))
            }
            Format::Svg => {
                let subtitle =
                    format!("{}: {}", self.sides[1].event_title(Default::default()), self.totals());
                let (lines, noun) = (self.lines(view, svg::frame_text), self.event().noun());
                let (warnings, comparison) = (self.warnings(), &self.comparison);
                let sides = svg::Sides { lines, noun, subtitle, warnings, comparison };
                svg::write_difference(&sides, view, out)
            }
            Format::Html => {
                let charged = self.charged().map(|it| (it.with_base(), it.comparison));
                let charged = charged.as_ref().map(|(both, comparison)| (both, Some(comparison)));
                html::write((&self.with_base(), Some(&self.comparison)), charged, view, out)
            }
            _ => pprof::write_difference(&self.with_base(), view, self.comparison.scale, out),
        }
    }

    /// `stack before after`, as differential flame graphs take them.
    fn lines(&self, view: &View, spell: fn(&str, model::FrameKind) -> String) -> Vec<String> {
        // The two may have been sampled at different rates.
        let [before, after] =
            self.sides.each_ref().map(|side| side.event(Default::default()).step());
        let factor = self.comparison.scale * before as f64 / after as f64;
        let mut numbers: BTreeMap<String, [u64; 2]> = BTreeMap::new();
        for (index, side) in self.sides.iter().enumerate() {
            for (stack, number) in folded::lines(side, view, spell) {
                numbers.entry(stack).or_default()[index] = number;
            }
        }
        let line = |(stack, [before, after]): (String, [u64; 2])| {
            format!("{stack} {:.0} {after}", before as f64 * factor)
        };
        numbers.into_iter().map(line).collect()
    }

    /// The later profile, and the earlier one's samples marked as the base.
    pub fn with_base(&self) -> Profile {
        let [before, after] = &self.sides;
        let (mut both, mut importer) = (after.clone(), Importer::new(before));
        both.take_warnings_of(before);
        both.warnings = self.warnings();
        for (key, value) in before.samples() {
            let stack = importer.stack(&mut both, key.stack);
            let labels = both.intern_labels(before.labels(key.labels).chain([pprof::BASE_LABEL]));
            both.add(SampleKey { labels, stack, ..key }, value);
        }
        both
    }
}

pub fn growth(before: f64, after: f64) -> String {
    match (before > 0.0, after > 0.0) {
        (false, true) => "new".into(),
        (false, false) => "+0.0%".into(),
        (true, _) => format!("{:+.1}%", 100.0 * (after / before - 1.0)),
    }
}
