//! The names in an assembly that a process has loaded, as ECMA-335 lays them out in part II, 22 to 25.

use crate::runtime::outside::Pages;
use crate::runtime::search::last_where;

const TYPES: usize = 0x02;
const METHODS: usize = 0x06;
const NESTINGS: usize = 0x29;

#[derive(Clone, Copy)]
enum Column {
    Bytes(u64),
    Text,
    Guid,
    Blob,
    /// A row of one of these tables, with a tag in its low bits if there are several.
    Row(&'static [usize]),
}

use Column::{Blob, Bytes, Guid, Row, Text};

/// Stands in a list for a tag that no table has.
const UNUSED: usize = 63;
const TYPE: Column = Row(&[0x02, 0x01, 0x1b]);
const METHOD: Column = Row(&[0x06, 0x0a]);
const IMPLEMENTATION: Column = Row(&[0x26, 0x23, 0x27]);
const ATTRIBUTED: Column = Row(&[
    0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23,
    0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
]);

/// Each table lies after the one before, so all up to the last that is read must be known.
const TABLES: [&[Column]; NESTINGS + 1] = [
    &[Bytes(2), Text, Guid, Guid, Guid],
    &[Row(&[0x00, 0x1a, 0x23, 0x01]), Text, Text],
    &[Bytes(4), Text, Text, TYPE, Row(&[0x04]), Row(&[METHODS])],
    &[Row(&[0x04])],
    &[Bytes(2), Text, Blob],
    &[Row(&[METHODS])],
    &[Bytes(8), Text, Blob, Row(&[0x08])],
    &[Row(&[0x08])],
    &[Bytes(4), Text],
    &[Row(&[TYPES]), TYPE],
    &[Row(&[0x02, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob],
    &[Bytes(2), Row(&[0x04, 0x08, 0x17]), Blob],
    &[ATTRIBUTED, Row(&[UNUSED, UNUSED, 0x06, 0x0a, UNUSED]), Blob],
    &[Row(&[0x04, 0x08]), Blob],
    &[Bytes(2), Row(&[0x02, 0x06, 0x20]), Blob],
    &[Bytes(6), Row(&[TYPES])],
    &[Bytes(4), Row(&[0x04])],
    &[Blob],
    &[Row(&[TYPES]), Row(&[0x14])],
    &[Row(&[0x14])],
    &[Bytes(2), Text, TYPE],
    &[Row(&[TYPES]), Row(&[0x17])],
    &[Row(&[0x17])],
    &[Bytes(2), Text, Blob],
    &[Bytes(2), Row(&[METHODS]), Row(&[0x14, 0x17])],
    &[Row(&[TYPES]), METHOD, METHOD],
    &[Text],
    &[Blob],
    &[Bytes(2), Row(&[0x04, 0x06]), Text, Row(&[0x1a])],
    &[Bytes(4), Row(&[0x04])],
    &[Bytes(8)],
    &[Bytes(4)],
    &[Bytes(16), Blob, Text, Text],
    &[Bytes(4)],
    &[Bytes(12)],
    &[Bytes(12), Blob, Text, Text, Blob],
    &[Bytes(4), Row(&[0x23])],
    &[Bytes(12), Row(&[0x23])],
    &[Bytes(4), Text, Blob],
    &[Bytes(8), Text, Text, IMPLEMENTATION],
    &[Bytes(8), Text, IMPLEMENTATION],
    &[Row(&[TYPES]), Row(&[TYPES])],
];

#[derive(Clone, Copy, Default)]
struct Table {
    start: u64,
    rows: u64,
    /// Where each column ends in a row. The last is repeated.
    ends: [u64; 6],
}

impl Table {
    /// Rows count from 1.
    fn cell(&self, row: u64, column: usize, pages: &Pages) -> Option<u64> {
        (1..=self.rows).contains(&row).then_some(())?;
        let offset = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        let address = self.start.wrapping_add((row - 1) * self.ends[5] + offset);
        match self.ends[column] - offset {
            2 => pages.value::<u16>(address).map(u64::from),
            _ => number(address, 0, pages),
        }
    }

    /// In a column that is sorted.
    fn last_at_most(&self, column: usize, value: u64, pages: &Pages) -> Option<u64> {
        Some(
            1 + last_where(self.rows, |index| Some(self.cell(index + 1, column, pages)? <= value))?,
        )
    }
}

#[derive(Clone, Copy)]
pub struct Metadata {
    texts: u64,
    types: Table,
    methods: Table,
    nestings: Table,
}

fn number(base: u64, offset: u64, pages: &Pages) -> Option<u64> {
    pages.value::<u32>(base.wrapping_add(offset)).map(u64::from)
}

/// An image with machine code is mapped section by section, and any other as its file is.
fn root_in(image: u64, pages: &Pages) -> Option<u64> {
    const MAX_SECTIONS: u64 = 32;
    const CLI_HEADER_BYTES: u64 = 72;
    let header = image.wrapping_add(number(image, 0x3c, pages)?);
    let half = |offset| Some(number(header, offset, pages)? & 0xffff);
    let directories = if half(24)? == 0x20b { 136 } else { 120 };
    let sections = header.wrapping_add(24 + half(20)?);
    let in_file = |address: u64| {
        (0..half(6)?.min(MAX_SECTIONS)).find_map(|index| {
            let [_, start, bytes, offset]: [u32; 4] =
                pages.value(sections.wrapping_add(40 * index + 8))?;
            let inside =
                address.checked_sub(start.into()).filter(|&inside| inside < bytes.into())?;
            Some(u64::from(offset) + inside)
        })
    };
    let follow = |locate: &dyn Fn(u64) -> Option<u64>| {
        let cli = image.wrapping_add(locate(number(header, directories + 14 * 8, pages)?)?);
        (number(cli, 0, pages)? == CLI_HEADER_BYTES).then_some(())?;
        let root = image.wrapping_add(locate(number(cli, 8, pages)?)?);
        (pages.value(root) == Some(*b"BSJB")).then_some(root)
    };
    follow(&Some).or_else(|| follow(&in_file))
}

fn stream(root: u64, wanted: &str, pages: &Pages) -> Option<u64> {
    const MAX_STREAMS: u64 = 8;
    let mut next = root.wrapping_add(20 + number(root, 12, pages)?);
    for _ in 0..(number(next.wrapping_sub(4), 0, pages)? >> 16).min(MAX_STREAMS) {
        let name = pages.c_string(next.wrapping_add(8))?;
        if name == wanted {
            return Some(root.wrapping_add(number(next, 0, pages)?));
        }
        next = next.wrapping_add(8 + (name.len() as u64 + 1).next_multiple_of(4));
    }
    None
}

impl Metadata {
    /// `image` is where the assembly starts.
    pub fn read(image: u64, pages: &Pages) -> Option<Self> {
        let root = root_in(image, pages)?;
        let header = stream(root, "#~", pages)?;
        let [first, present]: [u64; 2] = pages.value(header)?;
        let (mut rows, mut next) = ([0; 64], header.wrapping_add(24));
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            (rows[table], next) = (number(next, 0, pages)?, next.wrapping_add(4));
        }
        let heap = |bit: u64| if first >> 48 & bit == 0 { 2 } else { 4 };
        let width = |column: Column| match column {
            Bytes(count) => count,
            Text => heap(1),
            Guid => heap(2),
            Blob => heap(4),
            Row(tables) => {
                let room = (1 << 16) / tables.len().next_power_of_two() as u64;
                if tables.iter().all(|&table| rows[table] < room) { 2 } else { 4 }
            }
        };
        let mut tables = [Table::default(); TABLES.len()];
        for ((table, columns), rows) in tables.iter_mut().zip(TABLES).zip(rows) {
            let ends =
                std::array::from_fn(|last| columns.iter().take(last + 1).copied().map(width).sum());
            *table = Table { start: next, rows, ends };
            next = next.wrapping_add(rows * ends[5]);
        }
        let texts = stream(root, "#Strings", pages)?;
        Some(Self {
            texts,
            types: tables[TYPES],
            methods: tables[METHODS],
            nestings: tables[NESTINGS],
        })
    }

    fn text(&self, table: &Table, row: u64, column: usize, pages: &Pages) -> Option<String> {
        pages.c_string(self.texts.wrapping_add(table.cell(row, column, pages)?))
    }

    /// Its class, as `Space.Outer+Inner`, and its own name.
    pub fn method(&self, row: u64, pages: &Pages) -> Option<(String, String)> {
        const MAX_NESTING: usize = 16;
        let outer = |&inner: &u64| {
            let nesting = self.nestings.last_at_most(0, inner, pages)?;
            (self.nestings.cell(nesting, 0, pages)? == inner)
                .then(|| self.nestings.cell(nesting, 1, pages))?
        };
        let own = self.types.last_at_most(5, row, pages);
        let classes = Vec::from_iter(std::iter::successors(own, outer).take(MAX_NESTING));
        let names = classes.iter().rev().map(|&class| self.text(&self.types, class, 1, pages));
        let mut class = names.collect::<Option<Vec<_>>>()?.join("+");
        let space = self.text(&self.types, *classes.last()?, 2, pages)?;
        if !space.is_empty() {
            class = format!("{space}.{class}");
        }
        Some((class, self.text(&self.methods, row, 1, pages)?))
    }
}
