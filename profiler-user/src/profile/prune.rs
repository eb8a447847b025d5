//! Makes a profile smaller by folding rare stacks into their callers. Totals stay the same.

use foldhash::HashMap;

use super::{FrameId, FrameKind, Importer, PRUNED, Profile, SampleKey};

impl Profile {
    /// Keeps at most `max_nodes` of the call tree, the heaviest for their event.
    /// What was below a cut is counted in a [`PRUNED`] leaf.
    pub fn pruned(&self, max_nodes: usize) -> Profile {
        let totals: Vec<f64> =
            self.events().map(|(id, _)| self.total(id).weight.max(1) as f64).collect();
        let mut stack_shares = vec![0f32; self.stack_count()];
        for (key, value) in self.samples() {
            stack_shares[key.stack.index()] +=
                (value.weight as f64 / totals[key.event.index()]) as f32;
        }

        const ROOT: u32 = u32::MAX;
        let mut nodes: HashMap<(u32, FrameId), u32> = HashMap::default();
        let mut shares: Vec<f32> = Vec::new();
        for (stack, share) in self.stacks.iter().zip(stack_shares) {
            stack.iter().fold(ROOT, |parent, &frame| {
                let node = *nodes.entry((parent, frame)).or_insert_with(|| {
                    shares.push(0.0);
                    shares.len() as u32 - 1
                });
                shares[node as usize] += share;
                node
            });
        }
        // A caller is at least as heavy as its callees and has a lower number, so it ranks first.
        let mut ranking: Vec<u32> = (0..shares.len() as u32).collect();
        let mut is_kept = vec![true; shares.len()];
        if ranking.len() > max_nodes {
            ranking.select_nth_unstable_by(max_nodes, |&a, &b| {
                shares[b as usize].total_cmp(&shares[a as usize]).then(a.cmp(&b))
            });
            ranking[max_nodes..].iter().for_each(|&node| is_kept[node as usize] = false);
        }

        let mut pruned = self.emptied();
        let mut importer = Importer::new(self);
        let mut stacks = vec![None; self.stack_count()];
        for (key, value) in self.samples() {
            let stack = *stacks[key.stack.index()].get_or_insert_with(|| {
                let (mut frames, mut node) = (Vec::new(), ROOT);
                for &frame in self.stack(key.stack) {
                    node = nodes[&(node, frame)];
                    if !is_kept[node as usize] {
                        frames.push(pruned.named_frame(PRUNED, FrameKind::Marker));
                        break;
                    }
                    frames.push(importer.frame(&mut pruned, frame));
                }
                pruned.intern_stack(&frames)
            });
            let labels = importer.labels(&mut pruned, key.labels);
            pruned.add(SampleKey { labels, stack, ..key }, value);
        }
        pruned
    }

    /// Prunes until the profile takes about half of `max_bytes`, if it takes more than all of it.
    /// Returns whether it did.
    pub fn shrink_to(&mut self, max_bytes: usize) -> bool {
        if self.heap_bytes() <= max_bytes {
            return false;
        }
        let mut nodes = self.stack_count() / 2;
        loop {
            *self = self.pruned(nodes);
            if self.heap_bytes() <= max_bytes / 2 {
                return true;
            }
            // Labels that name short-lived tasks can outweigh the stacks.
            *self = self.filtered(&super::Filter::keeping(super::KeptLabels::NotOfTasks));
            if nodes == 0 || self.heap_bytes() <= max_bytes / 2 {
                return true;
            }
            nodes /= 2;
        }
    }
}
