//! At which line a function rose. An edit may have moved its lines, and a profile has no text to
//! follow them by, so this takes the move that leaves the fewest lines changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::profile::inspect::Listing;

const MAX_LINES: usize = 12;
const SIGMAS: f64 = 3.0;
/// A line that did not change still differs by this share from run to run.
const DRIFT: f64 = 0.15;

/// The heaviest, from `origin`.
fn weights(listing: &Listing, origin: u32, factor: f64) -> BTreeMap<i64, f64> {
    let mut lines = Vec::from_iter(listing.lines.range(1..));
    lines.sort_by_key(|(_, totals)| Reverse(totals.total));
    let placed = lines.iter().map(|&(&line, totals)| {
        (i64::from(line) - i64::from(origin), totals.total as f64 * factor)
    });
    placed.take(MAX_LINES).collect()
}

impl Listing<'_> {
    /// Several where as many explanations are as good. `before` is multiplied by `factor`, and one
    /// sample weighs `sample_weight`.
    pub fn lines_of_rise(
        &self,
        before: Option<&Listing>,
        factor: f64,
        sample_weight: f64,
    ) -> BTreeSet<u32> {
        let has_starts = self.start_line != 0 && before.is_some_and(|it| it.start_line != 0);
        let origin = |listing: &Listing| if has_starts { listing.start_line } else { 0 };
        let (new, old) = (
            weights(self, origin(self), 1.0),
            before.map(|it| weights(it, origin(it), factor)).unwrap_or_default(),
        );
        let is_change = |a: f64, b: f64| {
            (a - b).abs() > (SIGMAS * ((a + b) * sample_weight).sqrt()).max(DRIFT * a.max(b))
        };
        // The lines from `first` on have moved by `shift`.
        let explain = |(first, shift): (i64, i64)| {
            let mut pairs: BTreeMap<_, _> =
                new.iter().map(|(&line, &weight)| (line, (0.0, weight))).collect();
            for (&line, weight) in &old {
                pairs.entry(if line < first { line } else { line + shift }).or_default().0 +=
                    weight;
            }
            let changes = pairs.values().filter(|(old, new)| is_change(*old, *new)).count();
            let rises = pairs
                .iter()
                .map(|(&line, (old, new))| (new - old, line))
                .filter(|(rise, _)| *rise > 0.0);
            (changes, rises.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, line)| line))
        };
        let keeps_order = |&(first, shift): &(i64, i64)| {
            old.range(..first).all(|(&line, _)| line < first + shift)
        };
        let moves = old
            .keys()
            .flat_map(|&first| new.keys().map(move |line| (first, line - first)))
            .filter(keeps_order);
        let explanations: Vec<_> = moves.chain([(0, 0)]).map(explain).collect();
        let fewest = explanations.iter().map(|(changes, _)| *changes).min();
        let best = explanations.iter().filter(|(changes, _)| Some(*changes) == fewest);
        best.filter_map(|(_, line)| ((*line)? + i64::from(origin(self))).try_into().ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::inspect::LineTotals;

    fn listing(start_line: u32, lines: &[(u32, u64)]) -> Listing<'static> {
        let lines =
            lines.iter().map(|&(line, total)| (line, LineTotals { own: 0, total })).collect();
        Listing { file: "a.py", module: [""; 2], start_line, lines }
    }

    #[test]
    fn line_that_was_pushed_down_is_not_taken_for_the_new_one() {
        for (before, after, expected) in [
            (listing(1, &[(2, 1000)]), listing(1, &[(2, 1500), (3, 1000)]), &[2][..]),
            (listing(1, &[(2, 1000)]), listing(1, &[(2, 1000), (3, 600)]), &[3]),
            (listing(1, &[(2, 1000)]), listing(1, &[(2, 1010), (3, 990)]), &[2, 3]),
            (listing(1, &[(2, 500), (4, 900)]), listing(21, &[(22, 500), (24, 1500)]), &[24]),
            (listing(0, &[(12, 900), (13, 100)]), listing(10, &[(12, 900), (13, 500)]), &[13]),
        ] {
            assert_eq!(Vec::from_iter(after.lines_of_rise(Some(&before), 1.0, 1.0)), expected);
        }
    }
}
