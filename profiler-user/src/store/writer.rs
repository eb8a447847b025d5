//! Appends windows, rolls them up, and holds the store to its age and size.
//! Every step is one transaction, so a crash loses none and repeats none.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};

use super::plan::{BlockRow, COLUMNS};
use super::tier::{TIERS, WINDOWS};
use super::{Part, block, database, reader};
use crate::problem::causes;
use crate::profile::{Filter, KeptLabels, Profile, Span};

pub const MIN_DISK_BYTES: u64 = 1 << 20;
/// What a roll-up may hold in memory before it is pruned.
const MAX_ROLL_UP_BYTES: usize = 16 << 20;
const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub retention: Duration,
    /// With the write-ahead log.
    pub max_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub bytes: u64,
    pub extent: Option<Span>,
}

pub struct Store {
    folder: PathBuf,
    limits: Limits,
    /// Absent while the database cannot be opened, as on a full disk.
    connection: Option<Connection>,
    /// Ages blocks. It moves by the length of each window, and by the time that the agent was
    /// stopped, so a wall clock that jumps forward under a running agent expires nothing.
    clock_ns: Option<i64>,
    damaged: u64,
    _lock: File,
}

impl Store {
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let _lock = database::lock(folder)?;
        let mut store = Self {
            folder: folder.into(),
            limits,
            connection: None,
            clock_ns: None,
            damaged: 0,
            _lock,
        };
        match store.surviving_damage(|store| store.connection().map(drop)) {
            Err(refusal) if crate::problem::find(&refusal).is_some() => return Err(refusal),
            Err(error) => log::warn!(
                "cannot open the history in {} yet: {}",
                folder.display(),
                causes(&error)
            ),
            Ok(()) => {}
        }
        Ok(store)
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        let connection = self
            .connection
            .take()
            .map_or_else(|| database::open_for_writing(&self.folder, self.limits.max_bytes), Ok)?;
        Ok(self.connection.insert(connection))
    }

    fn surviving_damage(&mut self, work: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        match work(self) {
            Err(error) if database::is_damage(&error) => self.set_aside().and_then(|()| work(self)),
            result => result,
        }
    }

    /// Moves a damaged database out of the way, for a new one to take its place.
    pub fn set_aside(&mut self) -> Result<()> {
        // Closing would otherwise write the log into the damaged file.
        if let Some(connection) = self.connection.take() {
            let _ = connection
                .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
        let aside = database::set_aside(&self.folder)?;
        log::warn!(
            "the history was damaged; it is set aside in {}, and a new one begins",
            aside.display()
        );
        self.damaged += 1;
        self.connection().map(drop)
    }

    /// How many damaged databases have been set aside.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    /// [`Self::insert`], then [`Self::maintain`].
    pub fn append(&mut self, window: &Profile) -> Result<()> {
        self.insert(window)?;
        self.maintain(window.span.map_or(0, |span| span.end_ns))
    }

    /// Stores a window, whole or not at all.
    pub fn insert(&mut self, window: &Profile) -> Result<()> {
        let span = window.span.context("a window has no time")?;
        let encoded = Encoded::within(window, WINDOWS, self.block_budget(WINDOWS))?;
        self.surviving_damage(|store| {
            let clock_ns = store.clock_at_start_of(span)? + span.length_ns();
            store.write(
                &encoded,
                NewRow { tier: WINDOWS, span, sampled_ns: span.length_ns(), clock_ns },
                &[],
            )?;
            store.clock_ns = Some(clock_ns);
            Ok(())
        })
    }

    fn clock_at_start_of(&mut self, span: Span) -> Result<i64> {
        if let Some(clock_ns) = self.clock_ns {
            return Ok(clock_ns);
        }
        let last = "SELECT clock_ns, end_ns FROM blocks ORDER BY clock_ns DESC LIMIT 1";
        let last: Option<(i64, i64)> =
            self.connection()?.query_row(last, [], |row| row.try_into()).optional()?;
        Ok(last.map_or(0, |(clock_ns, end_ns)| {
            clock_ns.saturating_add(span.start_ns.saturating_sub(end_ns).max(0))
        }))
    }

    /// Rolls up every period but the one that holds `now_ns`, and drops what has expired.
    pub fn maintain(&mut self, now_ns: i64) -> Result<()> {
        self.surviving_damage(|store| {
            (1..TIERS.len()).try_for_each(|tier| store.roll_up(tier, now_ns))?;
            let expired_ns = store
                .clock_ns
                .unwrap_or(0)
                .saturating_sub(store.limits.retention.as_nanos() as i64);
            store.expire(expired_ns)?;
            store.shrink_files(now_ns)
        })
    }

    fn expire(&mut self, expired_ns: i64) -> Result<()> {
        let retention_ns = self.limits.retention.as_nanos() as i64;
        let transaction = self.connection()?.transaction()?;
        // A roll-up goes with its newest sample, unless it is long beside the retention and its
        // finer blocks can take over.
        let outlived = "SELECT id FROM blocks WHERE parent IS NULL AND children > 0 AND clock_ns - sampled_ns < ?1 AND sampled_ns * 20 > ?2
            AND children = (SELECT count(*) FROM blocks AS child WHERE child.parent = blocks.id)";
        while let Some(id) = transaction
            .query_row(outlived, [expired_ns, retention_ns], |row| row.get::<_, i64>(0))
            .optional()?
        {
            transaction.execute("UPDATE blocks SET parent = NULL WHERE parent = ?1", [id])?;
            transaction.execute("DELETE FROM blocks WHERE id = ?1", [id])?;
        }
        transaction.execute("DELETE FROM blocks WHERE clock_ns <= ?1", [expired_ns])?;
        Ok(transaction.commit()?)
    }

    fn roll_up(&mut self, tier: usize, now_ns: i64) -> Result<()> {
        let period_ns = TIERS[tier].period_ns;
        // Blocks that are about to expire would only be taken apart again.
        let oldest_ns =
            self.clock_ns.unwrap_or(0).saturating_sub(self.limits.retention.as_nanos() as i64);
        let is_short_lived = self.limits.retention.as_nanos() < 20 * period_ns as u128;
        let unrolled = format!(
            "SELECT {COLUMNS}, clock_ns FROM blocks INDEXED BY blocks_by_parent WHERE parent IS NULL AND tier = ?1"
        );
        let mut periods: BTreeMap<i64, Vec<(BlockRow, i64)>> = BTreeMap::new();
        for row in self
            .connection()?
            .prepare_cached(&unrolled)?
            .query_map([tier as i64 - 1], |row| Ok((BlockRow::of(row)?, row.get(6)?)))?
        {
            let row = row?;
            periods.entry(row.0.span.start_ns.div_euclid(period_ns)).or_default().push(row);
        }
        periods.remove(&now_ns.div_euclid(period_ns));
        periods.retain(|_, blocks| {
            !is_short_lived
                || blocks
                    .iter()
                    .all(|(row, clock_ns)| clock_ns - row.sampled_ns >= oldest_ns + period_ns)
        });
        periods.into_values().try_for_each(|blocks| self.merge_blocks(tier, &blocks))
    }

    fn merge_blocks(&mut self, tier: usize, blocks: &[(BlockRow, i64)]) -> Result<()> {
        let (mut merged, filter) = (Profile::default(), Filter::keeping(KeptLabels::NotOfTasks));
        let mut new = NewRow { tier, span: blocks[0].0.span, sampled_ns: 0, clock_ns: 0 };
        for (row, clock_ns) in blocks {
            match reader::merge_into(self.connection()?, row, Part::Stacks, &filter, &mut merged) {
                Err(error) if error.is::<rusqlite::Error>() => return Err(error),
                Err(error) => log::warn!("{}; rolling up without it", causes(&error)),
                Ok(_) => {}
            }
            merged.shrink_to(MAX_ROLL_UP_BYTES);
            new = NewRow {
                tier,
                span: new.span.union(row.span),
                sampled_ns: new.sampled_ns + row.sampled_ns,
                clock_ns: new.clock_ns.max(*clock_ns),
            };
        }
        let encoded = Encoded::within(&merged, tier, self.block_budget(tier))?;
        self.write(&encoded, new, &blocks.iter().map(|(row, _)| row.id).collect::<Vec<_>>())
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
        let wanted = self.limits.retention.as_nanos() as i64 / TIERS[tier].period_ns;
        let blocks = if tier + 1 == TIERS.len() {
            wanted.saturating_add(2).clamp(LEAST_BLOCKS, WEEK_OF_BLOCKS)
        } else {
            LEAST_BLOCKS
        };
        (self.budget(tier) / blocks).max(LEAST_BYTES)
    }

    /// Makes room, adds a block, and links its children to it.
    fn write(&mut self, encoded: &Encoded, new: NewRow, children: &[i64]) -> Result<()> {
        let (bytes, budget) = (encoded.bytes_on_disk(), self.budget(new.tier));
        self.evict(new.tier, budget - bytes, new.span.start_ns)?;
        let transaction = self.connection()?.transaction()?;
        let insert = "INSERT INTO blocks (tier, start_ns, end_ns, sampled_ns, clock_ns, children, bytes) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            new.tier as i64,
            new.span.start_ns,
            new.span.end_ns,
            new.sampled_ns,
            new.clock_ns,
            children.len() as i64,
            bytes
        ];
        let id = transaction.prepare_cached(insert)?.insert(values)?;
        transaction.prepare_cached("INSERT INTO contents VALUES (?, ?, ?)")?.execute(params![
            id,
            encoded.summary,
            encoded.stacks
        ])?;
        if new.tier == WINDOWS {
            transaction.prepare_cached("INSERT INTO windows (block) VALUES (?)")?.execute([id])?;
        }
        for child in children {
            transaction
                .prepare_cached("UPDATE blocks SET parent = ? WHERE id = ?")?
                .execute([id, *child])?;
        }
        Ok(transaction.commit()?)
    }

    /// Deletes a tier's oldest blocks until it fits in `room`. One that has not been rolled up yet
    /// is rolled up first, ahead of its time, so that its samples live on.
    fn evict(&mut self, tier: usize, room: i64, now_ns: i64) -> Result<()> {
        let used = "SELECT coalesce(sum(bytes), 0) FROM blocks WHERE tier = ?1";
        let mut used: i64 =
            self.connection()?.prepare_cached(used)?.query_row([tier as i64], |row| row.get(0))?;
        let oldest =
            "SELECT id, bytes, parent IS NULL FROM blocks WHERE tier = ?1 ORDER BY id LIMIT 1";
        let mut has_rolled_up = tier + 1 == TIERS.len();
        while used > room
            && let Some((id, bytes, is_only_copy)) = self
                .connection()?
                .query_row(oldest, [tier as i64], |row| <(i64, i64, bool)>::try_from(row))
                .optional()?
        {
            if is_only_copy && !std::mem::replace(&mut has_rolled_up, true) {
                self.roll_up(tier + 1, now_ns.saturating_add(2 * TIERS[tier + 1].period_ns))?;
                return self.evict_rolled_up(tier, room);
            }
            self.connection()?.execute("DELETE FROM blocks WHERE id = ?1", [id])?;
            used -= bytes;
        }
        Ok(())
    }

    fn evict_rolled_up(&mut self, tier: usize, room: i64) -> Result<()> {
        let excess = "DELETE FROM blocks WHERE id IN (SELECT id FROM
            (SELECT id, sum(bytes) OVER (ORDER BY id DESC) AS kept FROM blocks WHERE tier = ?1) WHERE kept > ?2)";
        Ok(self.connection()?.execute(excess, [tier as i64, room]).map(drop)?)
    }

    /// Freed pages are reused, so this has work only after `--max-disk` was lowered.
    fn shrink_files(&mut self, now_ns: i64) -> Result<()> {
        if database::size_on_disk(&self.folder) <= self.limits.max_bytes / 10 * 9 {
            return Ok(());
        }
        (0..TIERS.len()).try_for_each(|tier| self.evict(tier, self.budget(tier), now_ns))?;
        let connection = self.connection()?;
        while connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0
        {
            // Each row that it gives is one page moved.
            if connection
                .prepare("PRAGMA incremental_vacuum(256)")?
                .query_map([], |_| Ok(()))?
                .count()
                == 0
            {
                break;
            }
        }
        Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    pub fn usage(&self) -> Usage {
        let extent =
            self.connection.as_ref().and_then(|connection| reader::extent(connection).ok()?);
        Usage { bytes: database::size_on_disk(&self.folder), extent }
    }
}

#[derive(Clone, Copy)]
struct NewRow {
    tier: usize,
    span: Span,
    sampled_ns: i64,
    clock_ns: i64,
}

struct Encoded {
    summary: Vec<u8>,
    stacks: Vec<u8>,
}

impl Encoded {
    /// Prunes until the block suits its tier, and takes at most `max_bytes`.
    fn within(profile: &Profile, tier: usize, max_bytes: i64) -> Result<Self> {
        let mut nodes = TIERS[tier].max_nodes;
        let mut pruned = (tier != WINDOWS).then(|| profile.pruned(nodes));
        loop {
            let current = pruned.as_ref().unwrap_or(profile);
            let encoded = Self {
                summary: block::encode(&current.summary())?,
                stacks: block::encode(current)?,
            };
            // Each label set repeats its stacks, so nodes alone do not bound a query's time.
            let is_quick = current.samples().len() / 2 <= TIERS[tier].max_nodes;
            if (encoded.bytes_on_disk() <= max_bytes && is_quick) || nodes == 0 {
                return Ok(encoded);
            }
            nodes = nodes.min(4 * current.stack_count()) / 2;
            pruned = Some(current.filtered(&Filter::keeping(KeptLabels::NotOfTasks)).pruned(nodes));
        }
    }

    /// With its rows, and the part of a page that it may leave empty.
    fn bytes_on_disk(&self) -> i64 {
        const ROW_BYTES: usize = 256;
        let length = self.summary.len() + self.stacks.len();
        (length + length.min(PAGE_BYTES) + ROW_BYTES) as i64
    }
}
