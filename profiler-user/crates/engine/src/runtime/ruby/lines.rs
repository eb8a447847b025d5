//! From a frame's program counter to its line. An index of ranks says which entry a word has.

use pilotlight_ebpf::go::Words;

use crate::runtime::outside::Pages;

const ENTRY_BYTES: u64 = 12;
/// The ranks of the first words are stored whole, nine in a word.
const DIRECT_WORDS: u64 = 54;
const DIRECT_BYTES: u64 = 48;
const BLOCK_WORDS: u64 = 512;
const BLOCK_BYTES: u64 = 80;
const MAX_ENTRIES: u64 = 1 << 15;

/// Empty where there is no table, or it is too long.
#[derive(Default)]
pub struct Lines {
    /// The low half of the first instruction's address.
    start: u32,
    words: u64,
    lines: Vec<u32>,
    index: Vec<u64>,
}

impl Lines {
    /// `table` is where the body has it.
    pub fn read(body: u64, table: u16, pages: &Pages) -> Option<Self> {
        let [size, start] = pages.words(body)?;
        let [entries, _, count, index] = pages.words(body.wrapping_add(table.into()))?;
        let (words, count) = (size >> 32, count & 0xffff_ffff);
        (count <= MAX_ENTRIES && words <= 16 * MAX_ENTRIES).then_some(())?;
        let index_bytes = match words.checked_sub(DIRECT_WORDS) {
            _ if count == 1 => 0,
            None => 8 * words.div_ceil(9),
            Some(more) => DIRECT_BYTES + BLOCK_BYTES * more.div_ceil(BLOCK_WORDS),
        };
        let (entries, index) =
            (pages.bytes(entries, count * ENTRY_BYTES)?, pages.bytes(index, index_bytes)?);
        let line = |entry: &[u8]| i32::from_le_bytes(bytemuck::pod_read_unaligned(&entry[..4]));
        let lines = entries.chunks(ENTRY_BYTES as usize).map(|it| line(it).try_into().unwrap_or(0));
        let index = index.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        Some(Self { start: start as u32, words, lines: lines.collect(), index })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.lines) + size_of_val(&*self.index)
    }

    pub fn at(&self, counter: u32) -> Option<u32> {
        // It is past the instruction that runs.
        let word = u64::from(counter.wrapping_sub(self.start) / 8).saturating_sub(1);
        (word < self.words).then_some(())?;
        let rank = if self.lines.len() == 1 { 1 } else { self.rank(word)? };
        self.lines.get(rank.checked_sub(1)? as usize).copied()
    }

    /// How many entries start at that word or before.
    fn rank(&self, word: u64) -> Option<u64> {
        let at = |index: u64| self.index.get(index as usize);
        let Some(word) = word.checked_sub(DIRECT_WORDS) else {
            return Some(at(word / 9)? >> (7 * (word % 9)) & 0x7f);
        };
        let block = (DIRECT_BYTES + word / BLOCK_WORDS * BLOCK_BYTES) / 8;
        let part = word % BLOCK_WORDS / 64;
        let in_earlier_parts =
            if part == 0 { 0 } else { at(block + 1)? >> (9 * (part - 1)) & 0x1ff };
        let in_part = (at(block + 2 + part)? << (63 - word % 64)).count_ones();
        Some((at(block)? & 0xffff_ffff) + in_earlier_parts + u64::from(in_part))
    }
}
