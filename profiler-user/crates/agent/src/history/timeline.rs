//! Totals over time, by the values of one label.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use model::label::OTHER;
use model::{Event, KeptLabels, Kill, Profile, Span, Value, label};
use serde::{Deserialize, Serialize};

use super::History;
use super::deploys::{Deploy, Deploys};
use super::selection::Selection;
use crate::store::{Part, Resolution};

const SECOND_NS: i64 = 1_000_000_000;
const STEP_SECONDS: [i64; 12] = [1, 2, 5, 10, 30, 60, 300, 600, 1800, 3600, 21_600, 86_400];

/// What a timeline should show.
#[derive(Clone, Copy)]
pub struct Chart<'a> {
    pub group_by: &'a str,
    /// At most about so many steps.
    pub points: usize,
    /// The rest are summed in the last.
    pub max_series: usize,
    /// Only stacks that hold a matching function count.
    pub focus: Option<&'a regex::Regex>,
}

impl<'a> Chart<'a> {
    pub fn new(group_by: &'a str, points: usize, focus: Option<&'a regex::Regex>) -> Self {
        Self { group_by, points, max_series: 12, focus }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub event: String,
    pub unit: String,
    /// Each value is then the last reading of its step, and no sum.
    #[serde(default)]
    pub is_level: bool,
    /// Unix time of the first step.
    pub start_ms: i64,
    pub step_ms: i64,
    /// For how long in each step the agent was running.
    pub sampled_ms: Vec<f64>,
    /// Largest first.
    pub series: Vec<Series>,
    /// Oldest first.
    #[serde(default)]
    pub deploys: Vec<Deploy>,
    /// Oldest first, and only the newest of many.
    #[serde(default)]
    pub kills: Vec<Kill>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Series {
    /// The label's value; empty for samples that lack it.
    pub name: String,
    /// The weight in each step.
    pub values: Vec<f64>,
}

impl Timeline {
    pub const MAX_TRACKED_SERIES: usize = 2000;
    pub const MAX_KILLS: usize = 200;

    /// What to split it by.
    pub fn usual_label(event: Option<&str>) -> &'static str {
        if event.is_some_and(Event::has_waits) { label::REASON } else { label::SERVICE_NAME }
    }
}

impl History {
    pub(super) fn over_time(&self, selection: &Selection, chart: Chart) -> Result<Timeline> {
        if selection.is_open_ended() {
            let found = self.sources(selection, Resolution::Windows)?.span();
            return self.over_time(&selection.narrowed_to(found), chart);
        }
        let Chart { group_by, points, max_series, focus } = chart;
        let least_ns = selection.range.length_ns() / points.max(1) as i64;
        let mut round_steps = STEP_SECONDS.iter().map(|seconds| seconds * SECOND_NS);
        let step_ns = round_steps.find(|&step| step >= least_ns).unwrap_or(least_ns);
        let start_ns = selection.range.start_ns.div_euclid(step_ns) * step_ns;
        let steps = (selection.range.end_ns.saturating_sub(start_ns) as u64)
            .div_ceil(step_ns as u64) as usize;
        // A block's samples are spread evenly over the steps that it touches.
        let spread = |values: &mut [f64], span: Span, amount: f64| {
            let first = (span.start_ns.saturating_sub(start_ns) / step_ns).max(0) as usize;
            for (index, value) in values.iter_mut().enumerate().skip(first) {
                let step_start = start_ns + index as i64 * step_ns;
                let overlap = span.end_ns.min(step_start.saturating_add(step_ns))
                    - span.start_ns.max(step_start);
                if overlap <= 0 {
                    break;
                }
                *value += amount * overlap as f64 / span.length_ns() as f64;
            }
        };
        let steps_of = |span: Span| {
            let [first, last] = [span.start_ns, span.end_ns - 1].map(|ns| {
                (ns.saturating_sub(start_ns) / step_ns).clamp(0, steps as i64 - 1) as usize
            });
            first..=last.max(first)
        };

        let mut sources = self.sources(selection, Resolution::Within(step_ns))?;
        let mut sampled_ms = vec![0.0; steps];
        let mut by_name = HashMap::<String, Vec<f64>>::default();
        let (mut event, mut covered, mut sampled_ns) = (None, None::<Span>, 0);
        let (mut total, mut deploys, mut filter) = (
            Value::default(),
            Deploys::default(),
            selection.filter.with_companion(Event::OOM_KILL, &Kill::LABELS),
        );
        let (mut kills, now_ns) = (Vec::new(), host::clock::unix_ns());
        if let KeptLabels::Only(names) = &mut filter.labels {
            names.extend(Deploys::LABELS.map(String::from));
        }
        let part = if focus.is_some() { Part::Stacks } else { Part::Summary };
        let add_block = |block: &mut Profile, span: Span, sampled: i64| {
            let block = std::mem::take(block);
            covered = Some(covered.map_or(span, |covered| covered.union(span)));
            sampled_ns += sampled;
            kills.extend(block.kills());
            let id = selection
                .filter
                .event
                .as_deref()
                .map_or(block.main_event(), |name| block.event_named(name));
            let is_level = id.is_some_and(|id| block.event(id).is_level());
            // The open window has its reading late.
            if is_level && !block.has_reading() && span.end_ns > now_ns - 2 * SECOND_NS {
                return;
            }
            spread(&mut sampled_ms, span, sampled as f64 / 1e6);
            let Some(id) = id else { return };
            if event.get_or_insert_with(|| block.event(id).clone()).name != block.event(id).name {
                return;
            }
            deploys.add(&block, id, span);
            if is_level && block.has_reading() {
                by_name.values_mut().for_each(|values| values[steps_of(span)].fill(0.0));
            }
            let is_focused = focus.map(|focus| block.stacks_matching(focus));
            for (key, value) in block.samples_of(id) {
                if is_focused.as_ref().is_some_and(|is_focused| !is_focused[key.stack.index()]) {
                    continue;
                }
                total += value;
                let name = block.label(key.labels, group_by).unwrap_or_default();
                let is_tracked =
                    by_name.len() < Timeline::MAX_TRACKED_SERIES || by_name.contains_key(name);
                let series = by_name.entry(if is_tracked { name } else { OTHER }.into());
                let values = series.or_insert_with(|| vec![0.0; steps]);
                if is_level {
                    values[steps_of(span)].iter_mut().for_each(|sum| *sum += value.weight as f64);
                } else {
                    spread(values, span, value.weight as f64);
                }
            }
        };
        self.read(&mut sources, part, &filter, &mut Profile::default(), add_block)?;

        let mut warnings = std::mem::take(&mut sources.warnings);
        let is_empty = by_name.is_empty() && focus.is_none();
        warnings.extend(self.explain(selection, &sources, covered, sampled_ns, is_empty)?);
        let event = event.unwrap_or_else(|| Event::cpu(0));
        warnings.extend(super::explain::thinned(&event, total));
        let (start_ms, step_ms) = (start_ns / 1_000_000, step_ns / 1_000_000);
        let (unit, series, deploys) =
            (event.unit.name().into(), Series::largest(by_name, max_series), deploys.found());
        kills.drain(..kills.len().saturating_sub(Timeline::MAX_KILLS));
        Ok(Timeline {
            is_level: event.is_level(),
            kills,
            event: event.name,
            unit,
            start_ms,
            step_ms,
            sampled_ms,
            series,
            deploys,
            warnings,
        })
    }
}

impl Series {
    /// The largest series, then the sum of the rest.
    pub fn largest(by_name: HashMap<String, Vec<f64>>, max: usize) -> Vec<Self> {
        let mut series: Vec<_> =
            by_name.into_iter().map(|(name, values)| Series { name, values }).collect();
        series.sort_by_cached_key(|Series { name, values }| {
            (name == OTHER, Reverse(values.iter().sum::<f64>() as u64), name.clone())
        });
        if series.len() > max {
            let rest = series.drain(max - 1..).map(|series| series.values);
            let values = rest
                .reduce(|sum, values| std::iter::zip(sum, values).map(|(a, b)| a + b).collect())
                .unwrap_or_default();
            series.push(Series { name: OTHER.into(), values });
        }
        for value in series.iter_mut().flat_map(|series| &mut series.values) {
            *value = value.round();
        }
        series
    }
}
