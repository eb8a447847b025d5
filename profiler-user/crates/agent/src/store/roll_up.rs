//! Merges blocks into one of the next tier.

use anyhow::Result;
use model::{Filter, KeptLabels, Profile};
use rusqlite::Connection;

use super::catalogue;
use super::encoded::Part;
use super::entry::Entry;
use super::plan::BlockRow;

/// What a roll-up may hold in memory before it is pruned, and the most of the agent's that this may be.
const MAX_ROLL_UP_BYTES: u64 = 16 << 20;
const MEMORY_PART: u64 = 16;

pub fn merged(connection: &Connection, children: &[Entry], memory_bytes: u64) -> Result<Profile> {
    let (mut merged, filter) = (Profile::default(), Filter::keeping(KeptLabels::NotOfTasks));
    for row in children.iter().map(BlockRow::of) {
        let packed = catalogue::packed(connection, &row, Part::Stacks)?;
        let (packed, earlier) = (packed.ok_or_else(|| row.damage())?, merged.take_reading());
        row.merge(&packed, &filter, &mut merged)?;
        merged.keep_latest_reading(earlier);
        merged.shrink_to(MAX_ROLL_UP_BYTES.min(memory_bytes / MEMORY_PART) as usize);
    }
    Ok(merged)
}

/// The entry of their roll-up, with no ID yet.
pub fn entry(children: &[Entry]) -> Option<Entry> {
    let sum = children.iter().copied().reduce(|sum, child| Entry {
        span: sum.span.union(child.span),
        sampled_ns: sum.sampled_ns + child.sampled_ns,
        lost_ns: sum.lost_ns + child.lost_ns,
        clock_ns: sum.clock_ns.max(child.clock_ns),
        ..sum
    })?;
    Some(Entry { tier: sum.tier + 1, children: children.len() as u32, number: None, ..sum })
}
