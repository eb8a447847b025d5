//! Tells which windows may hold a trace, so that no other is unpacked. A window has a mark for
//! each of its traces: the ID's checksum.

use anyhow::Result;
use foldhash::HashSet;
use model::{Profile, label};
use rusqlite::{Connection, params};

use super::damage::{crc32, damage};

type Mark = [u8; 4];

fn mark_of(trace: &str) -> Mark {
    crc32(trace.as_bytes())
}

/// Sorted.
pub fn marks(profile: &Profile) -> Vec<u8> {
    let traces = profile.label_sets().filter_map(|labels| profile.label(labels, label::TRACE_ID));
    let mut marks = Vec::from_iter(traces.map(mark_of));
    marks.sort_unstable();
    marks.dedup();
    marks.into_flattened()
}

fn checksum(block: i64, marks: &[u8]) -> i64 {
    block ^ i64::from(u32::from_le_bytes(crc32(marks)))
}

pub fn insert(transaction: &Connection, block: i64, marks: &[u8]) -> Result<()> {
    if !marks.is_empty() {
        let mut statement = transaction.prepare_cached("INSERT INTO traces VALUES (?, ?, ?)")?;
        statement.execute(params![block, checksum(block, marks), marks])?;
    }
    Ok(())
}

/// With no `trace`, those that have any.
pub fn blocks_with(snapshot: &Connection, trace: Option<&str>) -> Result<HashSet<i64>> {
    let mut statement = snapshot.prepare("SELECT block, checksum, marks FROM traces")?;
    let (mut rows, mut found, mark) =
        (statement.query([])?, HashSet::default(), trace.map(mark_of));
    while let Some(row) = rows.next()? {
        let (block, marks) = (row.get(0)?, row.get_ref(2)?.as_blob().unwrap_or_default());
        if row.get::<_, i64>(1)? != checksum(block, marks) {
            return Err(damage("its index of traces is broken"));
        }
        found.extend(
            mark.is_none_or(|mark| marks.as_chunks().0.binary_search(&mark).is_ok())
                .then_some(block),
        );
    }
    Ok(found)
}
