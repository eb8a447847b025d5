//! Finds the labels that a program publishes about a thread's current request, and copies their
//! bytes. BPF does so at a sample, and user space while a thread or a goroutine holds still.
//!
//! What is copied is a list of entries. Each is a word that [`Entry`] describes, then its bytes,
//! padded to whole words.

use bytemuck::{Pod, Zeroable};

use crate::go::Words;
use crate::table::turns;

pub const MAX_PROCESSES: u32 = 2048;
/// Of one source.
pub const MAX_LABELS: u64 = 16;
/// Of a name or a value.
pub const MAX_TEXT_BYTES: u64 = 256;
/// Of OpenTelemetry's attributes, for which its proposal advises 612.
pub const MAX_ATTRIBUTE_BYTES: u64 = 1024;
/// Of all the entries of a sample.
pub const MAX_WORDS: usize = u8::MAX as usize;

/// Of a list of labels, a bucket of Go's, or the start of a goroutine.
pub const LOADED_WORDS: usize = 64;
pub const HEADER_BYTES: u64 = 28;

/// Where a process publishes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Sources {
    pub open_telemetry: ThreadLocal,
    pub custom_labels: ThreadLocal,
    pub go: GoLabels,
}

/// Values of [`ThreadLocal::storage`].
pub mod storage {
    pub const NONE: u32 = 0;
    /// At `offset` from the thread pointer.
    pub const STATIC: u32 = 1;
    /// At `offset` in the module's block, which the thread's table leads to.
    pub const GLIBC: u32 = 2;
    pub const MUSL: u32 = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ThreadLocal {
    pub storage: u32,
    pub module: u32,
    pub offset: u64,
    /// With glibc: an older table has another module in that place.
    pub generation: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct GoLabels {
    /// Of `labels` in `runtime.g`; 0 in a program that cannot set any.
    pub in_goroutine: u16,
    /// Of `curg` in `runtime.m`.
    pub in_machine: u16,
    /// They are a map up to Go 1.23, and then a slice.
    pub is_map: u32,
    /// The start and the end of the program's constants, which user space takes from its file.
    pub constants: [u64; 2],
}

/// Values of [`Entry::kind`].
pub mod entry {
    /// Its value is the next entry.
    pub const NAME: u8 = 1;
    pub const VALUE: u8 = 2;
    /// The header of OpenTelemetry's record.
    pub const HEADER: u8 = 3;
    /// OpenTelemetry's attributes.
    pub const ATTRIBUTES: u8 = 4;
    /// The source does not hold what its layout says.
    pub const INVALID: u8 = 5;
    /// Labels were left out.
    pub const TOO_MANY: u8 = 6;
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Entry {
    pub kind: u8,
    /// Nonzero if the bytes were not read. One word follows in their place: their address.
    pub is_absent: u8,
    pub bytes: u16,
    /// Nonzero if there were more.
    pub is_cut: u32,
}

impl Entry {
    /// For `length` bytes, of which it takes as many as its kind may have.
    #[inline(always)]
    pub fn of(kind: u8, length: u64) -> Self {
        let most = if kind == entry::ATTRIBUTES { MAX_ATTRIBUTE_BYTES } else { MAX_TEXT_BYTES };
        Self { kind, is_absent: 0, bytes: length.min(most) as u16, is_cut: (length > most).into() }
    }

    #[inline(always)]
    pub fn word(self) -> u64 {
        bytemuck::must_cast(self)
    }

    /// How many follow it.
    #[inline(always)]
    pub fn words(self) -> usize {
        if self.is_absent != 0 { 1 } else { usize::from(self.bytes).div_ceil(8) }
    }
}

/// Takes the entries. Each read is a helper's call in BPF, which is most of what a label costs.
pub trait Copier: Words + Sized {
    /// Returns the last word that was copied, with whatever follows the bytes in it.
    fn copy(&mut self, kind: u8, address: u64, length: u64) -> Option<u64>;

    /// For a text that is known to be in a file.
    fn refer(&mut self, kind: u8, address: u64, length: u64);

    /// Reads up to [`LOADED_WORDS`], and returns whether it could.
    fn load(&mut self, address: u64, words: u64) -> bool;

    fn loaded(&mut self, index: u64) -> u64;

    #[inline(always)]
    fn note(&mut self, kind: u8) {
        self.copy(kind, 0, 0);
    }

    /// BPF makes a function of each of these, which the verifier then checks only once.
    #[inline(always)]
    fn go_label(&mut self, name: u64, value: u64, constants: [u64; 2]) {
        copy_go_label(self, name, value, constants);
    }

    #[inline(always)]
    fn go_bucket(&mut self, constants: [u64; 2]) -> u64 {
        copy_go_bucket(self, constants)
    }

    #[inline(always)]
    fn custom_label(&mut self, index: u64) {
        copy_custom_label(self, index);
    }
}

impl ThreadLocal {
    /// The pointer that a thread has in it; 0 if the thread has yet to use it.
    #[inline(always)]
    pub fn read(&self, thread_pointer: u64, memory: &impl Words) -> u64 {
        let module = u64::from(self.module);
        let block = match self.storage {
            storage::STATIC => thread_pointer,
            storage::GLIBC => {
                let table =
                    memory.word(thread_pointer.wrapping_add_signed(crate::arch::GLIBC_TLS_TABLE));
                match memory.words(table.wrapping_sub(16)) {
                    Some([length, _, generation])
                        if module <= length && self.generation <= generation =>
                    {
                        memory.word(table.wrapping_add(16 * module))
                    }
                    _ => 0,
                }
            }
            storage::MUSL => {
                let table =
                    memory.word(thread_pointer.wrapping_add_signed(crate::arch::MUSL_TLS_TABLE));
                if module <= memory.word(table) {
                    memory.word(table.wrapping_add(8 * module))
                } else {
                    0
                }
            }
            _ => 0,
        };
        // glibc marks a block that it has not made with all ones.
        if block == 0 || block == u64::MAX {
            0
        } else {
            memory.word(block.wrapping_add(self.offset))
        }
    }
}

/// `record` is as OpenTelemetry's proposal 4947 lays it out.
#[inline(always)]
pub fn copy_open_telemetry(out: &mut impl Copier, record: u64) {
    // The header ends with whether it is valid, its flags, and the size of its attributes.
    if let Some(end) = out.copy(entry::HEADER, record, HEADER_BYTES)
        && let (1, bytes @ 1..) = (end as u8, (end >> 16) as u16)
    {
        out.copy(entry::ATTRIBUTES, record.wrapping_add(HEADER_BYTES), bytes.into());
    }
}

const LABEL_WORDS: u64 = 4;

/// Loads the labels that a pointer, a count and a capacity describe, and returns how many.
#[inline(always)]
fn load_list(out: &mut impl Copier, address: u64) -> u64 {
    let (count, fault) = match out.words(address) {
        Some([_, 0, _]) => return 0,
        Some([first, count, capacity])
            if count <= capacity && out.load(first, LABEL_WORDS * count.min(MAX_LABELS)) =>
        {
            if count <= MAX_LABELS {
                return count;
            }
            (MAX_LABELS, entry::TOO_MANY)
        }
        _ => (0, entry::INVALID),
    };
    out.note(fault);
    count
}

/// `set` is as version 1 of Polar Signals' custom labels lays it out.
#[inline(always)]
pub fn copy_custom_labels(out: &mut impl Copier, set: u64) {
    let count = load_list(out, set);
    for index in turns(MAX_LABELS) {
        if index >= count {
            break;
        }
        out.custom_label(LABEL_WORDS * index);
    }
}

/// `index` is that of its first word. One whose name is null has been deleted.
#[inline(always)]
pub fn copy_custom_label(out: &mut impl Copier, index: u64) {
    if out.loaded(index + 1) != 0 {
        for (kind, at) in [(entry::NAME, index), (entry::VALUE, index + 2)] {
            let (length, address) = (out.loaded(at), out.loaded(at + 1));
            out.copy(kind, address, length);
        }
    }
}

/// `labels` is a goroutine's pointer to its `pprof.labelMap`, which is never changed once it is set.
#[inline(always)]
pub fn copy_go_labels(out: &mut impl Copier, labels: u64, is_map: bool, constants: [u64; 2]) {
    if is_map {
        return copy_go_map(out, out.word(labels), constants);
    }
    let count = load_list(out, labels);
    for index in turns(MAX_LABELS) {
        if index >= count {
            break;
        }
        out.go_label(LABEL_WORDS * index, LABEL_WORDS * index + STRING_WORDS, constants);
    }
}

const STRING_WORDS: u64 = 2;
/// A bucket has a byte of each slot's hash, the slots' names, their values, and the next bucket.
const SLOTS: u64 = 8;
const BUCKET_WORDS: u64 = 1 + 2 * SLOTS * STRING_WORDS + 1;

/// `map` is a `runtime.hmap`. One of so few labels has finished growing when its last is added.
#[inline(always)]
fn copy_go_map(out: &mut impl Copier, map: u64, constants: [u64; 2]) {
    const MAX_BUCKETS: u64 = 8;
    let Some([count, flags, first]) = out.words(map) else { return out.note(entry::INVALID) };
    let log_buckets = (flags >> 8) as u8;
    if count > MAX_LABELS || log_buckets > 2 {
        return out.note(entry::TOO_MANY);
    }
    let (mut left, mut bucket, mut chain) = (count, first, first);
    for _ in turns(MAX_BUCKETS) {
        let is_inside = chain.wrapping_sub(first) < (8 * BUCKET_WORDS) << log_buckets;
        if left == 0 || !is_inside || !out.load(bucket, BUCKET_WORDS) {
            break;
        }
        left = left.wrapping_sub(out.go_bucket(constants));
        bucket = out.loaded(BUCKET_WORDS - 1);
        if bucket == 0 {
            chain = chain.wrapping_add(8 * BUCKET_WORDS);
            bucket = chain;
        }
    }
    if left != 0 {
        out.note(entry::INVALID);
    }
}

/// Of the one that is loaded. Returns how many labels it has.
#[inline(always)]
pub fn copy_go_bucket(out: &mut impl Copier, constants: [u64; 2]) -> u64 {
    /// Lower ones mark a slot that is empty, or has moved.
    const LEAST_HASH: u8 = 5;
    let (hashes, mut count) = (out.loaded(0), 0);
    for slot in turns(SLOTS) {
        if (hashes >> (8 * slot)) as u8 >= LEAST_HASH {
            let name = 1 + STRING_WORDS * slot;
            out.go_label(name, name + SLOTS * STRING_WORDS, constants);
            count += 1;
        }
    }
    count
}

/// Each string is given by the index of its first word.
#[inline(always)]
pub fn copy_go_label(out: &mut impl Copier, name: u64, value: u64, [start, end]: [u64; 2]) {
    for (kind, at) in [(entry::NAME, name), (entry::VALUE, value)] {
        let (address, length) = (out.loaded(at), out.loaded(at + 1));
        if (start..end).contains(&address) && length != 0 {
            out.refer(kind, address, length);
        } else {
            out.copy(kind, address, length);
        }
    }
}

impl GoLabels {
    /// The labels of the goroutine that a thread works for, on whichever stack, as Go's own
    /// profiler takes them; 0 if there are none.
    #[inline(always)]
    pub fn of_thread(&self, machine: u64, memory: &impl Words) -> u64 {
        let current = memory.word(machine.wrapping_add(self.in_machine.into()));
        let is_its_own =
            current != 0 && memory.word(current.wrapping_add(crate::go::G_MACHINE)) == machine;
        if is_its_own { memory.word(current.wrapping_add(self.in_goroutine.into())) } else { 0 }
    }
}
