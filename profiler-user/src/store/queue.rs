//! The finest tier as a queue: windows in the order of their writing, for those who follow them.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::OptionalExtension;

use super::{block, database};
use crate::profile::{Filter, Profile, Span};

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
    packed: Vec<u8>,
}

impl Backlog {
    /// Holds nothing open, so that a follower who waits never keeps the log from shrinking.
    pub fn after(number: i64, folder: &Path) -> Result<Self> {
        let mut connection = database::open_for_reading(folder)?;
        let snapshot = connection.transaction()?;
        let head =
            "SELECT id, coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'windows'), 0)
            FROM identity";
        let (store, newest) = snapshot.query_row(head, [], |row| row.try_into())?;
        let next = "SELECT number, start_ns, end_ns, stacks FROM windows
            JOIN blocks ON blocks.id = windows.block JOIN contents ON contents.block = windows.block
            WHERE number > ?1 ORDER BY number LIMIT 1";
        let next = snapshot.query_row(next, [number], |row| {
            let (number, start_ns, end_ns, packed) = row.try_into()?;
            Ok(QueuedWindow { number, span: Span { start_ns, end_ns }, packed })
        });
        Ok(Self { store, newest, next: next.optional()? })
    }
}

impl QueuedWindow {
    pub fn profile(&self) -> Result<Profile> {
        let mut profile = Profile::default();
        block::merge_into(&self.packed, &Filter::default(), &mut profile)
            .with_context(|| format!("the block of {} is damaged", self.span))?;
        profile.cover(self.span);
        Ok(profile)
    }
}
