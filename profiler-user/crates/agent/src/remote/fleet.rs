//! Asks several agents at once, and adds up what they say.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use anyhow::Result;
use model::{Profile, causes, problem};

use super::client::Remote;
use crate::history::{Answer, READING_AGE_NS, Selection, Timeline, Traces};

/// Each may hold an answer in memory while it waits to be merged.
const MAX_AT_ONCE: usize = 16;
const MAX_MERGED_BYTES: usize = 512 << 20;
/// Of what agents that did answer have to add. Those that did not are all named.
const MAX_REMARKS: usize = 20;

pub struct Fleet(pub Vec<Remote>);

impl Fleet {
    /// Gives `merge` each answer as it comes, and returns how many it took.
    fn ask<T: Send>(
        &self,
        question: impl Fn(&Remote) -> Result<T> + Sync,
        mut merge: impl FnMut(&str, T) -> Result<()>,
    ) -> Result<usize> {
        let (next, mut failures) = (AtomicUsize::new(0), Vec::new());
        let (mut heard, mut repeats) = (foldhash::HashSet::default(), 0);
        std::thread::scope(|scope| {
            let (sender, answers) = mpsc::sync_channel(0);
            for sender in vec![sender; self.0.len().min(MAX_AT_ONCE)] {
                let (next, question) = (&next, &question);
                scope.spawn(move || {
                    while let Some(remote) = self.0.get(next.fetch_add(1, Ordering::Relaxed))
                        && sender.send((remote, question(remote))).is_ok()
                    {}
                });
            }
            for (remote, answer) in answers {
                if answer.is_ok()
                    && remote.identity().is_some_and(|it| !heard.insert(it.as_bytes()))
                {
                    repeats += 1;
                    continue;
                }
                let url = remote.url();
                failures.extend(answer.and_then(|it| merge(url, it)).err().map(|it| (url, it)));
            }
        });
        failures.sort_by_key(|(url, _)| *url);
        failures.iter().for_each(|(_, error)| log::warn!("{}", causes(error)));
        let (asked, answered) = (self.0.len() - repeats, self.0.len() - repeats - failures.len());
        match failures.first() {
            Some((_, error)) if answered == 0 => {
                let advice = model::find_problem(error).map_or("check --agent", |it| &it.advice);
                return Err(problem(format!("none of the {asked} agents answered"), advice));
            }
            Some(_) => log::warn!("only {answered} of the {asked} agents are in this answer"),
            None => {}
        }
        Ok(answered)
    }

    /// An agent is in every answer or in none, so that a diff compares the same hosts. The sampled
    /// time is their mean, so a host that was down for half of one side is no change in rate.
    pub fn profiles(&self, selections: &[&Selection], group_by: &[String]) -> Result<Vec<Answer>> {
        let mut sums: Vec<_> = selections.iter().map(|_| Sum::default()).collect();
        let answered = self.ask(
            |remote| selections.iter().map(|it| remote.profile(it, group_by)).collect(),
            |url, answers: Vec<Answer>| {
                std::iter::zip(&mut sums, answers).for_each(|(sum, answer)| sum.add(url, answer));
                Ok(())
            },
        )?;
        Ok(sums.into_iter().map(|sum| sum.into_answer(answered)).collect())
    }

    pub fn timeline(
        &self,
        selection: &Selection,
        group_by: &str,
        points: usize,
        focus: Option<&regex::Regex>,
    ) -> Result<Timeline> {
        let (mut timelines, mut remarks) = (Vec::<Timeline>::new(), Remarks::default());
        self.ask(
            |remote| remote.timeline(selection, group_by, points, focus),
            |url, mut timeline| {
                let has_history = timeline.sampled_ms.iter().any(|&ms| ms > 0.0);
                let warnings = std::mem::take(&mut timeline.warnings);
                remarks.add(url, warnings, has_history && timeline.series.is_empty());
                match timelines.first_mut() {
                    Some(sum) => anyhow::ensure!(
                        add_timeline(sum, timeline),
                        "the agent at {url} has another event or other steps; choose one with --event"
                    ),
                    None => timelines.push(timeline),
                }
                Ok(())
            },
        )?;
        let sum = timelines.swap_remove(0);
        Ok(Timeline { warnings: remarks.into_warnings(sum.series.is_empty()), ..sum })
    }

    pub fn traces(
        &self,
        selection: &Selection,
        focus: Option<&regex::Regex>,
        limit: usize,
    ) -> Result<Traces> {
        /// So many are asked of each, as a trace may be light on every host and heavy on all.
        const ASKED: usize = 1000;
        let (mut sums, mut remarks) = (Vec::<Traces>::new(), Remarks::default());
        self.ask(
            |remote| remote.traces(selection, focus, ASKED),
            |url, mut traces| {
                remarks.add(url, std::mem::take(&mut traces.warnings), false);
                match sums.first_mut() {
                    Some(sum) => sum.add(traces, ASKED),
                    None => sums.push(traces),
                }
                Ok(())
            },
        )?;
        let mut sum = sums.swap_remove(0);
        sum.traces.truncate(limit);
        Ok(Traces { warnings: remarks.into_warnings(sum.traces.is_empty()), ..sum })
    }
}

#[derive(Default)]
struct Sum {
    profile: Profile,
    sampled_ns: i128,
    /// The time of the newest reading of a level.
    read_ns: Option<i64>,
    is_pruned: bool,
    remarks: Remarks,
}

impl Sum {
    fn add(&mut self, url: &str, answer: Answer) {
        // A service that has moved must not count on each host where it once was.
        let read_ns =
            answer.profile.span.filter(|_| answer.profile.has_reading()).map(|span| span.end_ns);
        let is_outdated = |ns: Option<i64>, by: Option<i64>| {
            ns.zip(by).is_some_and(|(ns, by)| ns + 2 * READING_AGE_NS < by)
        };
        if is_outdated(self.read_ns, read_ns) {
            self.profile.take_reading();
        }
        if !is_outdated(read_ns, self.read_ns) {
            self.profile.merge(&answer.profile);
        }
        self.read_ns = self.read_ns.max(read_ns);
        self.is_pruned |= self.profile.shrink_to(MAX_MERGED_BYTES);
        self.sampled_ns += i128::from(answer.sampled_ns);
        self.remarks.add(url, answer.warnings, answer.sampled_ns > 0 && answer.profile.is_empty());
    }

    fn into_answer(self, agents: usize) -> Answer {
        let mut warnings = self.remarks.into_warnings(self.profile.is_empty());
        let pruned = "rare stacks were folded into [pruned] to bound memory";
        warnings.extend(self.is_pruned.then(|| pruned.to_owned()));
        let sampled_ns = (self.sampled_ns / agents as i128) as i64;
        Answer::of_range(self.profile, sampled_ns, warnings)
    }
}

/// Returns false if the two cannot be added.
fn add_timeline(sum: &mut Timeline, other: Timeline) -> bool {
    let steps = |it: &Timeline| (it.start_ms, it.step_ms, it.sampled_ms.len());
    let has_both = !sum.series.is_empty() && !other.series.is_empty();
    if steps(sum) != steps(&other) || has_both && sum.event != other.event {
        return false;
    }
    if sum.series.is_empty() {
        (sum.event, sum.unit, sum.is_level) = (other.event, other.unit, other.is_level);
    }
    sum.kills.extend(other.kills);
    sum.kills.sort();
    // Hosts run side by side, so a step lasts as long as its longest host ran.
    std::iter::zip(&mut sum.sampled_ms, other.sampled_ms).for_each(|(sum, ms)| *sum = sum.max(ms));
    other.deploys.into_iter().for_each(|deploy| deploy.join(&mut sum.deploys));
    for series in other.series {
        match sum.series.iter_mut().find(|known| known.name == series.name) {
            Some(known) => {
                std::iter::zip(&mut known.values, series.values).for_each(|(sum, it)| *sum += it);
            }
            None => sum.series.push(series),
        }
    }
    true
}

/// Each agent's warnings, and whether they say only that it had no matching samples.
#[derive(Default)]
struct Remarks(Vec<(String, bool)>);

impl Remarks {
    fn add(&mut self, url: &str, warnings: Vec<String>, is_unmatched: bool) {
        self.0.extend(warnings.iter().map(|warning| (format!("{url}: {warning}"), is_unmatched)));
    }

    /// Most services run on only some hosts, so an empty answer matters only when all are.
    fn into_warnings(mut self, is_empty: bool) -> Vec<String> {
        self.0.retain(|(_, is_unmatched)| is_empty || !is_unmatched);
        self.0.sort();
        let more = self.0.len().saturating_sub(MAX_REMARKS);
        let rest = (more > 0).then(|| format!("and {more} more warnings from agents"));
        self.0.into_iter().take(MAX_REMARKS).map(|(text, _)| text).chain(rest).collect()
    }
}

#[cfg(test)]
mod tests {
    use model::{Event, SampleKey, Span, Value};

    use super::*;

    #[test]
    fn levels_add_up_only_over_hosts_that_read_them_at_the_same_time() {
        let answer = |(end_seconds, weight): (i64, u64)| {
            let mut profile = Profile::default();
            let (event, stack) =
                (profile.intern_event(&Event::of_memory(Event::HEAP)), profile.intern_stack(&[]));
            profile.add(
                SampleKey { event, labels: Default::default(), stack },
                Value { samples: 1, weight },
            );
            profile.span = Some(Span { start_ns: 0, end_ns: end_seconds * 1_000_000_000 });
            Answer::of_range(profile, 1, Vec::new())
        };
        let mut sum = Sum::default();
        [(100, 1), (900, 10), (500, 100), (905, 1000)]
            .into_iter()
            .for_each(|it| sum.add("", answer(it)));
        assert_eq!(sum.profile.total(Default::default()).weight, 1010);
    }
}
