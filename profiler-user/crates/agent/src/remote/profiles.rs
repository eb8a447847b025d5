//! Adds up the profiles of many agents.

use formats::input;
use model::{Filter, KeptLabels, Profile, SECOND_NS, Span, causes, label};

use super::asking::Manner;
use super::client::{Failure, Reply};
use super::remarks::{Remarks, kind_of};
use crate::history::{Answer, READING_AGE_NS, Selection, explain_pruned};
use crate::server::answer_header;
use crate::store::block;

/// A range widens to whole blocks, and none is longer than this.
const LONGEST_BLOCK_NS: i64 = 2 * 3600 * SECOND_NS as i64;

/// One agent's, held to the range that was asked for.
pub fn read(reply: &Reply, range: Span, manner: &Manner) -> Result<Answer, Failure> {
    let profile = if reply.texts("content-type").any(|it| it == block::CONTENT_TYPE) {
        block::decode(&reply.body, manner.answer_bytes)
    } else {
        input::parse_pprof(&reply.body, manner.answer_bytes)
    };
    let mut profile = profile.map_err(|error| Failure::unusable(causes(&error)))?;
    let [start_ns, end_ns] = [answer_header::SINCE, answer_header::UNTIL].map(|header| {
        i64::try_from(reply.texts(header).next()?.parse::<jiff::Timestamp>().ok()?.as_nanosecond())
            .ok()
    });
    profile.span = start_ns
        .zip(end_ns)
        .filter(|(start, end)| start < end)
        .map(|(start_ns, end_ns)| Span { start_ns, end_ns });
    let widest = Span {
        start_ns: range.start_ns.saturating_sub(LONGEST_BLOCK_NS),
        end_ns: range.end_ns.saturating_add(LONGEST_BLOCK_NS),
    };
    if profile.span.is_some_and(|span| widest.union(span) != widest) {
        return Err(Failure::unusable("it is of another time"));
    }
    // One agent must not take the room of all.
    let max_bytes = manner.merged_bytes / 4;
    if profile.shrink_to(max_bytes) && profile.heap_bytes() > max_bytes {
        return Err(Failure::unusable("it has too many labels"));
    }
    let seconds = reply.texts(answer_header::SAMPLED_SECONDS).find_map(|it| it.parse::<f64>().ok());
    let sampled_ns = ((seconds.unwrap_or(0.0) * 1e9) as i64).clamp(0, widest.length_ns());
    Ok(Answer { profile, sampled_ns, warnings: reply.texts(answer_header::WARNING).collect() })
}

/// A page asks again for the range that an answer covers, which one host's coarse block would widen for all.
pub fn held_to(range: Span, mut answer: Answer) -> Answer {
    const SLACK_NS: i64 = 120 * SECOND_NS as i64;
    let Some(covered) = answer.profile.span.filter(|span| span.overlaps(range)) else {
        return answer;
    };
    let held = Span {
        start_ns: covered.start_ns.max(range.start_ns),
        end_ns: covered.end_ns.min(range.end_ns),
    };
    if covered.length_ns() > held.length_ns() + held.length_ns() / 4 + SLACK_NS {
        answer.warnings.push(format!(
            "some hosts keep this time only in longer blocks, so their part covers {covered}"
        ));
        answer.profile.span = Some(held);
    }
    answer
}

pub struct Sum<'a> {
    selection: &'a Selection,
    max_bytes: usize,
    profile: Profile,
    pub all: Hosts,
    pub matching: Hosts,
    /// The time of the newest reading of a level.
    read_ns: Option<i64>,
    is_shrunk: bool,
    remarks: Remarks,
}

#[derive(Clone, Copy, Default)]
pub struct Hosts {
    pub count: usize,
    sampled_ns: i128,
}

impl Hosts {
    fn add(&mut self, sampled_ns: i64) {
        self.count += 1;
        self.sampled_ns += i128::from(sampled_ns);
    }

    /// As if there were `count` of them.
    pub fn mean_ns(self, count: usize) -> i64 {
        (self.sampled_ns / count.max(1) as i128) as i64
    }
}

impl<'a> Sum<'a> {
    pub fn new(selection: &'a Selection, max_bytes: usize) -> Self {
        let (profile, all, matching, read_ns, is_shrunk, remarks) = Default::default();
        Self { selection, max_bytes, profile, all, matching, read_ns, is_shrunk, remarks }
    }

    pub fn add(&mut self, agent: &str, Answer { mut profile, sampled_ns, warnings }: Answer) {
        let Selection { range, filter } = self.selection;
        // A service that has moved must not count on each host where it once was.
        let read_ns =
            profile.span.filter(|_| profile.has_reading()).map(|it| it.end_ns.min(range.end_ns));
        let is_outdated = |ns: Option<i64>, by: Option<i64>| {
            ns.zip(by).is_some_and(|(ns, by)| ns + 2 * READING_AGE_NS < by)
        };
        if is_outdated(self.read_ns, read_ns) {
            self.profile.take_reading();
        }
        if sampled_ns == 0 && profile.is_empty() {
            profile.span = None;
        }
        if !is_outdated(read_ns, self.read_ns) {
            // An older agent sends labels that were not asked for.
            let mut asked = Filter { matchers: Default::default(), ..filter.clone() };
            if let KeptLabels::Only(names) = &mut asked.labels {
                names.push(label::COMM.into());
            }
            self.profile.merge_filtered(&profile, &asked);
        }
        self.read_ns = self.read_ns.max(read_ns);
        self.is_shrunk |= self.profile.shrink_to(self.max_bytes);
        self.all.add(sampled_ns);
        if !profile.is_empty() {
            self.matching.add(sampled_ns);
        }
        // The sum has a share of its own.
        let of_pruning = explain_pruned(1.0).as_deref().map(kind_of);
        let warnings = warnings.into_iter().filter(|it| Some(kind_of(it)) != of_pruning);
        self.remarks.add(agent, warnings, sampled_ns > 0 && profile.is_empty());
    }

    pub fn into_answer(self, sampled_ns: i64, mut warnings: Vec<String>) -> Answer {
        let Self { profile, all, .. } = self;
        warnings.extend(self.remarks.into_warnings(all.count, profile.is_empty()));
        warnings.extend(
            self.is_shrunk.then(|| "rare stacks were folded into [pruned] to bound memory".into()),
        );
        warnings.extend(
            profile.main_event().and_then(|event| explain_pruned(profile.pruned_share(event))),
        );
        Answer::of_range(profile, sampled_ns, warnings)
    }
}

#[cfg(test)]
mod tests {
    use model::{Event, SampleKey, Value};

    use super::*;

    #[test]
    fn levels_add_up_only_over_hosts_that_read_them_at_the_same_time() {
        let until = |seconds: i64| Span { start_ns: 0, end_ns: seconds * 1_000_000_000 };
        let answer = |(end_seconds, weight): (i64, u64)| {
            let mut profile = Profile::default();
            let (event, stack) =
                (profile.intern_event(&Event::of_memory(Event::HEAP)), profile.intern_stack(&[]));
            profile.add(
                SampleKey { event, labels: Default::default(), stack },
                Value { samples: 1, weight },
            );
            profile.span = Some(until(end_seconds));
            Answer::of_range(profile, 1, Vec::new())
        };
        let selection = Selection { range: until(905), filter: Filter::default() };
        let mut sum = Sum::new(&selection, 1 << 20);
        // The last has only a roll-up that ends long after the range.
        for host in [(100, 1), (900, 10), (500, 100), (905, 1000), (3600, 10_000)] {
            sum.add("", answer(host));
        }
        assert_eq!(sum.profile.total(Default::default()).weight, 11_010);
    }
}
