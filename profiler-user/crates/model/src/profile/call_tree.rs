//! The heaviest part of a call tree, at a cost that follows the part and not the whole.

use std::collections::BinaryHeap;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::sample::FrameId;

/// Where stacks are cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    #[default]
    Leaf,
    Root,
}

/// One stack, in a group whose weights are kept apart from other groups'.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    /// Keys that come before the frames, whichever end is cut.
    pub roots: &'a [u32],
    pub frames: &'a [FrameId],
    pub group: u32,
    /// One for each side of a comparison.
    pub weights: [f64; 2],
}

#[derive(Debug, Default)]
pub struct CallTree {
    /// Each node's parent, which comes before it, and its key.
    pub nodes: IndexSet<(Option<u32>, u32), RandomState>,
    /// By leaf node and group.
    pub weights: IndexMap<(u32, u32), [f64; 2], RandomState>,
    pub is_pruned: bool,
}

/// Paths that share their first `depth` keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Branch {
    weight: u64,
    depth: usize,
    start: usize,
    end: usize,
}

/// A path as it is sorted into branches.
#[derive(Clone, Copy)]
struct Member {
    /// At the depth of its branch.
    key: u32,
    path: u32,
    weight: f64,
}

/// The key of a path that has no more.
const ENDED: u32 = u32::MAX;

struct Builder<'a> {
    paths: Vec<Path<'a>>,
    keys: &'a [u32],
    pruned_key: u32,
    end: End,
    tree: CallTree,
    /// The keys and nodes that led to the last leaf, most of which lead to the next too.
    trail: Vec<(u32, u32)>,
}

impl Builder<'_> {
    /// Counted from the end that is kept.
    fn key(&self, member: &Member, depth: usize) -> Option<u32> {
        let path = &self.paths[member.path as usize];
        let Some(index) = depth.checked_sub(path.roots.len()) else {
            return Some(path.roots[depth]);
        };
        let index = match self.end {
            End::Leaf => index,
            End::Root => path.frames.len().checked_sub(index + 1)?,
        };
        Some(self.keys[path.frames.get(index)?.index()])
    }

    /// For how many keys from `depth` on all of a branch stays together, up to `most`.
    fn shared(&self, branch: &[Member], depth: usize, most: usize) -> usize {
        let Some(first) = branch.first() else { return 0 };
        let common = |most: usize, other: &Member| {
            let is_shared = |&at: &usize| {
                self.key(first, at).is_some_and(|key| self.key(other, at) == Some(key))
            };
            Some((depth..depth + most).take_while(is_shared).count()).filter(|&count| count > 0)
        };
        branch.iter().rev().try_fold(most, common).unwrap_or(0)
    }

    /// The node for the first `depth` keys of a path.
    fn leaf(&mut self, member: &Member, depth: usize) -> Option<u32> {
        let path = self.paths[member.path as usize];
        let roots = &path.roots[..depth.min(path.roots.len())];
        let is_cut = depth < path.roots.len() + path.frames.len();
        self.tree.is_pruned |= is_cut;
        let (kept, marker) = (depth - roots.len(), is_cut.then_some(self.pruned_key));
        let (before, frames, after) = match self.end {
            End::Leaf => (None, &path.frames[..kept], marker),
            End::Root => (marker, &path.frames[path.frames.len() - kept..], None),
        };
        let frames = frames.iter().map(|frame| self.keys[frame.index()]);
        let keys = roots.iter().copied().chain(before).chain(frames).chain(after);
        let mut parent = None;
        for (index, key) in keys.enumerate() {
            if self.trail.get(index).is_none_or(|(known, _)| *known != key) {
                self.trail.truncate(index);
                self.trail.push((key, self.tree.nodes.insert_full((parent, key)).0 as u32));
            }
            parent = Some(self.trail[index].1);
        }
        parent
    }

    fn add(&mut self, leaf: Option<u32>, members: &[Member]) {
        let Some(leaf) = leaf else { return };
        for Path { group, weights, .. } in members.iter().map(|it| &self.paths[it.path as usize]) {
            let sums = self.tree.weights.entry((leaf, *group)).or_default();
            *sums = [sums[0] + weights[0], sums[1] + weights[1]];
        }
    }
}

impl CallTree {
    /// Opens the `max_branches` heaviest branches. What lies past the others is counted under
    /// `pruned_key`. `keys` holds each frame's key; a path with no keys is left out.
    pub fn of<'a>(
        paths: impl Iterator<Item = Path<'a>>,
        keys: &[u32],
        pruned_key: u32,
        end: End,
        max_branches: usize,
    ) -> Self {
        let paths = Vec::from_iter(paths);
        let member = |(path, Path { weights, .. }): (u32, &Path)| Member {
            key: 0,
            path,
            weight: weights.iter().sum(),
        };
        let mut members = Vec::from_iter(std::iter::zip(0.., &paths).map(member));
        let (tree, trail) = Default::default();
        let mut builder = Builder { paths, keys, pruned_key, end, tree, trail };
        let whole = Branch { weight: 0, depth: 0, start: 0, end: members.len() };
        // Each with the start of its parent's paths, which names the parent among those of its depth.
        let (mut closed, mut leaves) = (BinaryHeap::from([(whole, 0)]), Vec::new());
        let mut openings = max_branches.saturating_add(1);
        while openings > 0
            && let Some((Branch { depth, start, end, .. }, _)) = closed.pop()
        {
            let branch = &mut members[start..end];
            // An only child would be opened next in any case.
            let skipped = builder.shared(branch, depth, (openings - 1).min(u32::MAX as usize));
            let depth = depth + skipped;
            openings -= skipped + 1;
            branch.iter_mut().for_each(|it| it.key = builder.key(it, depth).unwrap_or(ENDED));
            branch.sort_by_key(|member| member.key);
            let mut next = start;
            for child in branch.chunk_by(|a, b| a.key == b.key) {
                let end = next + child.len();
                if child[0].key == ENDED {
                    leaves.push((next, end, depth, None));
                } else {
                    let weight = child.iter().map(|member| member.weight).sum::<f64>() as u64;
                    closed.push((Branch { weight, depth: depth + 1, start: next, end }, start));
                }
                next = end;
            }
        }
        leaves.extend(
            closed.into_iter().map(|(it, parent)| (it.start, it.end, it.depth - 1, Some(parent))),
        );
        leaves.sort_unstable_by_key(|(start, ..)| *start);
        let mut cuts = HashMap::default();
        for (start, end, depth, parent) in leaves {
            let mut find = || builder.leaf(&members[start], depth);
            let leaf = match parent {
                Some(parent) => *cuts.entry((depth, parent)).or_insert_with(find),
                None => find(),
            };
            builder.add(leaf, &members[start..end]);
        }
        builder.tree
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    const PRUNED: u32 = 9;

    fn stacks_of(tree: &CallTree) -> BTreeMap<Vec<u32>, f64> {
        let mut stacks = BTreeMap::new();
        for (&(leaf, _), weights) in &tree.weights {
            let nodes = std::iter::successors(Some(leaf), |&node| tree.nodes[node as usize].0);
            let mut stack: Vec<_> = nodes.map(|node| tree.nodes[node as usize].1).collect();
            stack.reverse();
            *stacks.entry(stack).or_default() += weights[0];
        }
        stacks
    }

    proptest! {
        #[test]
        fn each_stack_is_whole_or_a_marked_end_and_no_weight_is_lost(
            stacks in prop::collection::vec((prop::collection::vec((0..3u32).prop_map(FrameId), 1..6), 1..50u32), 0..30),
            is_inverted: bool,
            max_branches in 0..60usize,
        ) {
            let paths = stacks.iter().map(|(frames, weight)| Path { roots: &[], frames, group: 0, weights: [(*weight).into(), 0.0] });
            let end = if is_inverted { End::Root } else { End::Leaf };
            let tree = CallTree::of(paths, &[0, 1, 2], PRUNED, end, max_branches);
            let found = stacks_of(&tree);

            let mut expected = BTreeMap::new();
            for (frames, weight) in &stacks {
                let whole: Vec<u32> = frames.iter().map(|frame| frame.0).collect();
                let cut = |kept: usize| match end {
                    End::Leaf => [&whole[..kept], &[PRUNED]].concat(),
                    End::Root => [&[PRUNED], &whole[whole.len() - kept..]].concat(),
                };
                let mut longest_first = [whole.clone()].into_iter().chain((0..whole.len()).rev().map(cut));
                let shown = longest_first.find(|stack| found.contains_key(stack));
                *expected.entry(shown.unwrap_or_default()).or_default() += f64::from(*weight);
            }
            prop_assert_eq!(tree.is_pruned, found.keys().any(|stack| stack.contains(&PRUNED)));
            prop_assert!(!tree.is_pruned || stacks.iter().map(|(frames, _)| frames.len()).sum::<usize>() > max_branches);
            prop_assert_eq!(found, expected);
        }
    }
}
