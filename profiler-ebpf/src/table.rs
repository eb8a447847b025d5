//! The tables that user space teaches the kernel. A process lists its [`CodeRange`]s; a range leads
//! to a 64 KiB [`Piece`] of a file, shared by all processes; a piece lists [`Block`]s of rows.

use bytemuck::{Pod, Zeroable};

use crate::rule::PackedRule;

pub const PIECE_SHIFT: u32 = 16;
pub const RANGES_PER_PROCESS: usize = 64;
pub const BLOCKS_PER_PIECE: usize = 32;
pub const ROWS_PER_BLOCK: usize = 256;
pub const MAX_PROCESSES: u32 = 1024;

/// [`CodeRange::file`] of code that no file backs.
pub const ANONYMOUS: u32 = 0;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CodeRange {
    /// The address of the range's first byte in the ELF file's own layout. Code that no file backs
    /// has its [`PackedRule`] here.
    pub elf_start: u64,
    pub length: u32,
    pub file: u32,
}

/// The mappings in which a process has been sampled. Unused `starts` hold `u64::MAX`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ProcessRanges {
    /// Never shared by two lists.
    pub generation: u64,
    pub starts: [u64; RANGES_PER_PROCESS],
    pub ranges: [CodeRange; RANGES_PER_PROCESS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct PieceKey {
    pub file: u32,
    /// The ELF address, shifted by [`PIECE_SHIFT`].
    pub number: u32,
}

/// Unused entries repeat the last one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Piece {
    pub starts: [u16; BLOCKS_PER_PIECE],
    pub blocks: [u16; BLOCKS_PER_PIECE],
}

/// Rows in address order. Unused entries repeat the last one.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Block {
    /// Lets a reader see that the block was evicted and reused under it.
    pub owner: PieceKey,
    pub starts: [u16; ROWS_PER_BLOCK],
    pub rules: [PackedRule; ROWS_PER_BLOCK],
}

/// The index of the last of the sorted `starts` that is at most `key`, or 0.
/// `N` is a power of two, and values stay under 2^63 but for a padding of all ones.
///
/// It has no branches: the verifier would follow each of the `N` paths of a plain search.
#[inline(always)]
pub fn last_at_most<T: Copy + Into<u64>, const N: usize>(starts: &[T; N], key: u64) -> usize {
    let mut index = 0;
    let mut stride = N / 2;
    while stride > 0 {
        let start = starts[(index | stride) & (N - 1)].into();
        let is_above = opaque(key.wrapping_sub(start) | start) as i64 >> 63;
        index = opaque((index | (stride & !opaque(is_above as u64) as usize)) as u64) as usize;
        stride /= 2;
    }
    index & (N - 1)
}

/// `0..count`, with a counter that the optimizer cannot merge into the loop's other conditions.
/// The verifier must see it to know that the loop ends.
#[inline(always)]
pub fn turns(count: u64) -> impl Iterator<Item = u64> {
    let mut next = 0;
    core::iter::from_fn(move || {
        let turn = opaque(next);
        next = turn + 1;
        (turn < count).then_some(turn)
    })
}

/// Hides a value from the optimizer, which would otherwise turn arithmetic back into branches
/// and drop the bounds checks that the verifier needs to see.
#[inline(always)]
pub fn opaque(#[allow(unused_mut)] mut value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    // SAFETY: the assembly changes nothing. The kernel refuses the line table of an empty one.
    unsafe {
        core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack));
    }
    value
}
