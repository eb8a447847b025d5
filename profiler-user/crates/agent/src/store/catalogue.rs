//! Reads and writes blocks in a database. What it gives back has been checked against its seal.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::damage::damage;
use super::encoded::{Encoded, Part, checksum_of, is_expected};
use super::entry::{Columns, Entry, Gap};
use super::plan::BlockRow;
use super::schema::{FIRST_WITH_QUEUE, FIRST_WITH_SEALS};
use super::trace_index;

/// A query for [`Columns`] and `more`, in a store of that version.
fn select(version: usize, more: &str) -> String {
    let lost = if version >= FIRST_WITH_SEALS { "lost_ns" } else { "0" };
    let queue = if version >= FIRST_WITH_QUEUE {
        "coalesce((SELECT number FROM windows WHERE block = blocks.id), 0), (SELECT id FROM identity)"
    } else {
        "0, 0"
    };
    format!(
        "SELECT id, tier, start_ns, end_ns, sampled_ns, clock_ns, coalesce(parent, 0), children, bytes, {lost}, {queue}{more} FROM blocks"
    )
}

fn unsealed(row: &Row) -> Result<Entry> {
    let mut columns = Columns::default();
    for (index, column) in columns.iter_mut().enumerate() {
        *column = row.get(index)?;
    }
    Entry::from_columns(columns).ok_or_else(|| damage("a block's row is impossible"))
}

fn sealed(row: &Row, column: usize) -> Result<Entry> {
    let entry = row.get_ref(column)?.as_blob().ok().and_then(Entry::from_seal);
    entry.ok_or_else(|| damage("a block's seal is broken"))
}

/// Visits the blocks that `clause` selects from the table `blocks`.
fn each_where(
    connection: &Connection,
    clause: &str,
    values: impl Params,
    mut visit: impl FnMut(Entry),
) -> Result<()> {
    let query = select(FIRST_WITH_SEALS, ", (SELECT seal FROM seals WHERE block = blocks.id)");
    let mut statement = connection.prepare_cached(&format!("{query} {clause}"))?;
    let mut rows = statement.query(values)?;
    while let Some(row) = rows.next()? {
        let entry = sealed(row, Columns::default().len())?;
        if entry.columns() != unsealed(row)?.columns() {
            return Err(damage("a block's row differs from its seal"));
        }
        visit(entry);
    }
    Ok(())
}

pub fn all_where(connection: &Connection, clause: &str, values: impl Params) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    each_where(connection, clause, values, |entry| entries.push(entry))?;
    Ok(entries)
}

pub fn first_where(
    connection: &Connection,
    clause: &str,
    values: impl Params,
) -> Result<Option<Entry>> {
    Ok(all_where(connection, &format!("{clause} LIMIT 1"), values)?.pop())
}

/// Visits every block, newest first. It uses no index, as nothing shows what one leaves out.
pub fn scan(snapshot: &Connection, version: usize, mut visit: impl FnMut(&Entry)) -> Result<()> {
    if version < FIRST_WITH_SEALS {
        let mut statement =
            snapshot.prepare(&format!("{} ORDER BY id DESC", select(version, "")))?;
        let mut entries = statement.query_and_then([], unsealed)?;
        return entries.try_for_each(|entry| entry.map(|entry| visit(&entry)));
    }
    let mut statement = snapshot.prepare_cached("SELECT seal FROM seals ORDER BY block DESC")?;
    let (mut count, mut previous) = (0, i64::MAX);
    for entry in statement.query_and_then([], |row| sealed(row, 0))? {
        let entry = entry?;
        if entry.id >= previous {
            return Err(damage("its seals are out of order"));
        }
        (count, previous) = (count + 1, entry.id);
        visit(&entry);
    }
    check_count(snapshot, count)
}

fn check_count(snapshot: &Connection, count: i64) -> Result<()> {
    let tally: (i64, i64) =
        snapshot.query_row("SELECT seals, negated FROM tally", [], |row| row.try_into())?;
    if tally == (count, -count) { Ok(()) } else { Err(damage("its blocks do not add up")) }
}

/// Checks that both copies of every entry are there and agree.
pub fn audit(connection: &Connection) -> Result<()> {
    let snapshot = connection.unchecked_transaction()?;
    scan(&snapshot, FIRST_WITH_SEALS, |_| {})?;
    let (mut count, mut newest) = (0, None);
    each_where(&snapshot, "", [], |entry| (count, newest) = (count + 1, newest.max(entry.number)))?;
    let (_, last_given) = queue_head(&snapshot)?;
    if newest.is_some_and(|newest| newest > last_given) {
        return Err(damage("its windows are misnumbered"));
    }
    gaps(&snapshot, FIRST_WITH_SEALS)?;
    check_count(&snapshot, count)
}

/// The store's identity, and the number of the last window that was ever written.
pub fn queue_head(connection: &Connection) -> Result<(i64, i64)> {
    let query = "SELECT id, coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'windows'), 0)
        FROM identity";
    Ok(connection.prepare_cached(query)?.query_row([], |row| row.try_into())?)
}

pub fn gaps(connection: &Connection, version: usize) -> Result<Vec<Gap>> {
    if version < FIRST_WITH_SEALS {
        return Ok(Vec::new());
    }
    let mut statement =
        connection.prepare_cached("SELECT before_ns, clock_ns, blocks FROM gaps")?;
    let gaps = statement.query_map([], |row| {
        Ok(Gap { before_ns: row.get(0)?, clock_ns: row.get(1)?, blocks: row.get(2)? })
    })?;
    Ok(gaps.collect::<Result<_, _>>()?)
}

/// Nothing if the block has been evicted.
pub fn packed(snapshot: &Connection, row: &BlockRow, part: Part) -> Result<Option<Vec<u8>>> {
    let query = match part {
        Part::Summary => "SELECT summary FROM contents WHERE block = ?1",
        Part::Stacks => "SELECT stacks FROM contents WHERE block = ?1",
    };
    let packed: Option<Vec<u8>> =
        snapshot.prepare_cached(query)?.query_row([row.id], |row| row.get(0)).optional()?;
    match packed {
        Some(packed) if is_expected(&packed, part, row.checksums) => Ok(Some(packed)),
        None if !snapshot.prepare("SELECT 1 FROM blocks WHERE id = ?1")?.exists([row.id])? => {
            Ok(None)
        }
        _ => Err(row.damage()),
    }
}

/// The ID that the next block gets. None is given twice.
pub fn next_id(connection: &Connection) -> Result<i64> {
    let query = "SELECT 1 + max(coalesce((SELECT max(id) FROM blocks), 0),
        coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'blocks'), 0))";
    Ok(connection.prepare_cached(query)?.query_row([], |row| row.get(0))?)
}

fn execute(connection: &Connection, query: &str, values: impl Params) -> Result<()> {
    Ok(connection.prepare_cached(query)?.execute(values).map(drop)?)
}

/// `entry` gets its size and checksums from `encoded`.
pub fn insert(transaction: &Connection, entry: &Entry, encoded: &Encoded) -> Result<()> {
    let entry =
        Entry { bytes: encoded.bytes_on_disk(), checksums: Some(encoded.checksums()), ..*entry };
    let [columns @ .., _number, _store] = entry.columns();
    let query = "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, nullif(?, 0), ?, ?, ?)";
    execute(transaction, query, columns)?;
    let contents = params![entry.id, encoded.summary, encoded.stacks];
    execute(transaction, "INSERT INTO contents VALUES (?, ?, ?)", contents)?;
    if let Some(number) = entry.number {
        execute(transaction, "INSERT INTO windows VALUES (?, ?)", [number, entry.id])?;
    }
    trace_index::insert(transaction, entry.id, &encoded.traces)?;
    add_seal(transaction, &entry)
}

fn add_seal(transaction: &Connection, entry: &Entry) -> Result<()> {
    execute(transaction, "INSERT INTO seals VALUES (?, ?)", params![entry.id, entry.seal()])
}

pub fn set_parent(transaction: &Connection, child: &Entry, parent: Option<i64>) -> Result<()> {
    execute(transaction, "UPDATE blocks SET parent = ? WHERE id = ?", params![parent, child.id])?;
    let seal = Entry { parent, ..*child }.seal();
    execute(transaction, "UPDATE seals SET seal = ? WHERE block = ?", params![seal, child.id])
}

/// With the blocks that it includes.
pub fn remove(connection: &Connection, entry: &Entry) -> Result<()> {
    execute(connection, "DELETE FROM blocks WHERE id = ?1", [entry.id])
}

/// For a store from before there were seals.
pub fn seal_all(transaction: &Connection) -> Result<()> {
    let endings = ["summary", "stacks"]
        .map(|part| format!(", (SELECT substr({part}, -4) FROM contents WHERE block = blocks.id)"));
    let mut statement = transaction.prepare(&select(FIRST_WITH_SEALS, &endings.concat()))?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let checksum = |part: Part| {
            let ending = row.get::<_, Vec<u8>>(Columns::default().len() + part as usize);
            ending.map(|ending| checksum_of(&ending))
        };
        let checksums = Some([checksum(Part::Summary)?, checksum(Part::Stacks)?]);
        add_seal(transaction, &Entry { checksums, ..unsealed(row)? })?;
    }
    Ok(())
}
