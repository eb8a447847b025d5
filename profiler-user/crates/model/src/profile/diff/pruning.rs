//! Bounds how much of a function a side may have lost to `[pruned]`. Old history is pruned more than
//! new, and a function that was only folded away must not look new.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::table::Side;
use crate::profile::Profile;
use crate::profile::frame::PRUNED;
use crate::profile::sample::FrameId;

/// A hash of the callers of each frame.
fn callers<'a>(profile: &'a Profile, stack: &'a [FrameId]) -> impl Iterator<Item = u64> + 'a {
    stack.iter().scan(0, |hash, &frame| {
        let name = profile.string(profile.frame(frame).name);
        Some(std::mem::replace(hash, FixedState::default().hash_one((*hash, name))))
    })
}

/// For each function, the self and total weight that `pruned` may hide: under each of its cuts, no
/// more than the cut holds, nor than `other` has there. `factor` scales `pruned` to `other`.
pub fn hidden(pruned: Side, other: Side, factor: f64) -> HashMap<String, [f64; 2]> {
    let mut cuts = HashMap::<u64, [f64; 2]>::default();
    let is_marker: Vec<_> =
        pruned.0.frames().map(|it| pruned.0.string(it.name) == PRUNED).collect();
    for (stack, value) in pruned.0.stacks_of(pruned.1) {
        let depth = stack.iter().position(|frame| is_marker[frame.index()]);
        if let Some(cut) = depth.and_then(|depth| callers(pruned.0, stack).nth(depth)) {
            let [own, total] = cuts.entry(cut).or_default();
            *total += value.weight as f64 * factor;
            if stack.last().is_some_and(|leaf| is_marker[leaf.index()]) {
                *own += value.weight as f64 * factor;
            }
        }
    }
    let mut hidden = HashMap::<String, [f64; 2]>::default();
    if cuts.is_empty() {
        return hidden;
    }
    let mut below = HashMap::<_, [f64; 2]>::default();
    for (stack, value) in other.0.stacks_of(other.1) {
        let on_the_way = callers(other.0, stack).enumerate();
        let deepest = on_the_way.filter(|(_, hash)| cuts.contains_key(hash)).last();
        let Some((depth, cut)) = deepest else { continue };
        for (index, frame) in stack.iter().map(|&it| other.0.frame(it)).enumerate().skip(depth) {
            let [own, total] = below.entry((cut, frame.name, frame.kind)).or_default();
            *total += value.weight as f64;
            if index + 1 == stack.len() {
                *own += value.weight as f64;
            }
        }
    }
    for ((cut, name, kind), weights) in below {
        let sums = hidden.entry(kind.label(other.0.string(name))).or_default();
        *sums = [0, 1].map(|which| sums[which] + weights[which].min(cuts[&cut][which]));
    }
    hidden
}
