//! Chooses the blocks that answer a range of time: the coarsest that fit, and none twice.
//!
//! Each block points to the roll-up that includes it, so the choice follows those links and never
//! compares times between tiers. A clock that jumped back only makes two blocks share a time.

use anyhow::Result;
use foldhash::HashMap;
use model::{Filter, Profile, Span};

use super::block;
use super::damage::damage;
use super::encoded::Checksums;
use super::entry::Entry;
use super::tier::{TIERS, WINDOWS};

#[derive(Clone, Copy, Debug)]
pub struct BlockRow {
    pub id: i64,
    pub tier: usize,
    pub span: Span,
    /// For how much of the span it has the samples.
    pub sampled_ns: i64,
    /// For how much more it had them, before they were lost to damage.
    pub(super) lost_ns: i64,
    pub(super) checksums: Option<Checksums>,
    /// How many blocks were rolled up into it.
    children: u32,
}

impl BlockRow {
    pub(super) fn of(entry: &Entry) -> Self {
        let Entry { id, tier, span, lost_ns, checksums, children, .. } = *entry;
        Self { id, tier, span, sampled_ns: entry.kept_ns(), lost_ns, checksums, children }
    }

    pub(super) fn damage(&self) -> anyhow::Error {
        damage(format!("the block of {} is damaged", self.span))
    }

    /// Adds one of this block's parts to `into`.
    pub(super) fn merge(&self, packed: &[u8], filter: &Filter, into: &mut Profile) -> Result<()> {
        block::merge_into(packed, filter, into).map_err(|_| self.damage())?;
        into.cover(self.span);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resolution {
    Coarsest,
    /// Blocks no longer than this many nanoseconds, where those are still kept.
    Within(i64),
    /// Only windows, which alone have the labels of processes and threads, and the IDs of requests.
    Windows,
}

/// Sees every block, newest first, and keeps only those that may matter.
pub struct Plan {
    range: Span,
    resolution: Resolution,
    roots: Vec<BlockRow>,
    /// Of each roll-up that overhangs the range or is too coarse.
    children: HashMap<i64, Vec<BlockRow>>,
}

impl Plan {
    pub fn new(range: Span, resolution: Resolution) -> Self {
        Self { range, resolution, roots: Vec::new(), children: HashMap::default() }
    }

    pub fn consider(&mut self, entry: &Entry) {
        let overlaps = entry.span.overlaps(self.range);
        let siblings = match entry.parent {
            Some(parent) => self.children.get_mut(&parent),
            None => overlaps.then_some(&mut self.roots),
        };
        let Some(siblings) = siblings else { return };
        siblings.push(BlockRow::of(entry));
        if overlaps && !self.suits(entry) {
            self.children.insert(entry.id, Vec::new());
        }
    }

    fn suits(&self, entry: &Entry) -> bool {
        let is_inside = self.range.union(entry.span) == self.range;
        let is_fine_enough = match self.resolution {
            Resolution::Coarsest => true,
            // By its period too, or the part of one that follows a start would stay unopened.
            Resolution::Within(length_ns) => {
                entry.span.length_ns().max(TIERS[entry.tier].period_ns) <= length_ns
            }
            Resolution::Windows => false,
        };
        entry.tier == WINDOWS || (is_inside && is_fine_enough)
    }

    /// Oldest first.
    pub fn chosen(mut self) -> Vec<BlockRow> {
        let (mut open, mut chosen, range) = (self.roots, Vec::new(), self.range);
        while let Some(block) = open.pop() {
            let Some(children) = self.children.remove(&block.id) else {
                chosen.push(block);
                continue;
            };
            // The oldest are evicted first, so what is missing lies before those that are left.
            let covers_range = children.len() == block.children as usize
                || children.iter().any(|child| child.span.start_ns <= range.start_ns);
            if covers_range || matches!(self.resolution, Resolution::Windows) {
                open.extend(children.into_iter().filter(|child| child.span.overlaps(range)));
            } else {
                chosen.push(block);
            }
        }
        chosen.sort_by_key(|block| (block.span.start_ns, block.id));
        chosen
    }
}
