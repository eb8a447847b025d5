//! Reads history, also while an agent writes it. Each call is one short transaction.
//! Where the database is damaged, it reads what remains.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::{Filter, Profile, Span, problem};
use rusqlite::Connection;

use super::damage::{damage_from, is_damage};
use super::encoded::Part;
use super::entry::{Entry, Gap};
use super::plan::{BlockRow, Plan, Resolution};
use super::remains::Remains;
use super::schema::FIRST_WITH_TRACES;
use super::wal::Log;
use super::{catalogue, database, trace_index};

pub struct Reader {
    folder: PathBuf,
    /// With the version of its format. Absent if it is too damaged to open.
    database: Option<(Connection, usize)>,
    remains: OnceCell<Remains>,
    has_met_damage: Cell<bool>,
    extent: Cell<Option<Span>>,
    losses: RefCell<Vec<String>>,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        // A log that is being written can look broken for a moment.
        let is_log_broken = || Log::read(folder).is_ok_and(|log| log.is_damaged);
        let database = match database::open_for_reading(folder) {
            Err(error) if is_damage(&error) => None,
            Ok(_) if (0..3).all(|_| is_log_broken()) => None,
            opened => Some(opened?),
        };
        let (remains, has_met_damage, extent, losses) = Default::default();
        Ok(Self { folder: folder.into(), database, remains, has_met_damage, extent, losses })
    }

    /// Tries the database, and turns to its remains if it is damaged.
    fn read<T>(
        &self,
        from_database: impl FnOnce(&Connection, usize) -> Result<T>,
        from_remains: impl FnOnce(&Remains) -> Result<T>,
    ) -> Result<T> {
        if let (Some((connection, version)), None) = (&self.database, self.remains.get()) {
            let snapshot = connection.unchecked_transaction()?;
            match from_database(&snapshot, *version) {
                Err(error) if is_damage(&error) => {}
                result => return result,
            }
        }
        self.has_met_damage.set(true);
        from_remains(match self.remains.get() {
            Some(remains) => remains,
            None => {
                let remains = Remains::read(&self.folder)?;
                self.remains.get_or_init(|| remains)
            }
        })
    }

    /// The blocks that answer `range`, oldest first.
    pub fn blocks(&self, range: Span, resolution: Resolution) -> Result<Vec<BlockRow>> {
        let start = || (Plan::new(range, resolution), None::<Span>);
        let see = |(plan, extent): &mut (Plan, Option<Span>), entry: &Entry| {
            plan.consider(entry);
            *extent = Some(extent.map_or(entry.span, |extent| extent.union(entry.span)));
        };
        let ((plan, extent), gaps) = self.read(
            |snapshot, version| {
                let mut seen = start();
                catalogue::scan(snapshot, version, |entry| see(&mut seen, entry))?;
                Ok((seen, catalogue::gaps(snapshot, version)?))
            },
            |remains| {
                if remains.entries.is_empty() {
                    return Err(self.wholly_damaged());
                }
                let mut seen = start();
                remains.entries.iter().for_each(|entry| see(&mut seen, entry));
                let new = Gap { before_ns: i64::MAX, clock_ns: 0, blocks: remains.unknown };
                Ok((seen, [&remains.gaps[..], &[new]].concat()))
            },
        )?;
        let mut chosen = plan.chosen();
        self.extent.set(extent);
        self.losses.replace(losses(range, &chosen, &gaps));
        chosen.retain(|block| block.sampled_ns > 0);
        Ok(chosen)
    }

    /// Leaves those that may hold samples of a trace, or of any. Without the index, that is all of them.
    pub fn keep_blocks_with(&self, trace: Option<&str>, blocks: &mut Vec<BlockRow>) -> Result<()> {
        let found = self.read(
            |snapshot, version| match version {
                FIRST_WITH_TRACES.. => trace_index::blocks_with(snapshot, trace).map(Some),
                _ => Ok(Some(Default::default())),
            },
            |_| Ok(None),
        )?;
        blocks.retain(|block| found.as_ref().is_none_or(|found| found.contains(&block.id)));
        Ok(())
    }

    fn wholly_damaged(&self) -> anyhow::Error {
        let advice = "start the agent, which sets it aside and begins a new one";
        let what = format!("the history in {} is damaged", self.folder.display());
        damage_from(problem("no block can be read", advice), what)
    }

    /// Returns false if the block has been evicted since it was chosen.
    pub fn merge_into(
        &self,
        row: &BlockRow,
        part: Part,
        filter: &Filter,
        into: &mut Profile,
    ) -> Result<bool> {
        let packed = self.read(
            |snapshot, _| catalogue::packed(snapshot, row, part),
            |remains| remains.packed(row, part).map(Some).ok_or_else(|| row.damage()),
        )?;
        packed.map_or(Ok(false), |packed| row.merge(&packed, filter, into).map(|()| true))
    }

    /// From the oldest block's start to the newest one's end, as [`Self::blocks`] saw them.
    pub fn extent(&self) -> Option<Span> {
        self.extent.get()
    }

    /// What damage has taken from the range that [`Self::blocks`] was last asked for.
    pub fn losses(&self) -> Vec<String> {
        self.losses.borrow().clone()
    }

    /// Whether the store needs a rebuild, even if this reader found a way around the damage.
    pub fn has_met_damage(&self) -> bool {
        self.has_met_damage.get()
    }
}

fn losses(range: Span, chosen: &[BlockRow], gaps: &[Gap]) -> Vec<String> {
    let lacking = || chosen.iter().filter(|block| block.lost_ns > 0);
    let known = lacking().map(|block| block.span).reduce(Span::union).map(|span| {
        let lost_ns: i64 = lacking().map(|block| block.lost_ns).sum();
        let lost = model::text::seconds(lost_ns as f64 / 1e9);
        format!("the store was damaged, and the samples of {lost} are lost within {span}")
    });
    let gaps = gaps.iter().filter(|gap| range.start_ns < gap.before_ns);
    let blocks = gaps.fold(0, |sum: i64, gap| sum.saturating_add(gap.blocks));
    let unknown = (blocks > 0).then(|| {
        format!("the store was damaged, and {blocks} blocks whose times are unknown are lost")
    });
    known.into_iter().chain(unknown).collect()
}
