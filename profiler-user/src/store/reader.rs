//! Reads history, also while an agent writes it. Each call is one short transaction.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension};

use super::plan::{self, BlockRow, Resolution};
use super::{block, database};
use crate::profile::{Filter, Profile, Span};

/// Which of a block's two profiles to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The totals of each label set.
    Summary,
    Stacks,
}

pub struct Reader(Connection);

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        database::open_for_reading(folder).map(Self)
    }

    /// The blocks that answer `range`, oldest first.
    pub fn blocks(&self, range: Span, resolution: Resolution) -> Result<Vec<BlockRow>> {
        let snapshot = self.0.unchecked_transaction()?;
        Ok(plan::blocks(&snapshot, range, resolution)?)
    }

    /// Returns false if the block has been evicted since it was chosen.
    pub fn merge_into(
        &self,
        row: &BlockRow,
        part: Part,
        filter: &Filter,
        into: &mut Profile,
    ) -> Result<bool> {
        merge_into(&self.0, row, part, filter, into)
    }

    /// From the oldest block's start to the newest one's end.
    pub fn extent(&self) -> Result<Option<Span>> {
        extent(&self.0)
    }
}

pub(super) fn merge_into(
    connection: &Connection,
    row: &BlockRow,
    part: Part,
    filter: &Filter,
    into: &mut Profile,
) -> Result<bool> {
    let query = match part {
        Part::Summary => "SELECT summary FROM contents WHERE block = ?1",
        Part::Stacks => "SELECT stacks FROM contents WHERE block = ?1",
    };
    let Some(packed) = connection
        .prepare_cached(query)?
        .query_row([row.id], |row| row.get::<_, Vec<u8>>(0))
        .optional()?
    else {
        return Ok(false);
    };
    block::merge_into(&packed, filter, into)
        .with_context(|| format!("the block of {} is damaged", row.span))?;
    into.cover(row.span);
    Ok(true)
}

pub(super) fn extent(connection: &Connection) -> Result<Option<Span>> {
    let query = "SELECT min(start_ns), max(end_ns) FROM blocks WHERE parent IS NULL";
    let (start, end): (Option<i64>, Option<i64>) =
        connection.query_row(query, [], |row| row.try_into())?;
    Ok(start.zip(end).map(|(start_ns, end_ns)| Span { start_ns, end_ns }))
}
