//! The history of many agents as one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use model::text::shortened;
use model::{KeptLabels, label, rfc3339};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::asking::{Asker, Manner};
use super::client::{Client, Failure, Reply, Request};
use super::finder::Finder;
use super::profiles::{self, Sum};
use super::remarks::Remarks;
use super::timelines::Sums;
use crate::history::{
    Answer, Chart, Labels, Past, Selection, Target, Timeline, Traces, Values, kept_apart,
};
use crate::store::block;

const MAX_JSON_BYTES: usize = 4 << 20;
/// No agent sends more than this part of all the nodes.
const LEAST_SHARES: usize = 8;
const LEAST_NODES: usize = 1000;
/// More are asked of each than are shown, as one may be light on every host and heavy on all.
const ASKED_SERIES: usize = 32;
const ASKED_TRACES: usize = 1000;
const MAX_TEXT_BYTES: usize = 2048;

pub struct Fleet(Asker);

fn request(route: &str, selection: &Selection, more: &[(&'static str, &str)]) -> Request {
    let Selection { range, filter } = selection;
    let [since, until] = [range.start_ns, range.end_ns].map(rfc3339);
    let usual = [
        ("since", &*since),
        ("until", &until),
        ("match", filter.matchers.text()),
        ("event", filter.event.as_deref().unwrap_or_default()),
    ];
    let given = usual.iter().chain(more).filter(|(_, value)| !value.is_empty());
    let parameters = given.map(|&(name, value)| (name, value.into())).collect();
    Request { route: route.into(), parameters, max_bytes: MAX_JSON_BYTES }
}

fn json<T: DeserializeOwned>(replies: &[Reply]) -> Result<T, Failure> {
    replies[0].json()
}

fn pattern(regex: Option<&Regex>) -> &str {
    regex.map_or("", Regex::as_str)
}

/// Up to one more than may be shown.
fn gather(all: &mut BTreeSet<String>, texts: Vec<String>) {
    for text in texts.into_iter().filter(|text| text.len() <= MAX_TEXT_BYTES) {
        all.insert(text);
        if all.len() > Values::MAX + 1 {
            all.pop_last();
        }
    }
}

impl Fleet {
    pub fn new(finder: Finder, ca_file: Option<PathBuf>, manner: Manner) -> Result<Self> {
        capture::raise_limits();
        Ok(Self(Asker::new(finder, Client::new(ca_file)?, manner)))
    }

    /// How many are listed now.
    pub fn count(&self) -> Result<usize> {
        Ok(self.0.roster()?.count())
    }

    /// An agent is in every sum or in none, so that a diff compares the same hosts.
    fn sums<'a, const N: usize>(
        &self,
        selections: [&'a Selection; N],
        details: &[Regex],
    ) -> Result<([Sum<'a>; N], Vec<String>)> {
        let (roster, manner) = (self.0.roster()?, &self.0.manner);
        let max_nodes =
            (manner.nodes / roster.count().max(LEAST_SHARES)).max(LEAST_NODES).to_string();
        let requests = selections.map(|selection| {
            let kept = match &selection.filter.labels {
                KeptLabels::Only(names) => names.join(","),
                _ => String::new(),
            };
            let is_all = !matches!(selection.filter.labels, KeptLabels::Only(_));
            let with_comm = if is_all { String::new() } else { format!("{},{kept}", label::COMM) };
            let more = [
                ("format", "pprof"),
                ("prefer", block::CONTENT_TYPE),
                // Without it an older agent leaves out the labels of tasks.
                ("group_by", &kept),
                ("keep_labels", &with_comm),
                ("max_nodes", &max_nodes),
            ];
            let details = details.iter().map(|detail| ("detail", detail.as_str()));
            let more = Vec::from_iter(more.into_iter().chain(details));
            Request { max_bytes: manner.answer_bytes / 4, ..request("profile", selection, &more) }
        });
        let mut sums = selections.map(|selection| Sum::new(selection, manner.merged_bytes / N));
        let read = |replies: &[Reply]| {
            std::iter::zip(replies, selections)
                .map(|(reply, it)| profiles::read(reply, it.range, manner))
                .collect()
        };
        let missing = self.0.ask(&roster, &requests, read, |remote, answers: Vec<Answer>| {
            std::iter::zip(&mut sums, answers)
                .for_each(|(sum, answer)| sum.add(&remote.name, answer));
            Ok(())
        });
        Ok((sums, missing.into_warnings()?))
    }

    /// Gives `merge` each agent's JSON, and takes its warnings from what that returns.
    fn merged<T: DeserializeOwned + Send>(
        &self,
        request: Request,
        mut merge: impl FnMut(T) -> Result<Vec<String>, Failure>,
    ) -> Result<Vec<String>> {
        let (roster, mut remarks) = (self.0.roster()?, Remarks::default());
        let missing = self.0.ask(&roster, &[request], json, |remote, answer| {
            remarks.add(&remote.name, merge(answer)?, false);
            Ok(())
        });
        Ok([missing.into_warnings()?, remarks.into_warnings(roster.count(), false)].concat())
    }
}

impl Past for Fleet {
    fn subject(&self) -> String {
        match self.0.roster() {
            Ok(roster) if roster.count() == 1 && roster.absent.is_empty() => {
                roster.agents[0].name.clone()
            }
            Ok(roster) => format!("{} agents", roster.count()),
            Err(_) => "no agents".into(),
        }
    }

    fn profile(&self, selection: &Selection, details: &[Regex]) -> Result<Answer> {
        let ([sum], missing) = self.sums([selection], details)?;
        let (sampled_ns, is_sum) = (sum.all.mean_ns(sum.all.count), sum.all.count > 1);
        let answer = sum.into_answer(sampled_ns, missing);
        Ok(if is_sum { profiles::held_to(selection.range, answer) } else { answer })
    }

    /// The sampled time is the hosts' mean, so one that was down for half of a side is no change in
    /// rate. Sides of one time with other labels, as a canary and the rest, count only the hosts that have them.
    fn sides(&self, selections: [&Selection; 2], details: &[Regex]) -> Result<[Answer; 2]> {
        let answers = kept_apart(selections, |selections| {
            let ([before, after], mut missing) = self.sums(selections, details)?;
            let [earlier, later] = selections.map(|selection| selection.filter.matchers.text());
            let is_by_host = earlier != later
                && selections[0].range.overlaps(selections[1].range)
                && before.matching.count > 0
                && after.matching.count > 0;
            let [of_before, of_after] =
                [&before, &after].map(|sum| if is_by_host { sum.matching } else { sum.all });
            if of_before.count != of_after.count && !selections[1].is_of_level() {
                let (before, after) = (of_before.count, of_after.count);
                missing.push(format!("the baseline ran on {before} hosts and this side on {after}, so scaling by time compares one host of each"));
            }
            let count = of_before.count.max(of_after.count);
            Ok([
                before.into_answer(of_before.mean_ns(count), Vec::new()),
                after.into_answer(of_after.mean_ns(count), missing),
            ])
        })?;
        if self.count()? == 1 {
            return Ok(answers);
        }
        let [before, after] = answers;
        Ok([
            profiles::held_to(selections[0].range, before),
            profiles::held_to(selections[1].range, after),
        ])
    }

    fn heeds_details(&self) -> bool {
        true
    }

    fn timeline(&self, selection: &Selection, chart: Chart) -> Result<Timeline> {
        if selection.is_open_ended() {
            let found = self.profile(selection, &[])?.profile.span;
            return self.timeline(&selection.narrowed_to(found), chart);
        }
        let (roster, mut sums) = (self.0.roster()?, Sums::default());
        let asked = Chart { max_series: chart.max_series.max(ASKED_SERIES), ..chart };
        let [points, limit] = [asked.points, asked.max_series].map(|number| number.to_string());
        let more = [
            ("group_by", chart.group_by),
            ("points", &points),
            ("limit", &limit),
            ("focus", pattern(chart.focus)),
        ];
        let requests = [request("timeline", selection, &more)];
        let missing = self.0.ask(&roster, &requests, json, |remote, timeline| {
            sums.add(&remote.name, timeline, asked)
        });
        sums.largest(missing, chart.max_series)
    }

    fn traces(&self, selection: &Selection, focus: Option<&Regex>, limit: usize) -> Result<Traces> {
        let (more, mut sum) =
            ([("limit", &*ASKED_TRACES.to_string()), ("focus", pattern(focus))], Traces::default());
        let warnings = self.merged(request("traces", selection, &more), |mut traces: Traces| {
            let warnings = std::mem::take(&mut traces.warnings);
            if sum.traces.is_empty() {
                (sum.event, sum.unit) = (traces.event.clone(), traces.unit.clone());
            }
            sum.add(traces, ASKED_TRACES);
            Ok(warnings)
        })?;
        sum.traces.truncate(limit);
        Ok(Traces { warnings, ..sum })
    }

    fn labels(&self, selection: &Selection) -> Result<Labels> {
        let (mut labels, mut events) = Default::default();
        let warnings = self.merged(request("labels", selection, &[]), |found: Labels| {
            gather(&mut labels, found.labels);
            gather(&mut events, found.events);
            Ok(found.warnings)
        })?;
        Ok(Labels { labels: Vec::from_iter(labels), events: Vec::from_iter(events), warnings })
    }

    fn values(&self, selection: &Selection, name: &str) -> Result<Values> {
        // Any other character could lead the token to another route.
        if name.starts_with('.') || !name.chars().all(label::is_name_char) {
            return Ok(Values::default());
        }
        let mut values = BTreeSet::new();
        let mut warnings = self.merged(
            request(&format!("label/{name}/values"), selection, &[]),
            |found: Values| {
                gather(&mut values, found.values);
                Ok(found.warnings)
            },
        )?;
        warnings.extend(
            (values.len() > Values::MAX)
                .then(|| "more values are left out; narrow the selection".into()),
        );
        Ok(Values { values: values.into_iter().take(Values::MAX).collect(), warnings })
    }

    /// A scraper sends its token to these, so no agent has a say in an address.
    fn targets(&self, selection: &Selection) -> Result<Vec<Target>> {
        let (roster, mut all) = (self.0.roster()?, Vec::new());
        let missing = self.0.ask(
            &roster,
            &[request("targets", selection, &[])],
            json,
            |remote, targets: Vec<Target>| {
                if remote.url.matches('/').count() > 2 {
                    return Err(Failure::unusable("a scraper cannot be given a URL with a path"));
                }
                let url = remote
                    .address
                    .map_or(remote.url.clone(), |address| format!("https://{address}"));
                for Target { labels, .. } in targets.into_iter().take(Target::MAX) {
                    let known =
                        labels.into_iter().filter(|(name, _)| Target::LABELS.contains(&&**name));
                    let labels =
                        known.map(|(name, value)| (name, shortened(&value, MAX_TEXT_BYTES).into()));
                    all.push(Target { url: Some(url.clone()), labels: labels.collect() });
                }
                Ok(())
            },
        );
        missing.into_warnings()?.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(all)
    }
}
