//! Chooses the blocks that answer a range of time: the coarsest that fit, and none twice.
//!
//! Each block points to the roll-up that includes it, so the choice follows those links and never
//! compares times between tiers. A clock that jumped back only makes two blocks share a time.

use rusqlite::{Connection, Result, Row};

use super::tier::WINDOWS;
use crate::profile::Span;

pub const COLUMNS: &str = "id, tier, start_ns, end_ns, sampled_ns, children";

#[derive(Clone, Copy, Debug)]
pub struct BlockRow {
    pub id: i64,
    pub tier: usize,
    pub span: Span,
    /// For how much of the span the agent was running.
    pub sampled_ns: i64,
    /// How many blocks were rolled up into it.
    children: u32,
}

impl BlockRow {
    pub fn of(row: &Row) -> Result<Self> {
        let span = Span { start_ns: row.get(2)?, end_ns: row.get(3)? };
        Ok(Self {
            id: row.get(0)?,
            tier: row.get::<_, u8>(1)?.into(),
            span,
            sampled_ns: row.get(4)?,
            children: row.get(5)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resolution {
    Coarsest,
    /// Blocks no longer than this many nanoseconds, where those are still kept.
    Within(i64),
    /// Only windows, which alone have the labels of processes and threads.
    Windows,
}

pub fn blocks(
    connection: &Connection,
    range: Span,
    resolution: Resolution,
) -> Result<Vec<BlockRow>> {
    // No block is longer than an hour and a window, so the index bounds the search on both sides.
    const LONGEST_NS: i64 = 2 * 3_600_000_000_000;
    let roots = format!(
        "SELECT {COLUMNS} FROM blocks WHERE parent IS NULL AND end_ns > ?1 AND end_ns <= ?3 AND start_ns < ?2"
    );
    let bounds = [range.start_ns, range.end_ns, range.end_ns.saturating_add(LONGEST_NS)];
    let mut open: Vec<_> = connection
        .prepare_cached(&roots)?
        .query_map(bounds, BlockRow::of)?
        .collect::<Result<_>>()?;
    let mut children_of =
        connection.prepare_cached(&format!("SELECT {COLUMNS} FROM blocks WHERE parent = ?1"))?;
    let mut chosen = Vec::new();
    while let Some(block) = open.pop() {
        let is_inside = range.start_ns <= block.span.start_ns && block.span.end_ns <= range.end_ns;
        let is_fine_enough = match resolution {
            Resolution::Coarsest => true,
            Resolution::Within(length_ns) => block.span.length_ns() <= length_ns,
            Resolution::Windows => false,
        };
        if block.tier == WINDOWS || (is_inside && is_fine_enough) {
            chosen.push(block);
            continue;
        }
        let children: Vec<_> =
            children_of.query_map([block.id], BlockRow::of)?.collect::<Result<_>>()?;
        // The oldest are evicted first, so what is missing lies before those that are left.
        let covers_range = children.len() == block.children as usize
            || children.iter().any(|child| child.span.start_ns <= range.start_ns);
        if covers_range || matches!(resolution, Resolution::Windows) {
            open.extend(children.into_iter().filter(|child| child.span.overlaps(range)));
        } else {
            chosen.push(block);
        }
    }
    chosen.sort_by_key(|block| (block.span.start_ns, block.id));
    Ok(chosen)
}
