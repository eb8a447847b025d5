//! What can still be read of a damaged store. An entry comes from its seal, or else from its row.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::encoded::{Part, is_whole};
use super::entry::{Columns, Entry, Gap};
use super::pages::{Pages, Place, Value};
use super::plan::BlockRow;
use super::tier::WINDOWS;

pub struct Remains {
    pages: Pages,
    /// Newest first.
    pub entries: Vec<Entry>,
    /// A damaged row can take another's ID.
    contents: HashMap<i64, Vec<Place>>,
    /// Those that were known before.
    pub gaps: Vec<Gap>,
    /// How many blocks have no entry left.
    pub unknown: i64,
    pub store: Option<i64>,
}

/// The rows of each table, told by their shape.
#[derive(Default)]
struct Rows {
    seals: BTreeMap<i64, Entry>,
    blocks: Vec<Entry>,
    contents: HashMap<i64, Vec<Place>>,
    numbers: HashMap<i64, i64>,
    identity: Option<i64>,
    tally: i64,
    gaps: Vec<Gap>,
}

impl Rows {
    fn add(&mut self, id: i64, values: &[Value], place: Place) {
        use Value::{Blob, Integer, Null};
        match *values {
            [Null, Blob(Some(seal))] => {
                self.seals.extend(Entry::from_seal(seal).map(|entry| (entry.id, entry)));
            }
            [Null, Blob(_), Blob(_)] => self.contents.entry(id).or_default().push(place),
            [Null, Integer(block)] => drop(self.numbers.insert(block, id)),
            [Integer(identity)] => self.identity = Some(identity),
            [Integer(seals), Integer(negated)] if seals.checked_neg() == Some(negated) => {
                self.tally = seals;
            }
            [Integer(before_ns), Integer(clock_ns), Integer(blocks)] => {
                self.gaps.push(Gap { before_ns, clock_ns, blocks });
            }
            // Rows that were written in version 2 lack the last column.
            [Null, ref rest @ ..] if (8..=9).contains(&rest.len()) => {
                let mut columns = Columns::default();
                columns[0] = id;
                for (column, value) in std::iter::zip(&mut columns[1..], rest) {
                    *column = if let Integer(number) = *value { number } else { 0 };
                }
                self.blocks.extend(Entry::from_columns(columns));
            }
            _ => {}
        }
    }
}

impl Remains {
    pub fn read(folder: &Path) -> std::io::Result<Self> {
        let (pages, mut rows) = (Pages::open(folder)?, Rows::default());
        pages.each_row(|id, values, place| rows.add(id, values, place));
        let store = rows.seals.values().next().map(|entry| entry.store).or(rows.identity);

        // A row whose ID is damaged would pass for one more block.
        let what = |entry: &Entry| (entry.tier, entry.span.start_ns, entry.clock_ns);
        let sealed: HashSet<_> = rows.seals.values().map(what).collect();
        let mut entries = rows.seals;
        for row in rows.blocks.into_iter().filter(|row| !sealed.contains(&what(row))) {
            let number = rows.numbers.get(&row.id).copied();
            entries.entry(row.id).or_insert(Entry { number, ..row });
        }

        let known = entries.len() as i64;
        let unknown = (rows.tally.max(rows.contents.len() as i64) - known).max(0);
        let entries = each_sample_once(entries);
        Ok(Self { pages, entries, contents: rows.contents, gaps: rows.gaps, unknown, store })
    }

    /// Nothing if it is damaged.
    pub fn packed(&self, row: &BlockRow, part: Part) -> Option<Vec<u8>> {
        let places = self.contents.get(&row.id)?.iter();
        places
            .filter_map(|&place| self.pages.blob(place, 1 + part as usize))
            .find(|packed| is_whole(packed, part, row.checksums))
    }
}

/// A block whose parent is gone stands alone, unless a later roll-up may have its samples.
fn each_sample_once(entries: BTreeMap<i64, Entry>) -> Vec<Entry> {
    let (mut kept, mut ids, mut numbers) = (Vec::new(), HashSet::default(), HashSet::default());
    let mut roll_ups: Vec<Entry> = Vec::new();
    for mut entry in entries.into_values().rev() {
        entry.parent = entry.parent.filter(|parent| ids.contains(parent));
        entry.number = entry.number.filter(|&number| numbers.insert(number));
        let includes = |later: &Entry| {
            later.tier > entry.tier
                && later.clock_ns >= entry.clock_ns
                && later.clock_ns.saturating_sub(entry.clock_ns) <= later.span.length_ns()
                && later.span.union(entry.span) == later.span
        };
        if entry.parent.is_none() {
            if roll_ups.iter().any(includes) {
                continue;
            }
            if entry.tier != WINDOWS {
                roll_ups.push(entry);
            }
        }
        ids.insert(entry.id);
        kept.push(entry);
    }
    kept
}
