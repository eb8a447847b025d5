//! The rows of an SQLite file, found leaf by leaf. Neither the header, the schema nor an interior
//! page is needed, so damage to one page hides only the rows that it holds.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::database::FILE;
use super::encoded::PAGE_BYTES;
use super::wal::{Log, word_at};

type Page = [u8; PAGE_BYTES];

const TABLE_LEAF: u8 = 13;
const LEAF_HEADER_BYTES: usize = 8;
/// From page 2 on, one page in so many says what the pages after it are for, in 5 bytes each.
const POINTER_MAP_STEP: u32 = PAGE_BYTES as u32 / 5 + 1;
const FREE_PAGE: [u8; 5] = [2, 0, 0, 0, 0];
/// In the file's header.
const FIRST_TRUNK_AT: usize = 32;
/// How much of a row its leaf holds, by the file format's rules.
const MAX_LOCAL_BYTES: usize = PAGE_BYTES - 35;
const MIN_LOCAL_BYTES: usize = (PAGE_BYTES - 12) * 32 / 255 - 23;
const OVERFLOW_BYTES: usize = PAGE_BYTES - 4;

pub struct Pages {
    file: File,
    log: Log,
    count: u32,
}

/// Where a row starts.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    page: u32,
    offset: u16,
}

#[derive(Debug)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    /// Nothing if it goes on in another page.
    Blob(Option<&'a [u8]>),
    Other,
}

struct Cell<'a> {
    row_id: i64,
    length: usize,
    local: &'a [u8],
    /// 0 if `local` is all.
    next_page: u32,
}

impl Pages {
    pub fn open(folder: &Path) -> std::io::Result<Self> {
        let file = File::open(folder.join(FILE))?;
        let count = file.metadata()?.len().div_ceil(PAGE_BYTES as u64) as u32;
        Ok(Self { file, log: Log::read(folder)?, count })
    }

    /// Zeros where it cannot be read, as on a bad sector.
    fn page(&self, number: u32) -> Page {
        self.log.page(number).copied().unwrap_or_else(|| {
            let mut page = [0; PAGE_BYTES];
            let _ = self.file.read_at(&mut page, u64::from(number - 1) * PAGE_BYTES as u64);
            page
        })
    }

    /// Free pages still hold the rows that were deleted. The free list stands in for a wiped map.
    fn is_free_or_map(&self, number: u32, free_list: &BTreeSet<u32>) -> bool {
        let position = (number - 2) % POINTER_MAP_STEP;
        if position == 0 {
            return true;
        }
        let entry = &self.page(number - position)[5 * (position as usize - 1)..][..5];
        entry == FREE_PAGE || entry == [0; 5] && free_list.contains(&number)
    }

    /// Each trunk page has the next trunk, a count, and that many free pages.
    fn free_list(&self) -> BTreeSet<u32> {
        let (mut free, mut next) = (BTreeSet::new(), word_at(&self.page(1), FIRST_TRUNK_AT));
        while let Some(number) = next.filter(|number| (2..=self.count).contains(number))
            && free.insert(number)
        {
            let trunk = self.page(number);
            let leaves = (0..word_at(&trunk, 4).unwrap_or(0) as usize)
                .map_while(|index| word_at(&trunk, 8 + 4 * index));
            free.extend(leaves.filter(|&leaf| leaf <= self.count));
            next = word_at(&trunk, 0);
        }
        free
    }

    /// Visits the ID and values of each row, of whatever table.
    pub fn each_row(&self, mut visit: impl FnMut(i64, &[Value], Place)) {
        let only_in_log: BTreeSet<_> =
            self.log.page_numbers().filter(|&number| number > self.count.max(1)).collect();
        let free_list = self.free_list();
        for number in (2..=self.count).chain(only_in_log) {
            let page = self.page(number);
            if page[0] != TABLE_LEAF || self.is_free_or_map(number, &free_list) {
                continue;
            }
            let cells = u16::from_be_bytes([page[3], page[4]]).into();
            let offsets = page[LEAF_HEADER_BYTES..].as_chunks().0.iter().take(cells);
            for offset in offsets.copied().map(u16::from_be_bytes) {
                if let Some(cell) = cell(&page, offset)
                    && let Some(values) = values(cell.local, cell.length)
                {
                    visit(cell.row_id, &values, Place { page: number, offset });
                }
            }
        }
    }

    /// The blob in one column of a row.
    pub fn blob(&self, place: Place, column: usize) -> Option<Vec<u8>> {
        let leaf = self.page(place.page);
        let Cell { length, local, mut next_page, .. } = cell(&leaf, place.offset)?;
        let (mut record, mut seen) = (local.to_vec(), BTreeSet::new());
        while record.len() < length {
            if next_page == 0 || !seen.insert(next_page) {
                break;
            }
            let page = self.page(next_page);
            record.extend(&page[4..][..OVERFLOW_BYTES.min(length - record.len())]);
            next_page = word_at(&page, 0)?;
        }
        match *values(&record, length)?.get(column)? {
            Value::Blob(blob) => blob.map(Vec::from),
            _ => None,
        }
    }
}

/// Seven bits a byte, high ones first, and all eight of a ninth.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | u64::from(*bytes.split_off_first()?))
}

fn cell(page: &Page, offset: u16) -> Option<Cell<'_>> {
    let mut bytes = page.get(offset.into()..)?;
    let length = usize::try_from(varint(&mut bytes)?).ok()?;
    let row_id = varint(&mut bytes)?.cast_signed();
    if length <= MAX_LOCAL_BYTES {
        return Some(Cell { row_id, length, local: bytes.get(..length)?, next_page: 0 });
    }
    let rest = MIN_LOCAL_BYTES + (length - MIN_LOCAL_BYTES) % OVERFLOW_BYTES;
    let local = if rest <= MAX_LOCAL_BYTES { rest } else { MIN_LOCAL_BYTES };
    Some(Cell { row_id, length, local: bytes.get(..local)?, next_page: word_at(bytes, local)? })
}

/// `start` is the start of a record of `length` bytes.
fn values(start: &[u8], length: usize) -> Option<Vec<Value<'_>>> {
    let mut after_size = start;
    let mut offset = usize::try_from(varint(&mut after_size)?).ok()?;
    let mut kinds = start.get(start.len() - after_size.len()..offset)?;
    let mut values = Vec::new();
    while !kinds.is_empty() {
        let kind = usize::try_from(varint(&mut kinds)?).ok()?;
        let size = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0].get(kind).copied();
        let end = offset.checked_add(size.unwrap_or_else(|| (kind - 12) / 2))?;
        let bytes = start.get(offset..end);
        values.push(match kind {
            0 => Value::Null,
            1..=6 => {
                let (&first, rest) = bytes?.split_first()?;
                let append = |number: i64, &byte: &u8| number << 8 | i64::from(byte);
                Value::Integer(rest.iter().fold(first.cast_signed().into(), append))
            }
            8 | 9 => Value::Integer((kind == 9).into()),
            12.. if kind.is_multiple_of(2) => Value::Blob(bytes),
            _ => Value::Other,
        });
        offset = end;
    }
    (offset == length).then_some(values)
}
