//! Which blocks are sampled, and what each stands for.
//!
//! The bytes that a thread allocates are cut into intervals, and one byte of each is drawn. An interval's
//! length is fixed before it begins, and is the weight of the block that holds that byte. So the
//! weights are right on average, however the lengths change. Each range of sizes has its own intervals,
//! or small blocks would drown in large ones.

pub const RANGES: usize = 5;
const LONGEST_BYTES: u64 = 16 << 20;
/// So many samples may come faster than the pace.
const BURST: u64 = 256;

/// Under 64 bytes, under 512, under 4 KiB, under 32 KiB, and the rest.
#[inline(always)]
pub fn range_of(bytes: usize) -> usize {
    if bytes < 512 {
        usize::from(bytes >= 64)
    } else {
        2 + usize::from(bytes >= 4 << 10) + usize::from(bytes >= 32 << 10)
    }
}

/// For one range of one thread.
#[derive(Clone, Copy)]
pub struct Pace {
    pub shortest_bytes: u64,
    /// Between samples, on average.
    pub gap_ns: u64,
}

/// All zeros is one that has yet to start.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    /// Before the byte that is drawn.
    ahead: u64,
    /// The length of its interval, and the part of that which follows it.
    length: u64,
    behind: u64,
    wanted_length: u64,
    paid_until_ns: u64,
}

impl Schedule {
    /// Whether that was all that there is to do for the block.
    #[inline(always)]
    pub fn passes(&mut self, bytes: usize) -> bool {
        let passes = (bytes as u64) < self.ahead;
        if passes {
            self.ahead -= bytes as u64;
        }
        passes
    }

    /// The weight of a block that did not pass; 0 if it is no sample after all.
    pub fn weigh(&mut self, mut bytes: u64, pace: Pace, random: &mut impl FnMut() -> u64) -> u64 {
        self.wanted_length = self.wanted_length.max(pace.shortest_bytes);
        let mut weight = 0;
        while bytes > self.ahead || self.length == 0 {
            weight += self.length;
            bytes -= self.ahead;
            // Whole intervals within the block need no draw.
            let whole = bytes.saturating_sub(self.behind);
            let whole = if whole > self.wanted_length { whole } else { 0 };
            (weight, bytes) = (weight + whole, bytes - whole);
            self.length = self.wanted_length;
            let drawn = random().checked_rem(self.length).unwrap_or(0);
            (self.ahead, self.behind) = (self.behind + drawn, self.length - drawn);
        }
        self.ahead -= bytes;
        weight
    }

    /// Notes a sample, and makes later intervals longer or shorter to keep the pace.
    pub fn steer(&mut self, now_ns: u64, pace: Pace) {
        let earliest_ns = now_ns.saturating_sub(BURST * pace.gap_ns);
        self.paid_until_ns = self.paid_until_ns.max(earliest_ns) + pace.gap_ns;
        let length = self.wanted_length;
        let wanted = match now_ns.checked_sub(self.paid_until_ns) {
            None => length + length / 16,
            Some(saved_ns) if saved_ns > BURST / 2 * pace.gap_ns => length / 2,
            Some(saved_ns) if saved_ns > BURST / 16 * pace.gap_ns => length - length / 16,
            Some(_) => length,
        };
        self.wanted_length = wanted.min(LONGEST_BYTES);
        // A debt is forgiven, or intervals would go on growing long after they were long enough.
        self.paid_until_ns = self.paid_until_ns.min(now_ns);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PACE: Pace = Pace { shortest_bytes: 4096, gap_ns: 1_000_000 };

    /// The weight of each block, one `step_ns` after the other.
    fn weights(sizes: impl Iterator<Item = u64>, step_ns: u64, mut seed: u64) -> Vec<u64> {
        let (mut schedule, mut now_ns) = (Schedule::default(), 1 << 40);
        let mut random = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            seed >> 24
        };
        let weigh = |bytes: u64| {
            now_ns += step_ns;
            let weight = if schedule.passes(bytes as usize) {
                0
            } else {
                schedule.weigh(bytes, PACE, &mut random)
            };
            if weight > 0 {
                schedule.steer(now_ns, PACE);
            }
            weight
        };
        sizes.map(weigh).collect()
    }

    #[test]
    fn sizes_fall_into_five_ranges() {
        let sizes = [0, 63, 64, 511, 512, 4095, 4096, 32_767, 32_768, usize::MAX];
        assert_eq!(sizes.map(range_of), [0, 0, 1, 1, 2, 2, 3, 3, 4, RANGES - 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn weights_add_up_to_the_bytes_within_one_interval(sizes in prop::collection::vec(prop_oneof![0..300u64, 0..100_000u64], 0..500), seed: u64) {
            let total: u64 = weights(sizes.iter().copied(), 1 << 30, seed).iter().sum();
            prop_assert!(total.abs_diff(sizes.iter().sum()) <= PACE.shortest_bytes);
        }

        #[test]
        fn blocks_that_take_turns_get_their_shares_at_the_pace(seed: u64) {
            let weights = weights([100, 300].into_iter().cycle().take(400_000), 10_000, seed);
            let share = weights.iter().step_by(2).sum::<u64>() as f64 / 8e7;
            prop_assert!((share - 0.25).abs() < 0.04, "{}", share);
            // Four seconds pass.
            let samples = weights.iter().filter(|&&weight| weight > 0).count();
            prop_assert!((3500..4800).contains(&samples), "{}", samples);
        }
    }
}
