//! A virtual thread that has yielded resumes only its newest frames. The others stay in chunks on
//! the Java heap, which change with its next return. This finds them, at the moment of the sample.
//!
//! A sample's words are the address of the continuation's entry on the stack, the [`Chunk::frames`]
//! of each chunk from the newest, and a 0 if none is missing.

use bytemuck::{Pod, Zeroable};

use crate::go::Words;

/// Each collection that a waiting thread lives through can leave it another.
pub const MAX_CHUNKS: u64 = 32;
/// Of the chunks of one sample.
pub const MAX_BYTES: u64 = 128 << 10;
/// Under a frame's stack pointer: its frame pointer and its return address.
pub const LINK_BYTES: u64 = 16;

/// The JVM allows no larger one.
const MAX_STACK_BYTES: u64 = 1 << 30;
/// Of `ContinuationEntry`.
const ENTRY_CONTINUATION: u64 = 16;
/// The JVM has just frozen the frames that are on the stack, so the chunk has them too.
const CHUNK_IS_PREEMPTED: u32 = 1 << 6;

/// In the address of a chunk: its reference's colour says that it has not moved.
const IS_CURRENT: u64 = 1;

/// How a field of the heap holds a reference.
pub mod references {
    pub const PLAIN: u16 = 0;
    pub const COMPRESSED: u16 = 1;
    /// By generational ZGC, above its colours.
    pub const COLOURED: u16 = 2;
}

/// Offsets in bytes, named after their structure and field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub reference_base: u64,
    /// With ZGC: the address of the colours that say that a reference may be out of date.
    pub bad_colours_at: u64,
    pub reference_shift: u16,
    pub references: u16,
    pub thread_stack_base: u16,
    pub thread_stack_size: u16,
    pub thread_last_java_sp: u16,
    pub thread_entry: u16,
    pub continuation_tail: u16,
    pub chunk_parent: u16,
    pub chunk_continuation: u16,
    pub chunk_flags: u16,
    pub chunk_sp: u16,
    pub chunk_bottom: u16,
    /// Unless 0: early updates of JDK 21 have a size for the bottom, from which this is taken.
    pub chunk_arguments: u16,
    pub chunk_stack: u16,
    pub padding: [u16; 2],
}

pub struct Chunk {
    /// From the stack pointer of the newest frame to the end of the oldest. It may be empty.
    pub frames: [u64; 2],
    pub parent: u64,
}

#[inline(always)]
fn field(memory: &impl Words, base: u64, offset: u16) -> u64 {
    memory.word(base.wrapping_add(offset.into()))
}

impl Settings {
    /// Whether `thread` is the `JavaThread` whose stack has `sp`.
    #[inline(always)]
    pub fn owns(&self, thread: u64, sp: u64, memory: &impl Words) -> bool {
        let depth = field(memory, thread, self.thread_stack_base).wrapping_sub(sp);
        depth <= MAX_STACK_BYTES
            && (depth..=MAX_STACK_BYTES).contains(&field(memory, thread, self.thread_stack_size))
    }

    /// Of the continuation that the thread carries, if any.
    #[inline(always)]
    pub fn entry(&self, thread: u64, sp: u64, memory: &impl Words) -> Option<u64> {
        Some(field(memory, thread, self.thread_entry))
            .filter(|entry| entry.wrapping_sub(sp) <= MAX_STACK_BYTES)
    }

    /// The continuation and its newest chunk. Absent while the JVM moves frames into that.
    #[inline(always)]
    pub fn tail(&self, thread: u64, entry: u64, memory: &impl Words) -> Option<(u64, u64)> {
        if field(memory, thread, self.thread_last_java_sp) == entry {
            return None;
        }
        let [continuation] = memory.words(entry.wrapping_add(ENTRY_CONTINUATION))?;
        Some((continuation, self.reference(continuation, self.continuation_tail, memory)?))
    }

    /// Absent unless it is that continuation's: a concurrent collector may have moved it, and left
    /// the reference as it was.
    #[inline(always)]
    pub fn chunk(&self, chunk: u64, continuation: u64, memory: &impl Words) -> Option<Chunk> {
        /// The older ZGC has its colours above these.
        const ADDRESS_MASK: u64 = (1 << 42) - 8;
        let (chunk, is_current) = (chunk & !IS_CURRENT, chunk & IS_CURRENT != 0);
        let int = |offset| field(memory, chunk, offset) as u32;
        let owner = self.reference(chunk, self.chunk_continuation, memory)?;
        let is_own = is_current
            || (owner ^ continuation) & ADDRESS_MASK == 0
            || forwarded(owner & !IS_CURRENT, memory) == forwarded(continuation, memory);
        if !is_own || int(self.chunk_flags) & CHUNK_IS_PREEMPTED != 0 {
            return None;
        }
        let stack = chunk.wrapping_add(self.chunk_stack.into());
        let at = |words: u32| stack.wrapping_add(u64::from(words) << 3);
        let arguments = if self.chunk_arguments == 0 { 0 } else { int(self.chunk_arguments) };
        let frames = [at(int(self.chunk_sp)), at(int(self.chunk_bottom).wrapping_sub(arguments))];
        Some(Chunk { frames, parent: self.reference(chunk, self.chunk_parent, memory)? })
    }

    #[inline(always)]
    fn reference(&self, object: u64, offset: u16, memory: &impl Words) -> Option<u64> {
        let [word] = memory.words(object.wrapping_add(offset.into()))?;
        let address = match self.references {
            references::COMPRESSED if word as u32 == 0 => 0,
            references::COMPRESSED => self
                .reference_base
                .wrapping_add(u64::from(word as u32) << (self.reference_shift & 7)),
            references::COLOURED => without_colours(word),
            _ => word,
        };
        let is_current =
            address != 0 && memory.words(self.bad_colours_at).is_some_and(|[bad]| word & bad == 0);
        Some(if is_current { address | IS_CURRENT } else { address })
    }
}

/// Where Shenandoah has copied an object to, as its first word then says.
#[inline(always)]
fn forwarded(object: u64, memory: &impl Words) -> u64 {
    let mark = memory.word(object);
    if mark & 3 == 3 { mark & !3 } else { object }
}

/// On x86-64, the address begins just above the one of four bits that is set.
#[inline(always)]
fn without_colours(word: u64) -> u64 {
    match word >> 12 & 0xf {
        _ if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) => word >> 16,
        bits if bits & 1 != 0 => word >> 13,
        bits if bits & 2 != 0 => word >> 14,
        bits if bits & 4 != 0 => word >> 15,
        _ => word >> 16,
    }
}
