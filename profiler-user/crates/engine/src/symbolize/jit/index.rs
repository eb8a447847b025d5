//! Which parts of a perf map or jitdump speak of which addresses. It takes a sixtieth of the file's
//! size, and finds a name again once memory has had to forget it.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::changes::{self, Change};
use crate::process::JitFormat;

/// How much of a file is read at once.
pub const CHUNK_BYTES: usize = 64 << 10;
/// Past this, the oldest part of the file is forgotten.
const MAX_CHUNKS: usize = 1 << 12;
const PAGE_SHIFT: u32 = 12;
const PAGE_BITS: u64 = 1 << 13;

/// A set of pages, in which those that are a multiple of 32 MiB apart are one.
pub struct Pages(Box<[u64; PAGE_BITS as usize / 64]>);

impl Default for Pages {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl Pages {
    fn of(range: Range<u64>) -> Self {
        let mut pages = Self::default();
        pages.add(range);
        pages
    }

    pub fn add(&mut self, range: Range<u64>) {
        let (first, last) = (range.start >> PAGE_SHIFT, range.end.saturating_sub(1) >> PAGE_SHIFT);
        if last.saturating_sub(first) >= PAGE_BITS {
            return self.0.fill(u64::MAX);
        }
        for bit in (first..=last).map(|page| page % PAGE_BITS) {
            self.0[bit as usize / 64] |= 1 << (bit % 64);
        }
    }

    fn meets(&self, other: &Self) -> bool {
        std::iter::zip(&*self.0, &*other.0).any(|(ours, theirs)| ours & theirs != 0)
    }
}

struct Chunk {
    part: Range<u64>,
    pages: Pages,
}

impl Chunk {
    /// Absent when the file cannot be read.
    fn replay(&self, file: &File, format: JitFormat, visit: impl FnMut(Change)) -> Option<()> {
        let mut bytes = vec![0; CHUNK_BYTES.min((self.part.end - self.part.start) as usize)];
        let length = file.read_at(&mut bytes, self.part.start).ok()?;
        match format {
            JitFormat::PerfMap => changes::of_lines(&bytes[..length], visit),
            JitFormat::Jitdump => changes::of_records(&bytes[..length], |_| false, visit),
        };
        Some(())
    }
}

#[derive(Default)]
pub struct Index {
    /// Oldest first.
    chunks: VecDeque<Chunk>,
}

impl Index {
    /// Notes the next part of the file.
    pub fn add(&mut self, part: Range<u64>, pages: Pages) {
        match self.chunks.back_mut() {
            Some(last)
                if last.part.end == part.start
                    && part.end - last.part.start <= CHUNK_BYTES as u64 =>
            {
                last.part.end = part.end;
                std::iter::zip(&mut *last.pages.0, *pages.0).for_each(|(old, new)| *old |= new);
            }
            _ if pages.0.iter().all(|&word| word == 0) => {}
            _ => self.chunks.push_back(Chunk { part, pages }),
        }
        if self.chunks.len() > MAX_CHUNKS {
            self.chunks.pop_front();
        }
    }

    pub fn bytes(&self) -> usize {
        self.chunks.len() * (size_of::<Chunk>() + PAGE_BITS as usize / 8)
    }

    pub fn forget_older_half(&mut self) {
        self.chunks.drain(..self.chunks.len().div_ceil(2));
    }

    /// The newest code at `address` and its name, unless later code overlaps it.
    pub fn find(
        &self,
        file: &File,
        format: JitFormat,
        address: u64,
    ) -> Option<(Range<u64>, Vec<u8>)> {
        let page = Pages::of(address..address.checked_add(1)?);
        let overlaps = |change: &Change, code: &Range<u64>| {
            change.ranges().any(|range| range.start < code.end && code.start < range.end)
        };
        for (number, chunk) in self.chunks.iter().enumerate().rev() {
            if !chunk.pages.meets(&page) {
                continue;
            }
            let (mut found, mut is_gone) = (None::<(Range<u64>, Vec<u8>)>, false);
            chunk.replay(file, format, |change| {
                if change.code.contains(&address) {
                    (found, is_gone) = (Some((change.code, change.name.to_vec())), false);
                } else if let Some((code, _)) = &found {
                    is_gone |= overlaps(&change, code);
                }
            })?;
            let Some((code, name)) = found else { continue };
            let pages = Pages::of(code.clone());
            for later in self.chunks.range(number + 1..).filter(|later| later.pages.meets(&pages)) {
                later.replay(file, format, |change| is_gone |= overlaps(&change, &code))?;
            }
            return (!is_gone).then_some((code, name));
        }
        None
    }
}
