//! Makes a profile smaller by folding rare stacks into their callers. Totals stay the same: of each
//! label set, of user and kernel mode, and of truncated stacks. So does self time, while there is room.

use foldhash::HashMap;
use regex::Regex;

use super::Profile;
use super::event::Event;
use super::frame::{Frame, FrameKind, Owner, PRUNED, TRUNCATED};
use super::merge::Importer;
use super::sample::{EventId, FrameId, SampleKey};
use crate::label;

/// What becomes of the innermost functions of a stack that is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaves {
    /// They stay under [`PRUNED`], without their lines, so self time is exact whatever is hidden.
    Kept,
    Folded,
}

impl Leaves {
    /// Fewer nodes than this make too poor a graph to give up for exact self time.
    pub const LEAST_NODES: usize = 1000;
}

impl Profile {
    /// Keeps at most `max_nodes` of each event's call tree, the heaviest. [`PRUNED`] stands for the rest.
    pub fn pruned(&self, max_nodes: usize, leaves: Leaves) -> Profile {
        self.pruned_by(|_| max_nodes, leaves, &[])
    }

    /// As [`Self::pruned`], with folded leaves. A stack keeps the outermost function that each of `details` matches, so
    /// their totals stay the same. Those that match the first get as many nodes for themselves.
    pub fn pruned_around(self, details: &[Regex], max_nodes: usize) -> Profile {
        if self.stacks.frame_count() <= max_nodes {
            return self;
        }
        let Some(first) = details.first() else { return self.pruned(max_nodes, Leaves::Folded) };
        let matches = self.stacks_matching(first);
        let [mut wanted, others] = [true, false].map(|is_wanted| {
            let mut part = Profile::default();
            part.merge_where(&self, |key| matches[key.stack.index()] == is_wanted, |_| true);
            part.pruned_by(|_| max_nodes, Leaves::Folded, details)
        });
        wanted.merge(&others);
        (wanted.lost, wanted.extent) = (self.lost, self.extent);
        wanted
    }

    /// How many frames of each of the event's stacks are among its heaviest nodes.
    fn kept_depths(&self, event: EventId, max_nodes: usize) -> Vec<u32> {
        /// Idle threads outweigh all that waits. They are a class of their own, which counts for little.
        const WORTH: [f64; 2] = [1.0, 0.05];
        let classes: Vec<_> = self.label_sets().map(|it| usize::from(self.is_idle(it))).collect();
        let mut totals = [f64::MIN_POSITIVE; 2];
        for (key, value) in self.samples_of(event) {
            totals[classes[key.labels.index()]] += value.weight as f64;
        }
        let mut stack_shares = vec![None; self.stack_count()];
        for (key, value) in self.samples_of(event) {
            let class = classes[key.labels.index()];
            *stack_shares[key.stack.index()].get_or_insert(0f32) +=
                (WORTH[class] * value.weight as f64 / totals[class]) as f32;
        }

        const ROOT: u32 = u32::MAX;
        let mut nodes: HashMap<(u32, FrameId), u32> = HashMap::default();
        let (mut shares, mut parents) = (Vec::<f32>::new(), Vec::new());
        let mut leaves = vec![ROOT; self.stack_count()];
        // Stacks mostly come sorted, so the path of the last one spares most lookups.
        let (mut previous, mut path): (&[FrameId], Vec<u32>) = Default::default();
        for ((stack, share), leaf) in self.stacks.iter().zip(&stack_shares).zip(&mut leaves) {
            let Some(share) = share else { continue };
            path.truncate(std::iter::zip(previous, stack).take_while(|(a, b)| a == b).count());
            for &frame in &stack[path.len()..] {
                let parent = path.last().copied().unwrap_or(ROOT);
                path.push(*nodes.entry((parent, frame)).or_insert_with(|| {
                    shares.push(0.0);
                    parents.push(parent);
                    shares.len() as u32 - 1
                }));
            }
            path.iter().for_each(|&node| shares[node as usize] += share);
            (previous, *leaf) = (stack, path.last().copied().unwrap_or(ROOT));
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
        let mut depths: Vec<u32> = Vec::with_capacity(parents.len());
        let depth_of = |depths: &[u32], node: u32| depths.get(node as usize).copied().unwrap_or(0);
        for (parent, is_kept) in std::iter::zip(parents, is_kept) {
            depths.push(depth_of(&depths, parent) + u32::from(is_kept));
        }
        leaves.into_iter().map(|leaf| depth_of(&depths, leaf)).collect()
    }

    /// The depths of the frames that one view or another gives a stack's self time to.
    fn charged_depths(&self, stack: &[FrameId], event: EventId) -> Vec<usize> {
        let (own, wakers) = self.split_at_waker(stack);
        let innermost =
            |is_it: &dyn Fn(&Frame) -> bool| own.iter().rposition(|&it| is_it(self.frame(it)));
        let has_waits = Event::has_waits(&self.event(event).name);
        let of_wait = has_waits.then(|| self.charged_wait(own).first()?.len().checked_sub(1));
        let depths = [
            own.len().checked_sub(1),
            self.user_part(own).len().checked_sub(1),
            innermost(&|frame| frame.owner() == Owner::Program),
            innermost(&|frame| frame.owner() != Owner::Runtime),
            // Only a stack that has a script's function gives it the time of its runtime.
            innermost(&|frame| self.is_of_script(frame)),
            of_wait.flatten(),
            (!wakers.is_empty()).then_some(own.len()),
        ];
        depths.into_iter().flatten().collect()
    }

    fn pruned_by(
        &self,
        max_nodes: impl Fn(&Event) -> usize,
        leaves: Leaves,
        details: &[Regex],
    ) -> Profile {
        let details = Vec::from_iter(details.iter().map(|detail| self.frames_matching(detail)));
        let depths: Vec<_> =
            self.events().map(|(id, event)| self.kept_depths(id, max_nodes(event))).collect();
        let mut pruned = self.emptied();
        let mut importer = Importer::new(self);
        let mut stacks = vec![vec![None; self.stack_count()]; depths.len()];
        for (key, value) in self.samples() {
            let stack = *stacks[key.event.index()][key.stack.index()].get_or_insert_with(|| {
                let (whole, kept) =
                    (self.stack(key.stack), depths[key.event.index()][key.stack.index()] as usize);
                let outermost =
                    |matches: &Vec<bool>| whole.iter().position(|it| matches[it.index()]);
                let spared = Vec::from_iter(details.iter().filter_map(outermost));
                let is_charged = leaves == Leaves::Kept && kept < whole.len();
                let charged =
                    if is_charged { self.charged_depths(whole, key.event) } else { Vec::new() };
                let user_frames = self.user_part(whole).len();
                let of_program =
                    whole.iter().rposition(|&it| self.frame(it).owner() == Owner::Program);
                let (mut frames, mut is_in_gap) = (Vec::new(), false);
                for (depth, &frame) in whole.iter().enumerate() {
                    let name = self.string(self.frame(frame).name);
                    let was_in_gap = std::mem::take(&mut is_in_gap);
                    if depth < kept || (depth == 0 && name == TRUNCATED) || spared.contains(&depth)
                    {
                        frames.push(importer.frame(&mut pruned, frame));
                    } else if charged.contains(&depth) && name != PRUNED {
                        frames.push(importer.function(&mut pruned, frame));
                    } else {
                        is_in_gap = true;
                        if !was_in_gap || depth == user_frames {
                            // It is hidden with what it stands for.
                            let kind = if depth < user_frames {
                                FrameKind::Marker
                            } else {
                                FrameKind::Kernel
                            };
                            let is_of_runtime =
                                is_charged && depth < user_frames && Some(depth) > of_program;
                            let name = pruned.intern(PRUNED);
                            let cut = pruned.intern_frame(Frame {
                                name,
                                kind,
                                is_of_runtime,
                                ..Frame::default()
                            });
                            frames.extend((frames.last() != Some(&cut)).then_some(cut));
                        }
                    }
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
        let mut nodes = self.stack_count();
        while self.heap_bytes() > max_bytes / 2 {
            *self = match self.with_fewer_requests() {
                Some(fewer) => fewer,
                None if nodes == 0 => break,
                None => {
                    nodes /= 2;
                    let leaves =
                        if nodes < Leaves::LEAST_NODES { Leaves::Folded } else { Leaves::Kept };
                    self.reduced(|_| nodes, leaves)
                }
            };
        }
        true
    }

    /// As [`Self::pruned`]. Labels that name short-lived tasks can outweigh the stacks, so only as
    /// many label sets keep them, the heaviest.
    pub fn reduced(&self, max_nodes: impl Fn(&Event) -> usize, leaves: Leaves) -> Profile {
        const LEAST_TASKS: usize = 64;
        let mut pruned = self.pruned_by(&max_nodes, leaves, &[]);
        let max_nodes = self.events().map(|(_, event)| max_nodes(event)).min().unwrap_or(0);
        let mut samples = vec![0u64; pruned.label_sets.len()];
        pruned.samples().for_each(|(key, value)| samples[key.labels.index()] += value.samples);
        let mut ranking: Vec<_> = pruned.label_sets().collect();
        // A sleeper is looked at all the time, and that does not make it busy.
        let waits = |labels| pruned.label(labels, label::REASON).is_some();
        ranking.sort_by_cached_key(|&labels| {
            (waits(labels), std::cmp::Reverse(samples[labels.index()]))
        });
        let mut is_light = vec![false; samples.len()];
        for labels in ranking.iter().skip(max_nodes.max(LEAST_TASKS)) {
            is_light[labels.index()] = true;
        }
        if is_light.contains(&true) {
            let all = std::mem::take(&mut pruned);
            pruned.merge_where(&all, |key| !is_light[key.labels.index()], |_| true);
            pruned.merge_where(&all, |key| is_light[key.labels.index()], label::survives_roll_ups);
            (pruned.lost, pruned.extent) = (all.lost, all.extent);
        }
        pruned
    }

    /// Whether some of these frames stand for others.
    pub fn is_pruned(&self, frames: &[FrameId]) -> bool {
        let marker = self.strings.get_index_of(PRUNED);
        marker.is_some_and(|marker| frames.iter().any(|&it| self.frame(it).name.index() == marker))
    }

    /// The share of an event's weight whose stacks have been cut.
    pub fn pruned_share(&self, event: EventId) -> f64 {
        let is_marker = Vec::from_iter(self.frames().map(|it| self.string(it.name) == PRUNED));
        let cut =
            self.stacks_of(event).filter(|(stack, _)| stack.iter().any(|it| is_marker[it.index()]));
        cut.map(|(_, value)| value.weight as f64).sum::<f64>()
            / self.total(event).weight.max(1) as f64
    }
}
