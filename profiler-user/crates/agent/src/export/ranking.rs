//! Chooses which keys get a series of their own: the hottest lately, up to a cap.

use std::hash::Hash;

use foldhash::HashMap;

const HALF_LIFE_SECONDS: f64 = 300.0;
const IDLE_SECONDS: f64 = 3600.0;
/// How much hotter a newcomer must be to take a place, so that series do not flap.
const CHALLENGE_FACTOR: f64 = 2.0;
/// Keys that are watched without a series, for each that has one.
const WATCHED_PER_PLACE: usize = 20;

#[derive(Default)]
struct Entry {
    heat: f64,
    idle_seconds: f64,
    has_place: bool,
}

pub struct Ranking<Key> {
    places: usize,
    entries: HashMap<Key, Entry>,
}

impl<Key: Clone + Eq + Hash + Ord> Ranking<Key> {
    pub fn new(places: usize) -> Self {
        Self { places, entries: HashMap::default() }
    }

    pub fn places(&self) -> usize {
        self.places
    }

    pub fn has_place(&self, key: &Key) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.has_place)
    }

    /// Whether the key may still come back to a place with its count intact.
    pub fn remembers(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    /// Frees the places of keys that can no longer be shown. They are still remembered.
    pub fn unseat(&mut self, is_hidden: impl Fn(&Key) -> bool) {
        for (_, entry) in self.entries.iter_mut().filter(|(key, _)| is_hidden(key)) {
            (entry.heat, entry.has_place) = (0.0, false);
        }
    }

    /// Takes the amounts of a window that lasted `seconds`.
    pub fn update(&mut self, amounts: impl IntoIterator<Item = (Key, f64)>, seconds: f64) {
        for entry in self.entries.values_mut() {
            entry.heat *= 0.5f64.powf(seconds / HALF_LIFE_SECONDS);
            entry.idle_seconds += seconds;
        }
        for (key, amount) in amounts {
            let entry = self.entries.entry(key).or_default();
            (entry.heat, entry.idle_seconds) = (entry.heat + amount, 0.0);
        }
        let mut ranked: Vec<_> =
            self.entries.drain().filter(|(_, entry)| entry.idle_seconds < IDLE_SECONDS).collect();
        let claim =
            |entry: &Entry| entry.heat * if entry.has_place { CHALLENGE_FACTOR } else { 1.0 };
        ranked.sort_by(|(a_key, a), (b_key, b)| {
            claim(b).total_cmp(&claim(a)).then_with(|| a_key.cmp(b_key))
        });
        ranked.truncate(self.places.saturating_mul(WATCHED_PER_PLACE));
        for (rank, (key, entry)) in ranked.into_iter().enumerate() {
            self.entries.insert(key, Entry { has_place: rank < self.places, ..entry });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_goes_only_to_a_much_hotter_key_and_idle_keys_expire() {
        let mut ranking = Ranking::new(1);
        let mut holder_after = |amounts: &[(char, f64)], seconds| {
            ranking.update(amounts.iter().copied(), seconds);
            ['a', 'b'].into_iter().find(|key| ranking.has_place(key))
        };
        assert_eq!(holder_after(&[('a', 10.0)], 1.0), Some('a'));
        assert_eq!(holder_after(&[('b', 15.0)], 1.0), Some('a'));
        assert_eq!(holder_after(&[('b', 15.0)], 1.0), Some('b'));
        assert_eq!(holder_after(&[], IDLE_SECONDS), None);
    }
}
