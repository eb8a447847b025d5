//! The difference of two profiles, in the formats that can hold one.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;

use super::{Format, View, folded, html, pprof, svg};
use crate::problem::problem;
use crate::profile::{Comparison, Event, Filter, Importer, Normalization, Profile, SampleKey};

pub struct Difference {
    /// Before and after, each with just the event that is compared.
    sides: [Profile; 2],
    pub comparison: Comparison,
}

impl Difference {
    /// Compares `event`, or else the later profile's main one.
    pub fn new(
        mut sides: [Profile; 2],
        event: Option<&str>,
        focus: Option<&regex::Regex>,
        normalization: Normalization,
    ) -> Result<Self> {
        super::input::share_event(&mut sides);
        let main = sides.iter().rev().find_map(|side| Some(&*side.event(side.main_event()?).name));
        let name = event.or(main).unwrap_or(Event::CPU).to_owned();
        let filter = Filter { event: Some(name.clone()), ..Filter::default() };
        let mut sides = sides.map(|side| side.filtered(&filter));
        if let Some(empty) = sides.iter().position(Profile::is_empty) {
            let cause =
                format!("the {} profile has no samples of {name}", ["earlier", "later"][empty]);
            return Err(problem(cause, "choose ranges or files that hold samples of one event"));
        }
        let compare = |sides: &[Profile; 2], normalization| {
            Comparison::of(
                (&sides[0], Default::default()),
                (&sides[1], Default::default()),
                normalization,
            )
        };
        let mut comparison = compare(&sides, normalization);
        // The scale comes from the whole profiles, or a function in focus would be compared with itself.
        if let Some(focus) = focus {
            sides = sides.map(|side| side.focused(focus));
            if sides.iter().all(Profile::is_empty) {
                let cause = format!("no function in either profile matches `{focus}`");
                return Err(problem(cause, "check the pattern against the diff with no focus"));
            }
            comparison = Comparison::scaled(
                (&sides[0], Default::default()),
                (&sides[1], Default::default()),
                comparison.normalization,
                comparison.scale,
            );
        }
        Ok(Self { sides, comparison })
    }

    pub fn event(&self) -> &Event {
        self.sides[1].event(Default::default())
    }

    pub fn supports(format: Format) -> bool {
        matches!(format, Format::Folded | Format::Svg | Format::Html | Format::Pprof)
    }

    pub fn write(&self, format: Format, view: &View, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Folded => self
                .lines(view, folded::frame_text)
                .iter()
                .try_for_each(|line| writeln!(out, "{line}")),
            Format::Svg => {
                let subtitle = format!(
                    "{}: widths are after; red grew, blue shrank; before is scaled by {:.3}",
                    self.event().name,
                    self.comparison.scale
                );
                let mut options = svg::options(&view.title, subtitle);
                options.count_name = self.event().noun().into();
                svg::draw(&mut options, &self.lines(view, svg::frame_text), out)
            }
            Format::Html => html::write(&self.with_base(), view, Some(&self.comparison), out),
            _ => pprof::write_difference(&self.with_base(), view, self.comparison.scale, out),
        }
    }

    /// `stack before after`, as differential flame graphs take them.
    fn lines(
        &self,
        view: &View,
        spell: fn(&str, crate::profile::FrameKind) -> String,
    ) -> Vec<String> {
        let per_weight = |side: &Profile| {
            let total = side.total(Default::default());
            side.event(Default::default()).number(total) as f64 / total.weight.max(1) as f64
        };
        // The two may have been sampled at different rates.
        let factor =
            Some(self.comparison.scale * per_weight(&self.sides[1]) / per_weight(&self.sides[0]))
                .filter(|factor| factor.is_normal())
                .unwrap_or(1.0);
        let mut numbers: BTreeMap<String, [u64; 2]> = BTreeMap::new();
        for (index, side) in self.sides.iter().enumerate() {
            folded::lines(side, view, spell)
                .into_iter()
                .for_each(|(stack, number)| numbers.entry(stack).or_default()[index] = number);
        }
        numbers
            .into_iter()
            .map(|(stack, [before, after])| {
                format!("{stack} {:.0} {after}", before as f64 * factor)
            })
            .collect()
    }

    /// The later profile, and the earlier one's samples marked as the base.
    pub fn with_base(&self) -> Profile {
        let [before, after] = &self.sides;
        let (mut both, mut importer) = (after.clone(), Importer::new(before));
        for (key, value) in before.samples() {
            let (stack, labels) = (
                importer.stack(&mut both, key.stack),
                both.intern_labels(before.labels(key.labels).chain([pprof::BASE_LABEL])),
            );
            both.add(SampleKey { labels, stack, ..key }, value);
        }
        both
    }
}
