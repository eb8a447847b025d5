//! Appends windows, rolls them up, and holds the store to its age and size.
//! Every step is one transaction, so a crash loses none and repeats none.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use model::text::seconds;
use model::{Profile, Span, causes};

use super::encoded::Encoded;
use super::entry::Entry;
use super::keeper::{Incidents, Keeper};
use super::tier::{TIERS, WINDOWS};
use super::{catalogue, database, roll_up};

pub const MIN_DISK_BYTES: u64 = 1 << 20;
/// A stop that is longer than one such part of the retention may be a wrong clock.
const TRUSTED_STOP_PARTS: i64 = 10;
const NOTABLE_NS: i64 = 60_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub retention: Duration,
    /// With the write-ahead log.
    pub max_bytes: u64,
    /// Of the whole agent.
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub bytes: u64,
    pub extent: Option<Span>,
}

pub struct Store {
    keeper: Keeper,
    limits: Limits,
    /// Ages blocks. It moves by the length of each window, and by short stops of the agent, so a
    /// wrong wall clock expires nothing.
    clock_ns: Option<i64>,
}

impl Store {
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let mut keeper = Keeper::lock(folder, limits.max_bytes)?;
        if let Err(error) = keeper.restore() {
            if model::find_problem(&error).is_some() {
                return Err(error);
            }
            log::warn!("cannot open the history in {} yet: {}", folder.display(), causes(&error));
        }
        Ok(Self { keeper, limits, clock_ns: None })
    }

    /// Whether another agent has the folder.
    pub fn is_in_use(folder: &Path) -> bool {
        let lock = std::fs::File::open(folder.join(database::LOCK));
        // A child that is forked meanwhile would keep the lock.
        lock.is_ok_and(|lock| lock.try_lock().map(|()| lock.unlock()).is_err())
    }

    /// For damage that a reader has met. [`Self::restore`] mends it.
    pub fn note_damage(&mut self) {
        self.keeper.note_damage("a query met it".into());
    }

    /// Looks for damage, when that is due. It can take seconds, and readers may go on meanwhile.
    pub fn inspect(&mut self) -> Result<()> {
        self.keeper.inspect()
    }

    /// Rebuilds a store that is damaged, and replaces one that is gone. No reader of this process
    /// may open the store during this call, or during [`Self::insert`].
    pub fn restore(&mut self) -> Result<()> {
        self.keeper.restore()
    }

    pub fn incidents(&self) -> Arc<Incidents> {
        self.keeper.incidents.clone()
    }

    /// All that the agent does with a window.
    pub fn append(&mut self, window: &Profile) -> Result<()> {
        self.inspect()?;
        self.insert(window)?;
        self.maintain(window.span.map_or(0, |span| span.end_ns))?;
        self.restore()
    }

    /// Stores a window, whole or not at all.
    pub fn insert(&mut self, window: &Profile) -> Result<()> {
        let span = window.span.context("a window has no time")?;
        let encoded = Encoded::within(window, WINDOWS, self.block_budget(WINDOWS))?;
        self.restore()?;
        let written = self.write_window(span, &encoded);
        if self.keeper.unless_damaged(written)?.is_none() {
            self.restore()?;
            self.write_window(span, &encoded)?;
        }
        Ok(())
    }

    fn write_window(&mut self, span: Span, encoded: &Encoded) -> Result<()> {
        let start_ns = self.clock_ns.map_or_else(|| self.clock_after_stop(span.start_ns), Ok)?;
        self.clock_ns = Some(start_ns);
        let (store, last_number) = catalogue::queue_head(self.keeper.connection()?)?;
        let entry = Entry {
            id: 0,
            tier: WINDOWS,
            span,
            sampled_ns: span.length_ns(),
            clock_ns: start_ns + span.length_ns(),
            parent: None,
            children: 0,
            bytes: 0,
            lost_ns: 0,
            number: Some(last_number + 1),
            store,
            checksums: None,
        };
        self.write(entry, encoded, &[])?;
        self.clock_ns = Some(entry.clock_ns);
        Ok(())
    }

    fn retention_ns(&self) -> i64 {
        self.limits.retention.as_nanos() as i64
    }

    /// Nothing tells a long stop from a wrong clock, at this start or the last, so it ages nothing.
    fn clock_after_stop(&self, now_ns: i64) -> Result<i64> {
        let newest = "ORDER BY clock_ns DESC, id";
        let Some(last) = catalogue::first_where(self.keeper.connection()?, newest, [])? else {
            return Ok(0);
        };
        let stop_ns = now_ns.saturating_sub(last.span.end_ns);
        if (0..=self.retention_ns() / TRUSTED_STOP_PARTS).contains(&stop_ns) {
            return Ok(last.clock_ns + stop_ns);
        }
        if stop_ns.saturating_abs() > NOTABLE_NS {
            log::warn!(
                "the clock is {} {} the end of the history, so it may be or have been wrong; the history is kept, and ages from now on",
                seconds(stop_ns.unsigned_abs() as f64 / 1e9),
                if stop_ns > 0 { "past" } else { "before" }
            );
        }
        Ok(last.clock_ns)
    }

    /// On the store's clock.
    fn expired_ns(&self) -> i64 {
        self.clock_ns.unwrap_or(0).saturating_sub(self.retention_ns())
    }

    /// Rolls up every period but the one that holds `now_ns`, and drops what has expired.
    /// Damage ends it early, and is left for [`Self::restore`].
    pub fn maintain(&mut self, now_ns: i64) -> Result<()> {
        let result = (1..TIERS.len())
            .try_for_each(|tier| self.roll_up(tier, now_ns))
            .and_then(|()| self.expire())
            .and_then(|()| self.shrink_files(now_ns));
        self.keeper.unless_damaged(result).map(drop)
    }

    fn expire(&self) -> Result<()> {
        let transaction = self.keeper.connection()?.unchecked_transaction()?;
        let first = |clause, values: &[i64]| {
            catalogue::first_where(&transaction, clause, rusqlite::params_from_iter(values))
        };
        // A roll-up goes with its newest sample, unless it is long beside the retention and its
        // finer blocks can take over.
        let outlived = "WHERE parent IS NULL AND children > 0 AND clock_ns - sampled_ns < ?1 AND sampled_ns * 20 > ?2
            AND children = (SELECT count(*) FROM blocks AS child WHERE child.parent = blocks.id)";
        while let Some(roll_up) = first(outlived, &[self.expired_ns(), self.retention_ns()])? {
            for child in catalogue::all_where(&transaction, "WHERE parent = ?1", [roll_up.id])? {
                catalogue::set_parent(&transaction, &child, None)?;
            }
            catalogue::remove(&transaction, &roll_up)?;
        }
        while let Some(expired) = first("WHERE clock_ns <= ?1", &[self.expired_ns()])? {
            catalogue::remove(&transaction, &expired)?;
        }
        transaction.execute("DELETE FROM gaps WHERE clock_ns <= ?1", [self.expired_ns()])?;
        Ok(transaction.commit()?)
    }

    fn roll_up(&self, tier: usize, now_ns: i64) -> Result<()> {
        let (connection, period_ns) = (self.keeper.connection()?, TIERS[tier].period_ns);
        let unrolled = "INDEXED BY blocks_by_parent WHERE parent IS NULL AND tier = ?1";
        let mut periods: BTreeMap<i64, Vec<Entry>> = BTreeMap::new();
        for entry in catalogue::all_where(connection, unrolled, [tier as i64 - 1])? {
            periods.entry(entry.span.start_ns.div_euclid(period_ns)).or_default().push(entry);
        }
        periods.remove(&now_ns.div_euclid(period_ns));
        // Blocks that are about to expire would only be taken apart again.
        if self.retention_ns() < 20 * period_ns {
            let lasts = |it: &Entry| it.clock_ns - it.sampled_ns >= self.expired_ns() + period_ns;
            periods.retain(|_, children| children.iter().all(lasts));
        }
        for children in periods.values() {
            let merged = roll_up::merged(connection, children, self.limits.memory_bytes)?;
            let encoded = Encoded::within(&merged, tier, self.block_budget(tier))?;
            self.write(roll_up::entry(children).context("a period is empty")?, &encoded, children)?;
        }
        Ok(())
    }

    fn budget(&self, tier: usize) -> i64 {
        (self.limits.max_bytes as f64 * TIERS[tier].disk_share) as i64
    }

    /// A tier holds enough blocks for a whole roll-up. The last is the only copy of what is old, so
    /// on a small disk it gives up detail to keep a week.
    fn block_budget(&self, tier: usize) -> i64 {
        const LEAST_BLOCKS: i64 = 12;
        const WEEK_OF_BLOCKS: i64 = 7 * 24 + 2;
        const LEAST_BYTES: i64 = 16 << 10;
        let wanted = self.retention_ns() / TIERS[tier].period_ns;
        let blocks = if tier + 1 == TIERS.len() {
            wanted.saturating_add(2).clamp(LEAST_BLOCKS, WEEK_OF_BLOCKS)
        } else {
            LEAST_BLOCKS
        };
        (self.budget(tier) / blocks).max(LEAST_BYTES)
    }

    /// Makes room, adds a block, and links its children to it.
    fn write(&self, entry: Entry, encoded: &Encoded, children: &[Entry]) -> Result<()> {
        let room = self.budget(entry.tier) - encoded.bytes_on_disk();
        self.evict(entry.tier, room, entry.span.start_ns)?;
        let transaction = self.keeper.connection()?.unchecked_transaction()?;
        let id = catalogue::next_id(&transaction)?;
        catalogue::insert(&transaction, &Entry { id, ..entry }, encoded)?;
        for child in children {
            catalogue::set_parent(&transaction, child, Some(id))?;
        }
        Ok(transaction.commit()?)
    }

    /// Deletes a tier's oldest blocks until it fits in `room`. One that has not been rolled up yet
    /// is rolled up first, ahead of its time, so that its samples live on.
    fn evict(&self, tier: usize, room: i64, now_ns: i64) -> Result<()> {
        let connection = self.keeper.connection()?;
        let count_used = || -> rusqlite::Result<i64> {
            let query = "SELECT coalesce(sum(bytes), 0) FROM blocks WHERE tier = ?1";
            connection.prepare_cached(query)?.query_row([tier as i64], |row| row.get(0))
        };
        let (mut used, mut has_rolled_up) = (count_used()?, tier + 1 == TIERS.len());
        if used > self.budget(tier) {
            // One damaged size must not empty the tier.
            catalogue::audit(connection)?;
        }
        while used > room
            && let Some(oldest) =
                catalogue::first_where(connection, "WHERE tier = ?1 ORDER BY id", [tier as i64])?
        {
            if oldest.parent.is_none() && !std::mem::replace(&mut has_rolled_up, true) {
                self.roll_up(tier + 1, now_ns.saturating_add(2 * TIERS[tier + 1].period_ns))?;
                used = count_used()?;
            } else {
                catalogue::remove(connection, &oldest)?;
                used -= oldest.bytes;
            }
        }
        Ok(())
    }

    /// Freed pages are reused, so this has work only after `--max-disk` was lowered.
    fn shrink_files(&self, now_ns: i64) -> Result<()> {
        if database::size_on_disk(self.keeper.folder()) <= self.limits.max_bytes / 10 * 9 {
            return Ok(());
        }
        (0..TIERS.len()).try_for_each(|tier| self.evict(tier, self.budget(tier), now_ns))?;
        let connection = self.keeper.connection()?;
        while connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0
        {
            // Each row that it gives is one page moved.
            let mut vacuum = connection.prepare("PRAGMA incremental_vacuum(256)")?;
            if vacuum.query_map([], |_| Ok(()))?.count() == 0 {
                break;
            }
        }
        Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    pub fn usage(&self) -> Usage {
        let query = "SELECT min(start_ns), max(end_ns) FROM blocks WHERE parent IS NULL";
        let extent = self.keeper.connection().ok().and_then(|connection| {
            let (start_ns, end_ns) = connection.query_row(query, [], |row| row.try_into()).ok()?;
            Some(Span { start_ns, end_ns })
        });
        Usage { bytes: database::size_on_disk(self.keeper.folder()), extent }
    }
}
