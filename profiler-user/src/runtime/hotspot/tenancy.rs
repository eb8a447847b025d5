//! Whether what we read at an address now was there at the time of a sample.
//!
//! A method that ran in a sample is freed only by a collection that begins later. So is its
//! compiled code, except in JDK 17, where a sweeper does that in two passes of its own.

use std::cell::Cell;

const MILLISECOND_NS: u64 = 1_000_000;
/// Too short for a method to return, be collected, and have a successor at its address.
const PROMPT_NS: u64 = 10 * MILLISECOND_NS;
/// The same for the sweeper.
const SWEEPS_NS: u64 = 500 * MILLISECOND_NS;
/// A previous tenant that was seen this shortly before a sample may be the one that ran.
const RECENT_NS: u64 = 1000 * MILLISECOND_NS;

/// The JVM's count of collections, and since when it is known to have stood there.
#[derive(Default)]
pub struct Collections(Cell<(u32, u64)>);

impl Collections {
    /// Takes the count as it was just before `now_ns`, and returns since when none has begun.
    pub fn observe(&self, count: Option<u32>, now_ns: u64) -> u64 {
        let Some(count) = count else { return now_ns };
        if self.0.get().0 != count {
            self.0.set((count, now_ns));
        }
        self.0.get().1
    }
}

/// When an object was seen at its address.
#[derive(Clone, Copy, Debug)]
pub struct Tenancy {
    first_seen_ns: u64,
    last_seen_ns: u64,
    /// Nothing here was freed from then until it was first seen.
    undisturbed_since_ns: u64,
    previous_tenant_seen_ns: Option<u64>,
}

impl Tenancy {
    pub fn begin(
        now_ns: u64,
        uncollected_since_ns: u64,
        may_be_swept: bool,
        previous: impl IntoIterator<Item = Self>,
    ) -> Self {
        let previous_tenant_seen_ns = previous.into_iter().map(|other| other.last_seen_ns).max();
        let sweeps_ns = if previous_tenant_seen_ns.is_some() { PROMPT_NS } else { SWEEPS_NS };
        let unswept_since_ns = if may_be_swept { now_ns.saturating_sub(sweeps_ns) } else { 0 };
        Self {
            first_seen_ns: now_ns,
            last_seen_ns: now_ns,
            undisturbed_since_ns: uncollected_since_ns.max(unswept_since_ns),
            previous_tenant_seen_ns,
        }
    }

    /// One look serves all samples that were taken before it.
    pub fn needs_a_look(self, sampled_ns: u64) -> bool {
        self.last_seen_ns < sampled_ns
    }

    pub fn renew(&mut self, seen_ns: u64) {
        self.last_seen_ns = seen_ns;
    }

    pub fn covers(self, sampled_ns: u64) -> bool {
        let is_contested = self
            .previous_tenant_seen_ns
            .is_some_and(|seen_ns| sampled_ns.saturating_sub(seen_ns) < RECENT_NS);
        let is_prompt = self.first_seen_ns.saturating_sub(sampled_ns) <= PROMPT_NS;
        self.undisturbed_since_ns <= sampled_ns || (is_prompt && !is_contested)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_covers_only_samples_that_cannot_be_another_s() {
        let ns = |ms: u64| ms * MILLISECOND_NS;
        // Each tenant is first seen at 5000.
        for (uncollected_since, may_be_swept, previous_seen, sampled, expected) in [
            (5000, false, None, 4997, true),
            (5000, false, None, 4950, false),
            (5000, true, Some(4990), 5001, true),
            (5000, false, Some(4990), 4997, false),
            (5000, false, Some(1000), 4997, true),
            (2000, false, Some(1900), 3000, true),
            (2000, true, None, 3000, false),
            (2000, true, None, 4900, true),
            (2000, true, Some(4800), 4900, false),
        ] {
            let previous = previous_seen.map(|ms| Tenancy::begin(ns(ms), 0, false, None));
            let tenancy = Tenancy::begin(ns(5000), ns(uncollected_since), may_be_swept, previous);
            assert_eq!(tenancy.covers(ns(sampled)), expected, "{tenancy:?} at {sampled}");
        }
    }

    #[test]
    fn a_new_or_unreadable_count_of_collections_vouches_for_nothing_before_it() {
        let collections = Collections::default();
        let looks = [(Some(0), 10), (Some(2), 20), (None, 30), (Some(2), 40)];
        assert_eq!(looks.map(|(count, now)| collections.observe(count, now)), [0, 20, 30, 20]);
    }
}
