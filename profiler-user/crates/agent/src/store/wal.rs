//! SQLite's write-ahead log, read frame by frame. SQLite itself ends a log at the first frame that
//! fails its checksum, and so drops all later transactions without a word.

use std::io::ErrorKind;
use std::path::Path;

use foldhash::HashMap;

use super::database::LOG;
use super::encoded::PAGE_BYTES;

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
const FRAME_BYTES: usize = FRAME_HEADER_BYTES + PAGE_BYTES;

#[derive(Default)]
pub struct Log {
    bytes: Vec<u8>,
    /// Where the newest committed copy of each page starts.
    pages: HashMap<u32, usize>,
    /// A frame before the last commit fails its checksum.
    pub is_damaged: bool,
}

pub fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// Goes on from the checksum `before`. SQLite sums in the byte order of the host that writes.
fn checksum(before: [u8; 8], parts: [&[u8]; 2]) -> [u8; 8] {
    let before = u64::from_be_bytes(before);
    let (mut first, mut second) = ((before >> 32) as u32, before as u32);
    for &[a, b] in parts.iter().flat_map(|part| part.as_chunks::<4>().0.as_chunks::<2>().0) {
        first = first.wrapping_add(u32::from_ne_bytes(a)).wrapping_add(second);
        second = second.wrapping_add(u32::from_ne_bytes(b)).wrapping_add(first);
    }
    (u64::from(first) << 32 | u64::from(second)).to_be_bytes()
}

impl Log {
    pub fn read(folder: &Path) -> std::io::Result<Self> {
        match std::fs::read(folder.join(LOG)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => Ok(Self::parse(bytes?).unwrap_or_default()),
        }
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        let field = |bytes: &[u8], index: usize| bytes.as_chunks::<8>().0[index];
        let (header, frames) = bytes.split_at_checked(HEADER_BYTES)?;
        let frames = frames.as_chunks::<FRAME_BYTES>().0;
        let mut is_whole = checksum([0; 8], [&header[..24], &[]]) == field(header, 3);
        // Frames with another salt are left from before the last checkpoint.
        let salt = if is_whole { field(header, 2) } else { field(frames.first()?, 1) };
        let (mut before, mut committed, mut is_damaged) = (field(header, 3), 0, false);
        for (count, frame) in (1..).zip(frames) {
            let sum = checksum(before, [&frame[..8], &frame[FRAME_HEADER_BYTES..]]);
            before = field(frame, 2);
            let is_valid = field(frame, 1) == salt && sum == before;
            is_whole &= is_valid;
            if is_valid && word_at(frame, 4)? != 0 {
                (committed, is_damaged) = (count, !is_whole);
            }
        }
        let starts = (HEADER_BYTES + FRAME_HEADER_BYTES..).step_by(FRAME_BYTES);
        let numbers = frames[..committed].iter().filter_map(|frame| word_at(frame, 0));
        Some(Self { pages: numbers.zip(starts).collect(), is_damaged, bytes })
    }

    pub fn page(&self, number: u32) -> Option<&[u8; PAGE_BYTES]> {
        self.bytes[*self.pages.get(&number)?..].first_chunk()
    }

    pub fn page_numbers(&self) -> impl Iterator<Item = u32> {
        self.pages.keys().copied()
    }
}
