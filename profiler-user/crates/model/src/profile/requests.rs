//! Holds the labels of requests to a number of values, so that they never crowd out the stacks.
//! Totals stay the same: the rest of a label's values become `[other]`, and the rest of IDs go.

use foldhash::{HashMap, HashSet};

use super::Profile;
use super::merge::Importer;
use super::sample::{LabelsId, SampleKey, StringId};
use crate::label;

/// Of one service.
const MAX_NAMES: usize = 32;
const MAX_VALUES: usize = 100;
const MAX_COMBINATIONS: usize = 1000;
/// A service may keep so many combinations of values, whatever they cost.
const LEAST_COMBINATIONS: usize = 64;

type Pair = (StringId, StringId);

/// The label sets of one service, each with its share of the profile and its requests' labels.
#[derive(Default)]
struct Service(Vec<(LabelsId, f64, Vec<Pair>)>);

/// For each label that stays, the values that do.
type Choice = HashMap<StringId, HashSet<StringId>>;

/// A number for each label set of a service. Those that the labels so far cannot tell apart share one.
struct Combinations {
    numbers: Vec<usize>,
    count: usize,
}

impl Combinations {
    /// With one more label, of which each set has this rank, and whose values past `kept` are one.
    fn with(&self, ranks: &[Option<usize>], kept: usize, is_id: bool) -> Self {
        let mut known = HashMap::default();
        let number = |(&number, rank): (&usize, &Option<usize>)| {
            let (value, next) = (rank.map(|rank| rank.min(kept)), known.len());
            *known.entry((number, value.filter(|&rank| rank < kept || !is_id))).or_insert(next)
        };
        let numbers = std::iter::zip(&self.numbers, ranks).map(number).collect();
        Self { numbers, count: known.len() }
    }
}

fn heaviest_first(shares: impl IntoIterator<Item = (StringId, f64)>) -> Vec<StringId> {
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    shares.into_iter().map(|(id, _)| id).collect()
}

impl Service {
    fn combinations(&self) -> usize {
        HashSet::from_iter(self.0.iter().map(|(.., pairs)| pairs)).len()
    }

    fn choose(&self, profile: &Profile, max_values: usize, max_combinations: usize) -> Choice {
        let mut shares = HashMap::<StringId, HashMap<StringId, f64>>::default();
        for (_, share, pairs) in &self.0 {
            for &(name, value) in pairs {
                *shares.entry(name).or_default().entry(value).or_default() += share;
            }
        }
        let mut names =
            heaviest_first(shares.iter().map(|(&name, values)| (name, values.values().sum())));
        names.truncate(MAX_NAMES);
        let mut combinations = Combinations { numbers: vec![0; self.0.len()], count: 1 };
        let mut labels = Vec::new();
        // First there must be room to say which samples have a label at all.
        for name in names {
            let values = shares[&name].iter().map(|(&value, &share)| (value, share));
            let values =
                heaviest_first(values.filter(|&(value, _)| profile.string(value) != label::OTHER));
            let rank_of = HashMap::from_iter(values.iter().copied().zip(0..));
            let ranks = Vec::from_iter(self.0.iter().map(|(.., pairs)| {
                let (_, value) = pairs.iter().find(|pair| pair.0 == name)?;
                Some(rank_of.get(value).copied().unwrap_or(usize::MAX))
            }));
            let is_id = label::is_request_id(profile.string(name));
            let with_it = combinations.with(&ranks, 0, is_id);
            if with_it.count <= max_combinations {
                combinations = with_it;
                labels.push((name, values, ranks, is_id));
            }
        }
        // Those with fewest values choose first, so that a few endpoints outlast many tenants.
        labels.sort_by_key(|(_, values, ..)| values.len());
        let mut choice = Choice::default();
        for (name, values, ranks, is_id) in labels {
            let fits =
                |&kept: &usize| combinations.with(&ranks, kept, is_id).count <= max_combinations;
            let most = values.len().min(max_values).min(max_combinations);
            let kept =
                if fits(&most) { most } else { Vec::from_iter(1..most).partition_point(fits) };
            combinations = combinations.with(&ranks, kept, is_id);
            choice.insert(name, values[..kept].iter().copied().collect());
        }
        choice
    }
}

impl Profile {
    fn services(&self) -> Vec<Service> {
        let totals = Vec::from_iter(self.events().map(|(id, _)| self.total(id).weight.max(1)));
        let mut shares = vec![None; self.label_sets.len()];
        for (key, value) in self.samples() {
            *shares[key.labels.index()].get_or_insert(0.0) +=
                value.weight as f64 / totals[key.event.index()] as f64;
        }
        let (mut services, mut known) = (HashMap::<_, Service>::default(), HashMap::default());
        for (labels, share) in self.label_sets().filter_map(|it| Some((it, shares[it.index()]?))) {
            let pairs = self.label_ids(labels).iter().copied().filter(|&(name, _)| {
                *known.entry(name).or_insert_with(|| label::is_of_request(self.string(name)))
            });
            let service = [label::SERVICE_NAME, label::NAMESPACE].map(|it| self.label(labels, it));
            services.entry(service).or_default().0.push((labels, share, pairs.collect()));
        }
        services.into_values().collect()
    }

    /// Each service keeps the heaviest values of each label. Absent if it has no more than that.
    pub fn with_capped_requests(&self) -> Option<Self> {
        self.capped(&self.services(), MAX_VALUES, MAX_COMBINATIONS)
    }

    /// With half of the requests' combinations, if it is those that make it large.
    pub fn with_fewer_requests(&self) -> Option<Self> {
        let services = self.services();
        let most = services.iter().map(Service::combinations).max()?;
        if most <= LEAST_COMBINATIONS {
            return None;
        }
        let (mut others, mut numbers) = (HashMap::default(), vec![0; self.label_sets.len()]);
        for (labels, _, of_request) in services.iter().flat_map(|service| &service.0) {
            let rest = self.label_ids(*labels).iter().filter(|pair| !of_request.contains(pair));
            let next = others.len();
            numbers[labels.index()] = *others.entry(Vec::from_iter(rest)).or_insert(next);
        }
        let row = |(key, _): (SampleKey, _)| (key.event, numbers[key.labels.index()], key.stack);
        let plain_rows = HashSet::from_iter(self.samples().map(row)).len();
        if self.samples().len() + self.label_sets.len() < 2 * (plain_rows + others.len()) {
            return None;
        }
        self.capped(&services, usize::MAX, (most / 2).max(LEAST_COMBINATIONS))
    }

    fn capped(
        &self,
        services: &[Service],
        max_values: usize,
        max_combinations: usize,
    ) -> Option<Self> {
        let mut changes = vec![None; self.label_sets.len()];
        for service in services {
            let choice = service.choose(self, max_values, max_combinations);
            for (labels, _, pairs) in &service.0 {
                let is_kept =
                    |(name, value): &Pair| choice.get(name).is_some_and(|it| it.contains(value));
                let is_settled = |pair: &Pair| {
                    is_kept(pair)
                        || choice.contains_key(&pair.0) && self.string(pair.1) == label::OTHER
                };
                let text = |pair: &Pair| match self.string(pair.0) {
                    name if is_kept(pair) => Some((name, self.string(pair.1))),
                    name if label::is_request_id(name) => None,
                    name => choice.contains_key(&pair.0).then_some((name, label::OTHER)),
                };
                if !pairs.iter().all(is_settled) {
                    let left = Vec::from_iter(pairs.iter().filter_map(text));
                    changes[labels.index()] = Some(left);
                }
            }
        }
        changes.iter().find(|change| change.is_some())?;
        let (mut capped, mut importer) = (self.emptied(), Importer::new(self));
        let mut label_sets = vec![None; changes.len()];
        for (key, value) in self.samples() {
            let labels = *label_sets[key.labels.index()].get_or_insert_with(|| {
                match changes[key.labels.index()].take() {
                    Some(left) => {
                        let others =
                            self.labels(key.labels).filter(|(name, _)| !label::is_of_request(name));
                        capped.intern_labels(others.chain(left))
                    }
                    None => capped.intern_labels(self.labels(key.labels)),
                }
            });
            let stack = importer.stack(&mut capped, key.stack);
            capped.add(SampleKey { labels, stack, ..key }, value);
        }
        Some(capped)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arbitrary::contents;
    use crate::{Event, Filter, FrameKind, KeptLabels, Value};

    /// Each request is its endpoint, its tenant and its weight. All have a trace of their own.
    fn served(requests: &[(u8, u16, u64)]) -> Profile {
        let mut profile = Profile::default();
        let event = profile.intern_event(&Event::cpu(100));
        for (trace, &(endpoint, tenant, weight)) in requests.iter().enumerate() {
            let texts = [endpoint.into(), tenant.into(), trace].map(|number| number.to_string());
            let of_request = std::iter::zip(
                ["endpoint", "tenant", label::TRACE_ID],
                texts.iter().map(String::as_str),
            );
            let labels = profile
                .intern_labels(of_request.chain([("env", "prod"), (label::SERVICE_NAME, "shop")]));
            let leaf = profile.named_frame(["parse", "render"][trace % 2], FrameKind::Native);
            let stack = profile.intern_stack(&[leaf]);
            profile.add(SampleKey { event, labels, stack }, Value { samples: 1, weight });
        }
        profile
    }

    fn by(profile: &Profile, names: &[&str]) -> Profile {
        profile.filtered(&Filter::keeping(KeptLabels::Only(
            names.iter().map(|&name| name.into()).collect(),
        )))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn many_tenants_and_traces_cost_no_stack_and_no_endpoint(requests in prop::collection::vec((0..5u8, 0..900u16, 1..50u64), 400..900)) {
            let (whole, mut shrunk) = (served(&requests), served(&requests));
            while let Some(fewer) = shrunk.with_fewer_requests() {
                shrunk = fewer;
            }
            prop_assert!(shrunk.samples().len() <= 2 * LEAST_COMBINATIONS);
            let names = ["endpoint", "env", label::SERVICE_NAME];
            prop_assert_eq!(contents(&by(&shrunk, &names)), contents(&by(&whole, &names)));
        }

        #[test]
        fn heaviest_values_keep_their_totals_and_the_rest_is_other(requests in prop::collection::vec((0..1u8, 0..40u16, 1..50u64), 1..200), cap in 1..30usize) {
            let totals = |profile: &Profile| {
                let tenants = by(profile, &["tenant"]).summary();
                let name = |key: SampleKey| tenants.label(key.labels, "tenant").unwrap().to_owned();
                HashMap::from_iter(tenants.samples().map(|(key, value)| (name(key), value.weight)))
            };
            let whole = by(&served(&requests), &["tenant"]);
            let capped = whole.capped(&whole.services(), cap, usize::MAX).unwrap_or(whole.clone());
            let (before, mut after) = (totals(&whole), totals(&capped));
            let other = after.remove(label::OTHER).unwrap_or(0);
            prop_assert_eq!(after.len(), before.len().min(cap));
            prop_assert!(after.iter().all(|(name, weight)| before[name] == *weight));
            let left_out = before.iter().filter(|(name, _)| !after.contains_key(*name)).map(|(_, weight)| weight);
            prop_assert_eq!(left_out.clone().sum::<u64>(), other);
            prop_assert!(left_out.max() <= after.values().min());
        }
    }
}
