//! Who waited for whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use model::{EventId, FrameId, Profile};

use super::naming::{name, percent};

/// A table to follow that of the functions; empty if no wait has a waker.
pub fn wakers(profile: &Profile, event: EventId, rows: usize) -> String {
    let innermost = |frames: &[FrameId]| {
        frames.last().map_or("", |&leaf| profile.string(profile.frame(leaf).name))
    };
    let mut weights = BTreeMap::<_, u64>::new();
    for (stack, value) in profile.stacks_of(event) {
        if let (waiter, [_, waker @ ..]) = profile.split_at_waker(stack) {
            *weights.entry((innermost(waiter), innermost(waker))).or_default() += value.weight;
        }
    }
    if weights.is_empty() {
        return String::new();
    }
    let mut pairs = Vec::from_iter(weights);
    pairs.sort_by_key(|(_, weight)| Reverse(*weight));
    let mut table = format!("\n\n{:>7} {:>18}  function ← woken by", "share", "waited");
    for ((waiter, waker), weight) in pairs.into_iter().take(rows) {
        let (share, amount) =
            (percent(weight, profile.total(event).weight), profile.event(event).describe(weight));
        let _ = write!(table, "\n{share:>6.1}% {amount:>18}  {} ← {}", name(waiter), name(waker));
    }
    table
}
