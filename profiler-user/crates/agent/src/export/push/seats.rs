//! Pyroscope makes a series of each combination of a sample's labels. Only so many values of
//! requests get to it, and each keeps its seat while it is in use, so that series do not churn.

use std::hash::Hash;

use foldhash::HashMap;
use model::label::OTHER;

const MAX_VALUES: usize = 100;
/// Of all services together.
const MAX_NAMES: usize = 1000;
/// Of one service.
const MAX_COMBINATIONS: usize = 500;
const IDLE_NS: i64 = 3600 * model::SECOND_NS as i64;

type Labels = Vec<(String, String)>;

/// Each with when it was last used.
struct Row<Key>(HashMap<Key, i64>);

impl<Key> Default for Row<Key> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<Key: Hash + Eq> Row<Key> {
    fn seats(&mut self, key: Key, places: usize, now_ns: i64) -> bool {
        let is_seated = self.0.len() < places || self.0.contains_key(&key);
        self.0.extend(is_seated.then_some((key, now_ns)));
        is_seated
    }

    fn clear_idle(&mut self, now_ns: i64) {
        self.0.retain(|_, used_ns| used_ns.abs_diff(now_ns) < IDLE_NS as u64);
    }
}

#[derive(Default)]
pub struct Seats {
    /// By service and name.
    values: HashMap<(String, String), Row<String>>,
    /// By service: those with their values, and those with none.
    combinations: HashMap<String, [Row<Labels>; 2]>,
    now_ns: i64,
}

impl Seats {
    pub fn advance_to(&mut self, now_ns: i64) {
        self.now_ns = now_ns;
        self.combinations.values_mut().flatten().for_each(|row| row.clear_idle(now_ns));
        self.combinations.retain(|_, rows| rows.iter().any(|row| !row.0.is_empty()));
        self.values.values_mut().for_each(|row| row.clear_idle(now_ns));
        self.values.retain(|_, row| !row.0.is_empty());
    }

    /// What a request of a service is sent with.
    pub fn shown(&mut self, service: &str, mut labels: Labels) -> Labels {
        labels.retain_mut(|(name, value)| {
            let key = (service.to_owned(), name.clone());
            let has_room = self.values.len() < MAX_NAMES || self.values.contains_key(&key);
            if has_room
                && !self.values.entry(key).or_default().seats(
                    value.clone(),
                    MAX_VALUES,
                    self.now_ns,
                )
            {
                *value = OTHER.into();
            }
            has_room
        });
        if labels.is_empty() {
            return labels;
        }
        let [named, others] = self.combinations.entry(service.into()).or_default();
        if !named.seats(labels.clone(), MAX_COMBINATIONS, self.now_ns) {
            labels.iter_mut().for_each(|(_, value)| *value = OTHER.into());
            if !others.seats(labels.clone(), MAX_COMBINATIONS / 10, self.now_ns) {
                labels.clear();
            }
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_users_make_few_series_and_cost_no_endpoint_its_name() {
        let (mut seats, mut series) = (Seats::default(), foldhash::HashSet::default());
        for user in 0..20_000 {
            seats.advance_to(user * IDLE_NS / 10_000);
            let labels = [("endpoint", user % 3), ("user", user)];
            let shown = seats
                .shown("shop", labels.map(|(name, value)| (name.into(), value.to_string())).into());
            assert_eq!(shown[0].1, (user % 3).to_string());
            series.insert(shown);
        }
        assert_eq!(series.len(), 2 * MAX_VALUES + 3);
    }
}
