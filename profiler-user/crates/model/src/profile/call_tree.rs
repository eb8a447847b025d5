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

struct Builder<'a> {
    keys: &'a [u32],
    pruned_key: u32,
    end: End,
    tree: CallTree,
}

impl Builder<'_> {
    /// Counted from the end that is kept.
    fn key(&self, path: &Path, depth: usize) -> Option<u32> {
        let Some(index) = depth.checked_sub(path.roots.len()) else {
            return Some(path.roots[depth]);
        };
        let index = match self.end {
            End::Leaf => index,
            End::Root => path.frames.len().checked_sub(index + 1)?,
        };
        Some(self.keys[path.frames.get(index)?.index()])
    }

    /// The node for the first `depth` keys of `path`.
    fn leaf(&mut self, path: &Path, depth: usize) -> Option<u32> {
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
        keys.fold(None, |parent, key| Some(self.tree.nodes.insert_full((parent, key)).0 as u32))
    }

    fn add(&mut self, leaf: Option<u32>, paths: &[(Option<u32>, Path)]) {
        let Some(leaf) = leaf else { return };
        for (_, Path { group, weights, .. }) in paths {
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
        let mut builder = Builder { keys, pruned_key, end, tree: Self::default() };
        let mut paths: Vec<(Option<u32>, Path)> = paths.map(|path| (None, path)).collect();
        // Each with the start of its parent's paths, which names the parent among those of its depth.
        let whole = Branch { weight: 0, depth: 0, start: 0, end: paths.len() };
        let mut closed = BinaryHeap::from([(whole, 0)]);
        for _ in 0..=max_branches {
            let Some((Branch { depth, start, end, .. }, _)) = closed.pop() else { break };
            let branch = &mut paths[start..end];
            branch.iter_mut().for_each(|(key, path)| *key = builder.key(path, depth));
            branch.sort_unstable_by_key(|(key, _)| *key);
            let mut next = start;
            for child in branch.chunk_by(|a, b| a.0 == b.0) {
                if let (None, path) = &child[0] {
                    let leaf = builder.leaf(path, depth);
                    builder.add(leaf, child);
                } else {
                    let weights = child.iter().flat_map(|(_, path)| path.weights);
                    let (weight, end) = (weights.sum::<f64>() as u64, next + child.len());
                    closed.push((Branch { weight, depth: depth + 1, start: next, end }, start));
                }
                next += child.len();
            }
        }
        let mut cuts = HashMap::default();
        for (Branch { depth, start, end, .. }, parent) in closed {
            let cut = || builder.leaf(&paths[start].1, depth - 1);
            let leaf = *cuts.entry((depth, parent)).or_insert_with(cut);
            builder.add(leaf, &paths[start..end]);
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
