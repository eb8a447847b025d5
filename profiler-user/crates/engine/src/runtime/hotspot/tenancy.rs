//! Whether what we read at an address now was there at the time of a sample.
//!
//! A method that ran in a sample is freed only by a collection that begins later. So is its
//! compiled code, except before JDK 20, where a sweeper does that in two passes of its own.

use super::collections::Lull;

const MILLISECOND_NS: u64 = 1_000_000;
/// Too short for a method to return, be collected, and have a successor at its address.
const PROMPT_NS: u64 = 10 * MILLISECOND_NS;
/// The same for the sweeper.
const SWEEPS_NS: u64 = 500 * MILLISECOND_NS;
/// A previous tenant that was seen this shortly before a sample may be the one that ran.
const RECENT_NS: u64 = 1000 * MILLISECOND_NS;
/// Between looks in one lull. The old versions of redefined methods are freed just after it begins,
/// so a look holds for as long as the lull had lasted by then, within these bounds.
const TRUST_NS: [u64; 2] = [1000 * MILLISECOND_NS, 8000 * MILLISECOND_NS];

/// One reading of an object, on behalf of one sample.
#[derive(Clone, Copy)]
pub struct Look {
    pub sampled_ns: u64,
    pub started_ns: u64,
    pub ended_ns: u64,
    pub before: Lull,
    pub after: Lull,
}

/// When an object was seen at its address.
#[derive(Clone, Copy, Debug)]
pub struct Tenancy {
    first_seen_ns: u64,
    last_seen_ns: u64,
    last_seen_in: Option<u64>,
    /// It ran in that lull, so no collection has freed it while that lasts.
    has_run_then: bool,
    /// Nothing here was freed from then until it was first seen.
    undisturbed_since_ns: u64,
    previous_tenant_seen_ns: Option<u64>,
    /// Something other than a collection may free it.
    may_be_swept: bool,
}

impl Tenancy {
    pub fn begin(look: Look, may_be_swept: bool, previous: impl IntoIterator<Item = Self>) -> Self {
        let previous_tenant_seen_ns = previous.into_iter().map(|other| other.last_seen_ns).max();
        let sweeps_ns = if previous_tenant_seen_ns.is_some() { PROMPT_NS } else { SWEEPS_NS };
        let unswept_since_ns =
            if may_be_swept { look.ended_ns.saturating_sub(sweeps_ns) } else { 0 };
        let mut tenancy = Self {
            first_seen_ns: look.ended_ns,
            last_seen_ns: 0,
            last_seen_in: None,
            has_run_then: false,
            undisturbed_since_ns: look.after.since_ns.max(unswept_since_ns),
            previous_tenant_seen_ns,
            may_be_swept,
        };
        tenancy.renew(look.sampled_ns, look.started_ns, look.before);
        tenancy
    }

    /// One look serves all samples that were taken before it, and those of the lull in which it ran.
    pub fn needs_a_look(self, sampled_ns: u64, lull: Lull) -> bool {
        let trust_ns =
            self.last_seen_ns.saturating_sub(lull.since_ns).clamp(TRUST_NS[0], TRUST_NS[1]);
        let is_held = !self.may_be_swept
            && self.has_run_then
            && self.last_seen_in.is_some_and(|number| Some(number) == lull.number)
            && sampled_ns.saturating_sub(self.last_seen_ns) < trust_ns;
        self.last_seen_ns < sampled_ns && !is_held
    }

    /// For an object that was found again, and that nothing else can look like.
    pub fn renew(&mut self, sampled_ns: u64, seen_ns: u64, lull: Lull) {
        (self.last_seen_ns, self.last_seen_in) = (seen_ns, lull.number);
        self.has_run_then = lull.since_ns <= sampled_ns;
    }

    /// The same, for a method. Two collections are enough for its class to go, for another to come
    /// and go, and for the first to be loaded again.
    pub fn renew_reloadable(&mut self, look: Look) {
        let lulls = self.last_seen_in.zip(look.after.number);
        if lulls.is_none_or(|(then, now)| now.wrapping_sub(then) >= 2) {
            (self.first_seen_ns, self.undisturbed_since_ns) = (look.ended_ns, look.after.since_ns);
        }
        self.renew(look.sampled_ns, look.started_ns, look.before);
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

    fn ns(ms: u64) -> u64 {
        ms * MILLISECOND_NS
    }

    fn lull(number: u64, since_ms: u64) -> Lull {
        Lull { number: Some(number), since_ns: ns(since_ms) }
    }

    fn look(sampled_ms: u64, seen_ms: u64, lull: Lull) -> Look {
        let (sampled_ns, seen_ns) = (ns(sampled_ms), ns(seen_ms));
        Look { sampled_ns, started_ns: seen_ns, ended_ns: seen_ns, before: lull, after: lull }
    }

    #[test]
    fn a_tenant_covers_only_samples_that_cannot_be_another_s() {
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
            let previous =
                previous_seen.map(|ms| Tenancy::begin(look(ms, ms, lull(0, 0)), false, None));
            let look = look(sampled, 5000, lull(1, uncollected_since));
            let tenancy = Tenancy::begin(look, may_be_swept, previous);
            assert_eq!(tenancy.covers(ns(sampled)), expected, "{tenancy:?} at {sampled}");
        }
    }

    #[test]
    fn a_method_that_may_have_left_and_come_back_does_not_cover_the_time_between() {
        for (collections, expected) in [(1, true), (2, false)] {
            let mut tenancy = Tenancy::begin(look(100, 101, lull(0, 0)), false, None);
            tenancy.renew_reloadable(look(200, 300, lull(collections, 300)));
            assert_eq!(tenancy.covers(ns(200)), expected);
        }
    }

    #[test]
    fn a_look_holds_longer_in_a_long_lull() {
        for (seen, sampled, expected) in
            [(3000, 5900, false), (3000, 6100, true), (60_000, 68_100, true)]
        {
            let tenancy = Tenancy::begin(look(seen, seen, lull(1, 0)), false, None);
            assert_eq!(tenancy.needs_a_look(ns(sampled), lull(1, 0)), expected, "{sampled}");
        }
    }

    #[test]
    fn only_what_ran_in_this_lull_is_spared_a_look() {
        // Each is sampled at 100 and read at 120.
        for (lull_since, may_be_swept, now, sampled, expected) in [
            (50, false, lull(1, 50), 500, false),
            (50, false, lull(1, 50), 2000, true),
            (50, false, lull(2, 400), 500, true),
            (50, false, Lull::default(), 500, true),
            (50, true, lull(1, 50), 500, true),
            (110, false, lull(1, 110), 500, true),
        ] {
            let tenancy = Tenancy::begin(look(100, 120, lull(1, lull_since)), may_be_swept, None);
            assert_eq!(tenancy.needs_a_look(ns(sampled), now), expected, "{tenancy:?} in {now:?}");
        }
    }
}
