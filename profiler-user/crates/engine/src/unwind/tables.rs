//! What the kernel has been taught, and what it must forget when its tables are full.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::Zeroable;
use foldhash::HashMap;
use gimli::UnwindContext;
use model::{ChainEntry, Counts, ProcessAddress, ProcessKey, SECOND_NS};
use pilotlight_ebpf::rule::{PackedRule, Rule};
use pilotlight_ebpf::table::{
    ANONYMOUS, BLOCKS_PER_PIECE, Block, CodeRange, MAX_PROCESSES, PIECE_SHIFT, Piece, PieceKey,
    ProcessRanges, RANGES_PER_PROCESS, ROWS_PER_BLOCK,
};

use super::generated::Generated;
use super::place::{Locator, Place, SpaceAt};
use super::rows::{Row, rows_of_piece};
use crate::binary::Binary;
use crate::process::Mapping;

/// Code that took other code's place is unwound from snapshots until it has stayed this long.
/// It may be taking turns, and each turn would cut the stacks of samples in flight.
const SETTLING_NS: u64 = 2 * SECOND_NS;
/// To make a piece's rows costs about as much as to unwind so many snapshots.
const NEEDS_WORTH_A_PIECE: u8 = 3;
const MAX_NEEDED_PIECES: usize = 1 << 13;

/// The kernel's side of the tables. A write that fails only leaves more work to user space.
pub trait TableWriter: Send {
    fn blocks(&self) -> u16;
    fn write_block(&mut self, index: u16, block: &Block) -> bool;
    fn write_piece(&mut self, key: PieceKey, piece: Option<&Piece>) -> bool;
    fn write_process(&mut self, key: ProcessKey, ranges: Option<&ProcessRanges>) -> bool;
}

struct LoadedPiece {
    blocks: Vec<u16>,
    last_used_ns: u64,
}

#[derive(Default)]
struct LoadedProcess {
    /// In the order of learning.
    ranges: Vec<(u64, CodeRange)>,
    generation: u32,
    last_used_ns: u64,
}

pub struct Tables {
    writer: Box<dyn TableWriter>,
    pieces: HashMap<PieceKey, LoadedPiece>,
    /// How often each missing piece has been needed. Absent when all are loaded at once.
    needs: Option<HashMap<PieceKey, u8>>,
    processes: HashMap<ProcessKey, LoadedProcess>,
    /// Oldest first, so that a walk in flight has long left a block before it is reused.
    free_blocks: VecDeque<u16>,
    /// The latest runs whose lists turned out to be unreliable, each with its last generation.
    disowned: VecDeque<(ProcessKey, u32)>,
    generation: u32,
    context: UnwindContext<usize>,
    counts: Arc<Counts>,
}

impl Tables {
    pub fn new(writer: Box<dyn TableWriter>, is_leisurely: bool, counts: Arc<Counts>) -> Self {
        counts.table_bytes_total.set(u64::from(writer.blocks()) * size_of::<Block>() as u64);
        let (pieces, processes, disowned, context) = Default::default();
        let free_blocks = (0..writer.blocks()).collect();
        let needs = is_leisurely.then(HashMap::default);
        Self {
            free_blocks,
            writer,
            pieces,
            needs,
            processes,
            disowned,
            generation: 0,
            context,
            counts,
        }
    }

    /// Loads whatever the kernel lacks to walk `chain` by itself. That can wait if a snapshot `was_enough`.
    pub fn teach(
        &mut self,
        run: ProcessKey,
        chain: &[ChainEntry],
        space: SpaceAt,
        generated: Generated,
        was_enough: bool,
    ) {
        let mut process = self.processes.remove(&run).unwrap_or_default();
        let (mut locator, mut last_piece, mut has_changed) = (Locator::new(space), None, false);
        for address in chain.iter().map(|entry| entry.instruction()) {
            let Some((mapping, place)) = locator.locate(address) else { break };
            let is_settled =
                mapping.stale_generation == 0 || space.time_ns > mapping.since_ns + SETTLING_NS;
            let piece = piece_of(place);
            if !is_settled
                || (generated == Generated::Stepped && mapping.binary().is_none())
                || (piece.is_some() && std::mem::replace(&mut last_piece, piece) == piece)
            {
                continue;
            }
            if let (Some(key), Some(binary)) = (piece, mapping.binary())
                && !(was_enough && self.puts_off(key))
            {
                self.load_piece(binary, key, space.time_ns);
            }
            has_changed |= process.learn(mapping, address, generated);
        }
        process.last_used_ns = space.time_ns;
        if has_changed {
            self.publish(run, &mut process);
        }
        if process.generation != 0 {
            self.processes.insert(run, process);
        }
    }

    /// Notes that the kernel walked these places, so that they are evicted last.
    pub fn touch(&mut self, run: ProcessKey, places: &[Place], time_ns: u64) {
        if let Some(process) = self.processes.get_mut(&run) {
            process.last_used_ns = time_ns;
        }
        if self.free_blocks.len() > usize::from(self.writer.blocks()) / 4 {
            return;
        }
        for key in places.iter().filter_map(|&place| piece_of(place)) {
            self.pieces.entry(key).and_modify(|piece| piece.last_used_ns = time_ns);
        }
    }

    /// The generation of the process's list, if the list covers part of `mapping`.
    pub fn generation_covering(&self, run: ProcessKey, mapping: &Mapping) -> Option<u32> {
        let process = self.processes.get(&run)?;
        let covers = process.ranges.iter().any(|range| overlaps(range, &mapping.range));
        covers.then_some(process.generation)
    }

    pub fn forget_range(&mut self, run: ProcessKey, replaced: &std::ops::Range<ProcessAddress>) {
        if let Some(mut process) = self.processes.remove(&run) {
            process.ranges.retain(|range| !overlaps(range, replaced));
            self.publish(run, &mut process);
            self.processes.insert(run, process);
        }
    }

    pub fn forget_process(&mut self, run: ProcessKey) {
        if self.processes.remove(&run).is_some() {
            self.writer.write_process(run, None);
        }
    }

    /// Forgets a list that may name code which the process no longer has.
    pub fn disown(&mut self, run: ProcessKey) {
        let Some(process) = self.processes.get(&run) else { return };
        if self.disowned.len() >= MAX_PROCESSES as usize {
            self.disowned.pop_front();
        }
        self.disowned.push_back((run, process.generation));
        self.forget_process(run);
    }

    /// The kernel goes on with a list until it has been removed, however much later that is than
    /// the moment at which it fell under suspicion.
    pub fn was_walked_with_disowned(&self, run: ProcessKey, generation: u32) -> bool {
        let is_current = self.processes.get(&run).is_some_and(|it| it.generation == generation);
        generation != 0
            && !is_current
            && self.disowned.iter().any(|&(of, last)| of == run && generation <= last)
    }

    fn publish(&mut self, run: ProcessKey, process: &mut LoadedProcess) {
        if self.processes.len() >= MAX_PROCESSES as usize
            && let Some((&idlest, _)) =
                self.processes.iter().min_by_key(|(_, process)| process.last_used_ns)
        {
            self.forget_process(idlest);
        }
        self.generation = self.generation.wrapping_add(1).max(1);
        process.generation = self.generation;
        let mut sorted = process.ranges.clone();
        sorted.sort_unstable_by_key(|(start, _)| *start);
        let generation = self.generation.into();
        let mut list = ProcessRanges { generation, starts: [u64::MAX; _], ..Zeroable::zeroed() };
        for (index, (start, range)) in sorted.into_iter().enumerate() {
            (list.starts[index], list.ranges[index]) = (start, range);
        }
        if !self.writer.write_process(run, Some(&list)) {
            process.ranges.clear();
            self.writer.write_process(run, None);
        }
    }

    fn puts_off(&mut self, key: PieceKey) -> bool {
        let (Some(needs), false) = (&mut self.needs, self.pieces.contains_key(&key)) else {
            return false;
        };
        if needs.len() >= MAX_NEEDED_PIECES {
            needs.clear();
        }
        let count = needs.entry(key).or_default();
        *count = count.saturating_add(1);
        *count < NEEDS_WORTH_A_PIECE
    }

    fn load_piece(&mut self, binary: &Binary, key: PieceKey, time_ns: u64) {
        if let Some(piece) = self.pieces.get_mut(&key) {
            piece.last_used_ns = time_ns;
            return;
        }
        let Some(mut rows) = rows_of_piece(binary, key.number, &mut self.context) else { return };
        let capacity = ROWS_PER_BLOCK * BLOCKS_PER_PIECE.min(self.writer.blocks().into());
        if rows.len() > capacity {
            rows[capacity - 1].1 = PackedRule::new(Rule::Unsupported);
            rows.truncate(capacity);
        }
        let needed = rows.len().div_ceil(ROWS_PER_BLOCK);
        self.make_room(needed);
        let blocks: Vec<u16> = self.free_blocks.drain(..needed).collect();
        let chunks: Vec<&[Row]> = rows.chunks(ROWS_PER_BLOCK).collect();
        let piece = Piece {
            starts: padded(&chunks, |chunk| chunk[0].0),
            blocks: padded(&blocks, |index| index),
        };
        let block_of = |rows| Block {
            owner: key,
            starts: padded(rows, |row: Row| row.0),
            rules: padded(rows, |row| row.1),
        };
        let is_written = std::iter::zip(&blocks, &chunks)
            .all(|(&index, rows)| self.writer.write_block(index, &block_of(rows)));
        if is_written && self.writer.write_piece(key, Some(&piece)) {
            let (count, path) = (rows.len(), binary.path.display());
            log::trace!("taught the kernel {count} rows for piece {} of {path}", key.number);
            self.pieces.insert(key, LoadedPiece { blocks, last_used_ns: time_ns });
            self.counts.pieces_loaded.add(1);
        } else {
            self.free_blocks.extend(blocks);
        }
        let used = usize::from(self.writer.blocks()) - self.free_blocks.len();
        self.counts.table_bytes_used.set((used * size_of::<Block>()) as u64);
    }

    /// Evicts the pieces that were used longest ago, until a sixteenth of the blocks is spare.
    fn make_room(&mut self, needed: usize) {
        let spare = usize::from(self.writer.blocks()) / 16;
        if self.free_blocks.len() >= needed + spare / 2 {
            return;
        }
        let mut by_age: Vec<_> =
            self.pieces.iter().map(|(key, piece)| (piece.last_used_ns, *key)).collect();
        by_age.sort_unstable_by_key(|(last_used_ns, _)| std::cmp::Reverse(*last_used_ns));
        while self.free_blocks.len() < needed + spare
            && let Some((_, key)) = by_age.pop()
        {
            self.writer.write_piece(key, None);
            self.free_blocks
                .extend(self.pieces.remove(&key).into_iter().flat_map(|piece| piece.blocks));
            self.counts.pieces_evicted.add(1);
        }
    }
}

impl LoadedProcess {
    /// Returns whether the list changed.
    fn learn(&mut self, mapping: &Mapping, address: ProcessAddress, generated: Generated) -> bool {
        let mut known = self.ranges.iter();
        if known.any(|(start, range)| address.0.wrapping_sub(*start) < range.length.into()) {
            return false;
        }
        let (file, elf_start) = match (mapping.binary(), mapping.elf_start()) {
            (None, _) => (ANONYMOUS, PackedRule::new(generated.rule_in(mapping)).0.into()),
            (Some(binary), Some(start)) => (binary.id.0, start.0),
            (Some(_), None) => return false,
        };
        let length = mapping.distance_to(mapping.range.end).try_into().unwrap_or(u32::MAX);
        self.ranges.retain(|range| !overlaps(range, &mapping.range));
        if self.ranges.len() == RANGES_PER_PROCESS {
            self.ranges.remove(0);
        }
        self.ranges.push((mapping.range.start.0, CodeRange { elf_start, length, file }));
        true
    }
}

fn piece_of(place: Place) -> Option<PieceKey> {
    let Place::InElf(file, address) = place else { return None };
    Some(PieceKey { file: file.0, number: (address.0 >> PIECE_SHIFT).try_into().ok()? })
}

fn overlaps((start, range): &(u64, CodeRange), other: &std::ops::Range<ProcessAddress>) -> bool {
    *start < other.end.0 && other.start.0 < start + u64::from(range.length)
}

/// `items` mapped to an array, with the last one repeated to fill it.
fn padded<T: Copy, U, const N: usize>(items: &[T], field: impl Fn(T) -> U) -> [U; N] {
    std::array::from_fn(|index| field(items[index.min(items.len() - 1)]))
}
