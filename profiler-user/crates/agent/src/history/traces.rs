//! The traces that spent most, in all or under a function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use model::{Event, Filter, KeptLabels, Profile, Value, label};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::selection::Selection;
use super::{History, explain};
use crate::store::{Part, Resolution};

/// Past twice as many, the lightest are forgotten, with what they had spent so far.
const MAX_TRACKED: usize = 10_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traces {
    pub event: String,
    pub unit: String,
    /// Heaviest first.
    pub traces: Vec<Trace>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trace {
    pub trace_id: String,
    pub weight: u64,
    pub samples: u64,
    /// Unix time of the first block that has it.
    pub time_ms: Option<i64>,
    /// The service's name and the request's labels, of its first sample.
    pub labels: BTreeMap<String, String>,
}

#[derive(Default)]
struct Tracker {
    event: Option<Event>,
    by_id: HashMap<String, Trace>,
    /// What the heaviest that was forgotten had.
    forgotten: u64,
}

impl Tracker {
    fn add(&mut self, block: &Profile, focus: Option<&Regex>) {
        let Some(event) =
            self.event.as_ref().map_or(block.main_event(), |it| block.event_named(&it.name))
        else {
            return;
        };
        self.event.get_or_insert_with(|| block.event(event).clone());
        let is_focused = focus.map(|focus| block.stacks_matching(focus));
        for (key, Value { samples, weight }) in block.samples_of(event) {
            let is_wanted = is_focused.as_ref().is_none_or(|it| it[key.stack.index()]);
            let (true, Some(id)) = (is_wanted, block.label(key.labels, label::TRACE_ID)) else {
                continue;
            };
            let trace = self.by_id.entry(id.into()).or_insert_with(|| {
                let is_shown = |name: &str| {
                    name == label::SERVICE_NAME
                        || label::is_of_request(name) && !label::is_request_id(name)
                };
                let labels = block.labels(key.labels).filter(|(name, _)| is_shown(name));
                Trace {
                    trace_id: id.into(),
                    weight: 0,
                    samples: 0,
                    time_ms: block.span.map(|span| span.start_ns / 1_000_000),
                    labels: labels.map(|(name, value)| (name.into(), value.into())).collect(),
                }
            });
            (trace.samples, trace.weight) =
                (trace.samples.saturating_add(samples), trace.weight.saturating_add(weight));
        }
        if self.by_id.len() > 2 * MAX_TRACKED {
            let mut traces = ranked(std::mem::take(&mut self.by_id).into_values());
            self.forgotten = self.forgotten.max(traces[MAX_TRACKED].weight);
            traces.truncate(MAX_TRACKED);
            self.by_id = traces.into_iter().map(|trace| (trace.trace_id.clone(), trace)).collect();
        }
    }

    fn heaviest(self, limit: usize, mut warnings: Vec<String>) -> Traces {
        let (event, mut traces) =
            (self.event.unwrap_or_else(|| Event::cpu(0)), ranked(self.by_id.into_values()));
        traces.truncate(limit);
        warnings.extend((self.forgotten > 0).then(|| {
            format!(
                "too many traces to follow at once: one may lack up to {} of its beginning",
                event.describe(self.forgotten)
            )
        }));
        Traces { unit: event.unit.name().into(), event: event.name, traces, warnings }
    }
}

fn ranked(traces: impl Iterator<Item = Trace>) -> Vec<Trace> {
    let mut traces = Vec::from_iter(traces);
    traces.sort_unstable_by(|a, b| {
        (Reverse(a.weight), &a.trace_id).cmp(&(Reverse(b.weight), &b.trace_id))
    });
    traces
}

impl Traces {
    /// Of its main event.
    pub fn of(profile: &Profile, focus: Option<&Regex>, limit: usize) -> Self {
        let mut tracker = Tracker::default();
        tracker.add(profile, focus);
        tracker.heaviest(limit, Vec::new())
    }

    /// Adds another host's. A trace counts on each host that lists it.
    pub fn add(&mut self, other: Self, limit: usize) {
        let mut by_id = HashMap::<String, Trace>::default();
        for trace in self.traces.drain(..).chain(other.traces.into_iter().take(limit)) {
            match by_id.get_mut(&trace.trace_id) {
                Some(known) => {
                    known.weight = known.weight.saturating_add(trace.weight);
                    known.samples = known.samples.saturating_add(trace.samples);
                }
                None => _ = by_id.insert(trace.trace_id.clone(), trace),
            }
        }
        self.traces = ranked(by_id.into_values());
        self.traces.truncate(limit);
    }
}

impl History {
    pub(super) fn heaviest_traces(
        &self,
        selection: &Selection,
        focus: Option<&Regex>,
        limit: usize,
    ) -> Result<Traces> {
        let event = selection.filter.event.clone();
        let filter = Filter { labels: KeptLabels::All, ..selection.filter.clone() };
        if let Self::Files(files) = self {
            return Ok(Traces::of(&files.merged(&filter), focus, limit));
        }
        let filter = Filter { event: event.or(Some(Event::CPU.into())), ..filter };
        let mut sources = self.sources(selection, Resolution::Windows)?;
        let (covered, mut tracker) = (sources.span(), Tracker::default());
        if let Some(reader) = &sources.reader {
            reader.keep_blocks_with(None, &mut sources.blocks)?;
        }
        let add = |block: &mut Profile, _, _| tracker.add(&std::mem::take(block), focus);
        self.read(&mut sources, Part::Stacks, &filter, &mut Profile::default(), add)?;
        let mut warnings = sources.warnings;
        warnings.extend(explain::traces_since(
            selection,
            covered,
            sources.reader.and_then(|it| it.extent()),
        ));
        Ok(tracker.heaviest(limit, warnings))
    }
}
