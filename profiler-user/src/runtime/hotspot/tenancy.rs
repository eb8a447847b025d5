//! Whether what we read at an address now was there at the time of a sample.

const MILLISECOND_NS: u64 = 1_000_000;
/// How long after a sample we may first read its code. For other code to be there by then, the
/// method must return, a collection must free it, and its successor must get the same address.
const MAX_DELAY_NS: u64 = 100 * MILLISECOND_NS;
/// A previous tenant that was seen this shortly before a sample may be the one that ran.
const RECENT_NS: u64 = 1000 * MILLISECOND_NS;

/// The time of a sample, and a time between it and our reads.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub sampled_ns: u64,
    pub read_ns: u64,
}

/// When an object was seen at its address.
#[derive(Clone, Copy, Debug)]
pub struct Tenancy {
    first_seen_ns: u64,
    last_seen_ns: u64,
    previous_tenant_seen_ns: Option<u64>,
}

impl Tenancy {
    pub fn begin(moment: Moment, previous: impl IntoIterator<Item = Self>) -> Self {
        Self {
            first_seen_ns: moment.read_ns,
            last_seen_ns: moment.read_ns,
            previous_tenant_seen_ns: previous.into_iter().map(|other| other.last_seen_ns).max(),
        }
    }

    /// One look serves all samples that were taken before it.
    pub fn needs_a_look(self, moment: Moment) -> bool {
        self.last_seen_ns < moment.sampled_ns
    }

    pub fn renew(&mut self, moment: Moment) {
        self.last_seen_ns = moment.read_ns;
    }

    pub fn covers(self, Moment { sampled_ns, .. }: Moment) -> bool {
        let is_contested = self
            .previous_tenant_seen_ns
            .is_some_and(|seen_ns| sampled_ns.saturating_sub(seen_ns) < RECENT_NS);
        self.first_seen_ns.saturating_sub(sampled_ns) <= if is_contested { 0 } else { MAX_DELAY_NS }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_covers_only_samples_that_cannot_be_another_s() {
        let at = |ms: u64| Moment { sampled_ns: ms * MILLISECOND_NS, read_ns: ms * MILLISECOND_NS };
        // When the previous tenant was last seen, when the sample was taken, and the verdict.
        for (previous, sampled, expected) in [
            (None, 4997, true),
            (None, 4000, false),
            (None, 9000, true),
            (Some(4990), 4997, false),
            (Some(4990), 4980, false),
            (Some(4990), 5001, true),
            (Some(1000), 4997, true),
        ] {
            let tenancy = Tenancy::begin(at(5000), previous.map(|ms| Tenancy::begin(at(ms), None)));
            assert_eq!(tenancy.covers(at(sampled)), expected, "{previous:?} {sampled}");
        }
    }
}
