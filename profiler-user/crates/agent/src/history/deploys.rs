//! Finds where a service's version changed, from the labels of one block after another.

use std::collections::BTreeMap;

use model::{EventId, Filter, Profile, Span, label};
use serde::{Deserialize, Serialize};

use super::selection::Selection;

const MAX_PROGRAMS: usize = 2000;
const MAX_STINTS: usize = 64;
const MAX_DEPLOYS: usize = 200;
/// A version has gone once other versions have had this many samples, and it has had none.
const SAMPLES_TO_BE_GONE: u64 = 30;
const LONGEST_SIDE_MS: i64 = 3_600_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deploy {
    pub service: String,
    /// These two are empty outside Kubernetes.
    pub namespace: String,
    pub container: String,
    pub from: String,
    pub to: String,
    /// The start of the first block that has the new version.
    pub time_ms: i64,
    /// Ranges in which to compare the two: up to an hour of each, without the block of the change.
    pub before_ms: [i64; 2],
    pub after_ms: [i64; 2],
    /// The earlier version has been sampled to the end, so they may share the load, or be unrelated.
    pub both_run: bool,
}

impl Deploy {
    fn place(&self) -> [&str; 3] {
        [&self.service, &self.namespace, &self.container]
    }

    pub fn is_same_change(&self, other: &Self) -> bool {
        (self.place(), &self.from, &self.to) == (other.place(), &other.from, &other.to)
    }

    /// All that its sides could cover, had it been found in a longer range or in finer blocks.
    pub fn surroundings(&self) -> Span {
        let [start_ns, end_ns] = [
            self.before_ms[1].saturating_sub(LONGEST_SIDE_MS),
            self.after_ms[0].saturating_add(LONGEST_SIDE_MS),
        ]
        .map(|ms| ms.saturating_mul(1_000_000));
        Span { start_ns, end_ns }
    }

    /// The earlier version's samples and the later one's, of those that `filter` keeps.
    pub fn sides(&self, filter: &Filter) -> [Selection; 2] {
        [(&self.from, self.before_ms), (&self.to, self.after_ms)].map(|(version, range)| {
            let mut matchers = filter.matchers.clone();
            for (name, value) in
                std::iter::zip(Deploys::LABELS, self.place()).filter(|(_, value)| !value.is_empty())
            {
                matchers = matchers.and(name, value);
            }
            let [start_ns, end_ns] = range.map(|ms| ms.saturating_mul(1_000_000));
            let matchers = matchers.and(label::SERVICE_VERSION, version);
            Selection {
                range: Span { start_ns, end_ns },
                filter: Filter { matchers, ..filter.clone() },
            }
        })
    }

    /// Adds it to those of other hosts or programs. One that they share is compared where all agree.
    pub fn join(self, all: &mut Vec<Self>) {
        let is_same = |other: &&mut Self| {
            self.is_same_change(other)
                && other.time_ms < self.after_ms[1]
                && self.time_ms < other.after_ms[1]
        };
        let shared = |[a, b]: [i64; 2], [c, d]: [i64; 2]| {
            if a.max(c) < b.min(d) { [a.max(c), b.min(d)] } else { [a, b] }
        };
        match all.iter_mut().find(is_same) {
            Some(known) => {
                known.time_ms = known.time_ms.min(self.time_ms);
                known.both_run |= self.both_run;
                known.before_ms = shared(known.before_ms, self.before_ms);
                known.after_ms = shared(known.after_ms, self.after_ms);
            }
            None => all.push(self),
        }
        all.sort_by_key(|deploy| deploy.time_ms);
        all.drain(..all.len().saturating_sub(MAX_DEPLOYS));
    }
}

/// A time for which a version ran.
struct Stint {
    version: String,
    first: Span,
    last: Span,
    samples_of_others: u64,
}

/// By service and process name: a service's other programs have versions of their own.
#[derive(Default)]
pub struct Deploys(BTreeMap<[String; 4], Vec<Stint>>);

impl Deploys {
    /// What a block must keep.
    pub const LABELS: [&str; 5] = [
        label::SERVICE_NAME,
        label::NAMESPACE,
        label::CONTAINER,
        label::COMM,
        label::SERVICE_VERSION,
    ];

    /// Blocks come in the order of their times.
    pub fn add(&mut self, block: &Profile, event: EventId, span: Span) {
        let mut samples = vec![0u64; block.label_sets().len()];
        block
            .samples_of(event)
            .for_each(|(key, value)| samples[key.labels.index()] += value.samples);
        let mut programs = BTreeMap::<_, BTreeMap<&str, u64>>::new();
        for (labels, samples) in block.label_sets().zip(samples).filter(|(_, samples)| *samples > 0)
        {
            let [program @ .., version] =
                Self::LABELS.map(|name| block.label(labels, name).unwrap_or_default());
            if !version.is_empty() {
                *programs.entry(program).or_default().entry(version).or_default() += samples;
            }
        }
        for (program, versions) in programs {
            let program = program.map(String::from);
            if self.0.len() < MAX_PROGRAMS || self.0.contains_key(&program) {
                note(self.0.entry(program).or_default(), &versions, span);
            }
        }
    }

    /// Oldest first.
    pub fn found(self) -> Vec<Deploy> {
        let mut all = Vec::new();
        for ([service, namespace, container, _], stints) in &self.0 {
            for new in stints {
                // Of two that begin in one block, one that also ends in it is the earlier.
                let is_brief = |old: &Stint| old.last == new.first && new.last != new.first;
                let earlier = stints.iter().filter(|old| {
                    (old.first.start_ns < new.first.start_ns || is_brief(old))
                        && old.version != new.version
                });
                let Some(old) = earlier.max_by_key(|old| old.last.end_ns) else { continue };
                let end_ns = old.last.end_ns.min(new.first.start_ns);
                // The block in which a version starts or ends has less of it than its length says.
                let before = inner(&[
                    (old.first.end_ns, old.last.start_ns.min(end_ns)),
                    (old.first.start_ns, end_ns),
                    (old.first.start_ns, old.last.end_ns),
                ]);
                let after = inner(&[
                    (new.first.end_ns, new.last.end_ns),
                    (new.first.start_ns, new.last.end_ns),
                ]);
                let deploy = Deploy {
                    service: service.clone(),
                    namespace: namespace.clone(),
                    container: container.clone(),
                    both_run: old.last.start_ns > new.first.start_ns
                        && old.samples_of_others < SAMPLES_TO_BE_GONE,
                    from: old.version.clone(),
                    to: new.version.clone(),
                    time_ms: new.first.start_ns / 1_000_000,
                    before_ms: [before[0].max(before[1] - LONGEST_SIDE_MS), before[1]],
                    after_ms: [after[0], after[1].min(after[0] + LONGEST_SIDE_MS)],
                };
                deploy.join(&mut all);
            }
        }
        all
    }
}

fn note(stints: &mut Vec<Stint>, versions: &BTreeMap<&str, u64>, span: Span) {
    for stint in stints.iter_mut().filter(|stint| !versions.contains_key(&*stint.version)) {
        stint.samples_of_others += versions.values().sum::<u64>();
    }
    let count = stints.len();
    for &version in versions.keys() {
        let known = stints.iter().rposition(|stint| stint.version == version);
        match known
            .filter(|&at| at + 1 == count || stints[at].samples_of_others < SAMPLES_TO_BE_GONE)
        {
            Some(at) => (stints[at].last, stints[at].samples_of_others) = (span, 0),
            None => stints.push(Stint {
                version: version.into(),
                first: span,
                last: span,
                samples_of_others: 0,
            }),
        }
    }
    stints.drain(..stints.len().saturating_sub(MAX_STINTS));
}

/// The first range that is not empty, in milliseconds, and narrower so that it widens to no neighbour.
fn inner(ranges: &[(i64, i64)]) -> [i64; 2] {
    let narrowed =
        ranges.iter().map(|(start_ns, end_ns)| [start_ns / 1_000_000 + 1, end_ns / 1_000_000 - 1]);
    narrowed
        .reduce(|first, next| if first[0] < first[1] { first } else { next })
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use model::{Event, SampleKey, Value};

    use super::*;

    /// Each word is a block of a second, and each letter 20 samples of that version. A capital is
    /// another program's.
    fn deploys(blocks: &str) -> Vec<Deploy> {
        let mut deploys = Deploys::default();
        for (second, versions) in (0..).zip(blocks.split(' ')) {
            let mut block = Profile::default();
            let (event, stack) = (block.intern_event(&Event::cpu(100)), block.intern_stack(&[]));
            for version in versions.chars() {
                let comm = if version.is_uppercase() { "helper" } else { "api" };
                let labels = block.intern_labels(Deploys::LABELS.into_iter().zip([
                    "api",
                    "",
                    "",
                    comm,
                    &version.to_string(),
                ]));
                block.add(SampleKey { event, labels, stack }, Value { samples: 20, weight: 1 });
            }
            deploys.add(
                &block,
                event,
                Span { start_ns: second * 1_000_000_000, end_ns: (second + 1) * 1_000_000_000 },
            );
        }
        deploys.found()
    }

    #[test]
    fn deploy_and_rollback_are_marked_and_a_canary_or_a_helper_adds_none() {
        for (blocks, expected) in [
            ("a a ab b b", "a>b@2"),
            ("a b b b a a", "a>b@1 b>a@4"),
            ("a ab a b a a a ab", "a>b@1"),
            ("a aH a H a", ""),
            ("ab ab", ""),
            ("ab b", "a>b@0"),
        ] {
            let found = deploys(blocks)
                .into_iter()
                .map(|it| format!("{}>{}@{}", it.from, it.to, it.time_ms / 1000));
            assert_eq!(Vec::from_iter(found).join(" "), expected, "{blocks}");
        }
    }

    #[test]
    fn sides_hold_only_blocks_that_their_version_fills() {
        let [deploy] = &deploys("a a a ab b b")[..] else { panic!() };
        assert_eq!((deploy.before_ms, deploy.after_ms), ([1001, 2999], [4001, 5999]));
    }
}
