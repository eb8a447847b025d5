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
}

/// Values of [`Entry::kind`].
pub mod entry {
    /// Its value is the next entry.
    pub const NAME: u8 = 1;
    pub const VALUE: u8 = 2;
    /// OpenTelemetry's trace ID and span ID.
    pub const IDS: u8 = 3;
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
    /// Nonzero if the bytes were not in memory. One word follows in their place: their address.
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

/// Takes the entries. BPF makes a function of each step, which the verifier then checks only once.
pub trait Copier: Words + Sized {
    fn copy(&mut self, kind: u8, address: u64, length: u64);

    #[inline(always)]
    fn note(&mut self, kind: u8) {
        self.copy(kind, 0, 0);
    }

    #[inline(always)]
    fn go_label(&mut self, name: u64, value: u64) {
        copy_go_label(self, name, value);
    }

    /// Returns how many labels it has.
    #[inline(always)]
    fn go_bucket(&mut self, bucket: u64) -> u64 {
        copy_go_bucket(self, bucket)
    }

    #[inline(always)]
    fn custom_label(&mut self, label: u64) {
        copy_custom_label(self, label);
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
    const ID_BYTES: u64 = 24;
    const HEADER_BYTES: u64 = 28;
    // The last word of the header, as the record may end with it.
    let Some([word]) = out.words(record.wrapping_add(HEADER_BYTES - 8)) else {
        return out.note(entry::INVALID);
    };
    match ((word >> 32) as u8, word >> 48) {
        // It is detached, or is being written.
        (0, _) => {}
        (1, attribute_bytes) => {
            out.copy(entry::IDS, record, ID_BYTES);
            out.copy(entry::ATTRIBUTES, record.wrapping_add(HEADER_BYTES), attribute_bytes);
        }
        _ => out.note(entry::INVALID),
    }
}

/// How many of a list of labels are taken, and where it is.
#[inline(always)]
fn list_at(out: &mut impl Copier, address: u64) -> (u64, u64) {
    match out.words(address) {
        Some([first, count, capacity]) if count <= capacity => {
            if count > MAX_LABELS {
                out.note(entry::TOO_MANY);
            }
            (count.min(MAX_LABELS), first)
        }
        _ => {
            out.note(entry::INVALID);
            (0, 0)
        }
    }
}

const LABEL_BYTES: u64 = 32;

/// `set` is as version 1 of Polar Signals' custom labels lays it out.
#[inline(always)]
pub fn copy_custom_labels(out: &mut impl Copier, set: u64) {
    let (count, first) = list_at(out, set);
    for index in turns(MAX_LABELS) {
        if index >= count {
            break;
        }
        out.custom_label(first.wrapping_add(LABEL_BYTES * index));
    }
}

#[inline(always)]
pub fn copy_custom_label(out: &mut impl Copier, label: u64) {
    match out.words(label) {
        // It has been deleted.
        Some([_, 0, _, _]) => {}
        Some([name_bytes, name, value_bytes, value]) => {
            out.copy(entry::NAME, name, name_bytes);
            out.copy(entry::VALUE, value, value_bytes);
        }
        None => out.note(entry::INVALID),
    }
}

/// `labels` is a goroutine's pointer to its `pprof.labelMap`, which is never changed once it is set.
#[inline(always)]
pub fn copy_go_labels(out: &mut impl Copier, labels: u64, is_map: bool) {
    if is_map {
        return copy_go_map(out, out.word(labels));
    }
    let (count, first) = list_at(out, labels);
    for index in turns(MAX_LABELS) {
        if index >= count {
            break;
        }
        let label = first.wrapping_add(LABEL_BYTES * index);
        out.go_label(label, label.wrapping_add(STRING_BYTES));
    }
}

const STRING_BYTES: u64 = 16;
/// A bucket has a byte of each slot's hash, the slots' names, their values, and the next bucket.
const SLOTS: u64 = 8;
const BUCKET_BYTES: u64 = SLOTS + 2 * SLOTS * STRING_BYTES + 8;

/// `map` is a `runtime.hmap`. One of so few labels has finished growing when its last is added.
#[inline(always)]
fn copy_go_map(out: &mut impl Copier, map: u64) {
    const MAX_BUCKETS: u64 = 8;
    let Some([count, flags, first]) = out.words(map) else { return out.note(entry::INVALID) };
    let log_buckets = (flags >> 8) as u8;
    if count > MAX_LABELS || log_buckets > 2 {
        return out.note(entry::TOO_MANY);
    }
    let (mut left, mut bucket, mut chain) = (count, first, first);
    for _ in turns(MAX_BUCKETS) {
        if left == 0 || chain.wrapping_sub(first) >= BUCKET_BYTES << log_buckets {
            break;
        }
        left = left.wrapping_sub(out.go_bucket(bucket));
        bucket = out.word(bucket.wrapping_add(BUCKET_BYTES - 8));
        if bucket == 0 {
            chain = chain.wrapping_add(BUCKET_BYTES);
            bucket = chain;
        }
    }
    if left != 0 {
        out.note(entry::INVALID);
    }
}

#[inline(always)]
pub fn copy_go_bucket(out: &mut impl Copier, bucket: u64) -> u64 {
    /// Lower ones mark a slot that is empty, or has moved.
    const LEAST_HASH: u8 = 5;
    let (hashes, mut count) = (out.word(bucket), 0);
    for slot in turns(SLOTS) {
        if (hashes >> (8 * slot)) as u8 >= LEAST_HASH {
            let name = bucket.wrapping_add(SLOTS + STRING_BYTES * slot);
            out.go_label(name, name.wrapping_add(SLOTS * STRING_BYTES));
            count += 1;
        }
    }
    count
}

#[inline(always)]
pub fn copy_go_label(out: &mut impl Copier, name: u64, value: u64) {
    match (out.words(name), out.words(value)) {
        (Some([name, name_bytes]), Some([value, value_bytes])) => {
            out.copy(entry::NAME, name, name_bytes);
            out.copy(entry::VALUE, value, value_bytes);
        }
        _ => out.note(entry::INVALID),
    }
}

impl GoLabels {
    /// The labels of the goroutine that a thread works for, on whichever stack, as Go's own
    /// profiler takes them; 0 if there are none. `g` is the one that runs, if that is known.
    #[inline(always)]
    pub fn of_thread(&self, machine: u64, g: u64, memory: &impl Words) -> u64 {
        let current = memory.word(machine.wrapping_add(self.in_machine.into()));
        let is_its_own =
            current == g || memory.word(current.wrapping_add(crate::go::G_MACHINE)) == machine;
        if current != 0 && is_its_own {
            memory.word(current.wrapping_add(self.in_goroutine.into()))
        } else {
            0
        }
    }
}
