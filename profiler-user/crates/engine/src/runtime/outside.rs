//! Reading a runtime from outside while its thread holds still, and the tasks that have no thread.

use std::cell::RefCell;

use bytemuck::Pod;
use foldhash::HashMap;
use host::Memory;
use model::Sample;
use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::record::PAGE_BYTES;
use pilotlight_ebpf::request::GoLabels;
use pilotlight_ebpf::runtime::interpreter::Stacks;
use pilotlight_ebpf::survey::Sighting;

const PAGE: u64 = PAGE_BYTES as u64;

/// A runtime in one process. Each default is right for one that has no such thing.
pub trait Outside: Send {
    /// Copies a thread's stacks into `sample`, and returns whether the usual one is not needed.
    fn copy_stacks(&mut self, _: &Sighting, _: &mut Sample, _: Memory) -> bool {
        false
    }

    /// Adds what BPF would have read of the runtime's frames. Returns whether all that the sample
    /// holds is of one moment, which is so if `is_still` says so afterwards.
    fn read_frames(
        &mut self,
        _: &Sighting,
        _: &mut Sample,
        _: Memory,
        is_still: &dyn Fn() -> bool,
    ) -> bool {
        is_still()
    }

    /// Whether its words tell of the caller that a frame pointer skips.
    fn mends_leaf(&self) -> bool {
        false
    }

    /// What the label `thread` says of its tasks.
    fn task_name(&self) -> Option<&'static str> {
        None
    }

    /// From now on its tasks have their labels.
    fn read_labels_at(&mut self, _: GoLabels) {}

    /// How many there are. Until the next call each has a place, oldest first where that is known.
    fn count_tasks(&mut self, _: Memory, _now_ns: u64) -> usize {
        0
    }

    /// Absent unless it waits, and has no thread.
    fn task(&mut self, _place: usize, _: Memory) -> Option<Task> {
        None
    }
}

pub struct Task {
    /// The same for tasks that have the same stack and the same request.
    pub key: u64,
    /// It only lacks a thread.
    pub is_ready: bool,
    /// With no subject.
    pub sample: Sample,
}

/// Copies a stack as far as it can be read.
pub fn copy_range(sample: &mut Sample, range: std::ops::Range<u64>, memory: Memory) {
    const MAX_BYTES: u64 = 256 << 10;
    let length = range.end.saturating_sub(range.start).min(MAX_BYTES);
    sample.stack.push(range.start, memory.available(range.start, length as usize));
}

/// A process's memory for a moment. Each page is read once, as a system call costs more than a page.
pub struct Pages {
    memory: Memory,
    read: RefCell<HashMap<u64, Option<Vec<u8>>>>,
}

impl Pages {
    pub fn new(memory: Memory) -> Self {
        Self { memory, read: RefCell::default() }
    }

    /// For a later moment.
    pub fn anew(&self) -> Self {
        Self::new(self.memory)
    }

    pub fn value<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).then_some(value)
    }

    /// Returns whether all of `into` was filled.
    pub fn read(&self, address: u64, into: &mut [u8]) -> bool {
        const MAX_PAGES: usize = 256;
        let (page, offset) = (address / PAGE * PAGE, (address % PAGE) as usize);
        let mut read = self.read.borrow_mut();
        if offset + into.len() > PAGE_BYTES
            || (read.len() >= MAX_PAGES && !read.contains_key(&page))
        {
            return self.memory.read(address, into);
        }
        let bytes = read
            .entry(page)
            .or_insert_with(|| (page != 0).then(|| self.memory.bytes(page, PAGE_BYTES))?);
        bytes.as_ref().map(|bytes| into.copy_from_slice(&bytes[offset..][..into.len()])).is_some()
    }

    /// The caller bounds `length`.
    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.memory.bytes(address, length as usize)
    }

    /// The same for a few, through the pages that have been read.
    pub fn short_bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (0..length).map(|index| self.value(address.wrapping_add(index))).collect()
    }

    /// The same, as far as it can be read.
    pub fn available(&self, address: u64, length: u64) -> Vec<u8> {
        self.memory.available(address, length as usize)
    }

    /// Absent if it is longer than a path can be.
    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.available(address, libc::PATH_MAX as u64);
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into())
    }

    /// A word of a structure; 0 if it cannot be read.
    pub fn field(&self, base: u64, offset: u16) -> u64 {
        self.word(base.wrapping_add(offset.into()))
    }
}

impl Stacks for Pages {}

impl Words for Pages {
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        for (word, index) in words.iter_mut().zip(0..) {
            *word = self.value(address.wrapping_add(8 * index))?;
        }
        Some(words)
    }
}
