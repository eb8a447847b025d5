//! Copies what remains of a damaged store into a new one, which then takes its place.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use model::{Filter, KeptLabels, Profile, Span, label};
use rusqlite::Connection;

use super::database::{self, FILE, LOG, LOG_INDEX, remove_if_present};
use super::encoded::{Encoded, Part};
use super::entry::{Entry, Gap};
use super::plan::BlockRow;
use super::remains::Remains;
use super::tier::WINDOWS;
use super::{block, catalogue, roll_up, trace_index};

const UNFINISHED: &str = "history.sqlite.unfinished";
const FINISHED: &str = "history.sqlite.rebuilt";

#[derive(Default)]
pub struct Outcome {
    pub kept: usize,
    /// Of the blocks whose samples are gone, whole or in part.
    pub lost: Vec<Span>,
    /// Blocks that are gone with their times.
    pub unknown: i64,
    /// Blocks that the disk had no room for. Roll-ups have their samples.
    pub left_out: usize,
}

/// Nothing if no block remains. Nobody may have the database open for writing.
pub fn rebuild(folder: &Path) -> Result<Option<Outcome>> {
    let remains = Remains::read(folder)?;
    if remains.entries.is_empty() {
        return Ok(None);
    }
    let unfinished = folder.join(UNFINISHED);
    remove_if_present(&unfinished)?;
    let disk = rustix::fs::statvfs(folder)?;
    let outcome = copy(&remains, &unfinished, (disk.f_bavail * disk.f_frsize / 10 * 9) as i64)
        .inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
    File::open(&unfinished)?.sync_all()?;
    fs::rename(unfinished, folder.join(FINISHED))?;
    settle(folder)?;
    Ok(Some(outcome))
}

/// Ends a rebuild, also one that a crash cut short.
pub fn settle(folder: &Path) -> std::io::Result<()> {
    if folder.join(UNFINISHED).exists() {
        fs::remove_file(folder.join(UNFINISHED))?;
    }
    if !folder.join(FINISHED).exists() {
        return Ok(());
    }
    File::open(folder)?.sync_all()?;
    [LOG, LOG_INDEX].iter().try_for_each(|name| remove_if_present(&folder.join(name)))?;
    fs::rename(folder.join(FINISHED), folder.join(FILE))?;
    File::open(folder)?.sync_all()
}

/// Oldest first. On a disk that is short, the finest and oldest detail goes, as in eviction.
fn fitting(entries: &[Entry], mut room: i64) -> Vec<&Entry> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|entry| (entry.parent.is_some(), Reverse((entry.tier, entry.id))));
    entries.retain(|entry| {
        room = room.saturating_sub(entry.bytes);
        room >= 0 || entry.parent.is_none()
    });
    entries.sort_by_key(|entry| entry.id);
    entries
}

fn copy(remains: &Remains, path: &Path, room: i64) -> Result<Outcome> {
    let mut connection = database::open_or_create(path)?;
    // Children are written before their parents.
    connection.execute_batch(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF;",
    )?;
    database::migrate(&mut connection, 0)?;
    let transaction = connection.transaction()?;
    transaction.execute("UPDATE identity SET id = coalesce(?, id)", [remains.store])?;
    let (store, _) = catalogue::queue_head(&transaction)?;

    let entries = fitting(&remains.entries, room);
    let left_out = remains.entries.len() - entries.len();
    let mut outcome = Outcome { left_out, unknown: remains.unknown, ..Outcome::default() };
    for entry in entries {
        let (encoded, lost_ns) = contents(remains, entry, &transaction)?;
        catalogue::insert(&transaction, &Entry { lost_ns, store, ..*entry }, &encoded)?;
        if lost_ns > entry.lost_ns {
            outcome.lost.push(entry.span);
        } else {
            outcome.kept += 1;
        }
    }

    // No window may get the number of one that was left out.
    let newest = remains.entries.iter().filter_map(|entry| entry.number).max().unwrap_or(0);
    transaction.execute("DELETE FROM sqlite_sequence WHERE name = 'windows'", [])?;
    transaction.execute("INSERT INTO sqlite_sequence VALUES ('windows', ?)", [newest])?;

    let clock_ns = remains.entries.iter().map(|entry| entry.clock_ns).max().unwrap_or(0);
    let found = Gap { before_ns: host::clock::unix_ns(), clock_ns, blocks: remains.unknown };
    for gap in remains.gaps.iter().chain([&found]).filter(|gap| gap.blocks > 0) {
        let values = [gap.before_ns, gap.clock_ns, gap.blocks];
        transaction.execute("INSERT INTO gaps VALUES (?, ?, ?)", values)?;
    }
    transaction.commit()?;
    Ok(outcome)
}

/// A block's contents, and how much of its time they lack. A damaged roll-up is made again from
/// the children that have been copied.
fn contents(remains: &Remains, entry: &Entry, copied: &Connection) -> Result<(Encoded, i64)> {
    let packed = |part| remains.packed(&BlockRow::of(entry), part);
    let (mut profile, mut lost_ns) = (Profile::default(), entry.lost_ns);
    match (packed(Part::Summary), packed(Part::Stacks)) {
        (Some(summary), Some(stacks)) => {
            // Label sets are read whatever the event, and no sample is of this one.
            let labels = KeptLabels::Only(vec![label::TRACE_ID.into()]);
            let no_samples = Filter { event: Some(String::new()), ..Filter::keeping(labels) };
            if entry.tier == WINDOWS {
                let _ = block::merge_into(&stacks, &no_samples, &mut profile);
            }
            let traces = trace_index::marks(&profile);
            return Ok((Encoded { summary, stacks, traces }, lost_ns));
        }
        (None, Some(stacks))
            if block::merge_into(&stacks, &Filter::default(), &mut profile).is_ok() =>
        {
            return Ok((Encoded { stacks, ..Encoded::of(&profile)? }, lost_ns));
        }
        _ => {}
    }
    let children = catalogue::all_where(copied, "WHERE parent = ?1", [entry.id])?;
    lost_ns = (entry.sampled_ns - children.iter().map(Entry::kept_ns).sum::<i64>()).max(0);
    Ok((
        Encoded::within(&roll_up::merged(copied, &children, u64::MAX)?, entry.tier, entry.bytes)?,
        lost_ns,
    ))
}
