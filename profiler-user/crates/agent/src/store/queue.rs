//! The finest tier as a queue: windows in the order of their writing, for those who follow them.

use std::path::Path;

use anyhow::Result;
use model::{Filter, Profile, Span};

use super::damage::is_damage;
use super::encoded::Part;
use super::plan::BlockRow;
use super::{catalogue, database};

/// What a store holds past a follower's place.
pub struct Backlog {
    /// Tells this store from one that took its place, whose numbers begin again.
    pub store: i64,
    /// The number of the last window that was ever written; 0 before the first.
    pub newest: i64,
    pub next: Option<QueuedWindow>,
}

pub struct QueuedWindow {
    pub number: i64,
    pub span: Span,
    row: BlockRow,
    /// Absent if it is damaged.
    packed: Option<Vec<u8>>,
}

impl Backlog {
    /// Holds nothing open, so that a follower who waits never keeps the log from shrinking.
    pub fn after(number: i64, folder: &Path) -> Result<Self> {
        let (mut connection, _) = database::open_for_reading(folder)?;
        let snapshot = connection.transaction()?;
        let (store, newest) = catalogue::queue_head(&snapshot)?;
        let next =
            "WHERE id = (SELECT block FROM windows WHERE number > ?1 ORDER BY number LIMIT 1)";
        let Some(entry) = catalogue::first_where(&snapshot, next, [number])? else {
            return Ok(Self { store, newest, next: None });
        };
        let row = BlockRow::of(&entry);
        let packed = match catalogue::packed(&snapshot, &row, Part::Stacks) {
            Err(error) if is_damage(&error) => None,
            _ if entry.lost_ns > 0 => None,
            packed => packed?,
        };
        let next = entry.number.map(|number| QueuedWindow { number, span: row.span, row, packed });
        Ok(Self { store, newest, next })
    }
}

impl QueuedWindow {
    pub fn profile(&self) -> Result<Profile> {
        let mut profile = Profile::default();
        let packed = self.packed.as_ref().ok_or_else(|| self.row.damage())?;
        self.row.merge(packed, &Filter::default(), &mut profile)?;
        Ok(profile)
    }
}
