//! Reads records from a perf event's ring buffer.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

/// Room for about 2,000 mappings.
const DATA_BYTES: usize = 256 << 10;
/// A mapping with the longest path.
const MAX_RECORD_BYTES: usize = 4096 + 128;
const HEADER_BYTES: usize = 8;
const TYPICAL_RECORD_BYTES: u64 = 128;
/// More than this at once is a flood. Its start is enough to tell who causes it.
const FLOOD_BYTES: u64 = 48 << 10;
const FLOOD_START_BYTES: u64 = 4 << 10;

pub struct PerfRing {
    event: OwnedFd,
    /// A page of control data, then the ring.
    memory: MmapRaw,
    record: Vec<u8>,
    /// Estimated, for those that were passed over.
    pub records_sent: u64,
    pub passes_over_floods: bool,
}

impl AsFd for PerfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl PerfRing {
    pub fn new(event: OwnedFd) -> io::Result<Self> {
        let memory =
            MmapOptions::new().len(rustix::param::page_size() + DATA_BYTES).map_raw(&event)?;
        Ok(Self { event, memory, record: Vec::new(), records_sent: 0, passes_over_floods: false })
    }

    fn position(&self, field_offset: usize) -> &AtomicU64 {
        // SAFETY: both callers name an aligned 64-bit field of the control page.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(field_offset).cast()) }
    }

    /// Replaces `self.record` with `length` bytes from `position`, which the kernel has published.
    fn copy(&mut self, position: u64, length: usize) {
        let start = position as usize % DATA_BYTES;
        let before_wrap = length.min(DATA_BYTES - start);
        self.record.clear();
        let ring = self.memory.as_ptr().wrapping_add(rustix::param::page_size());
        for (start, length) in [(start, before_wrap), (0, length - before_wrap)] {
            // SAFETY: the part lies in the ring, and the kernel leaves it alone until the tail passes it.
            let part = unsafe { std::slice::from_raw_parts(ring.add(start), length) };
            self.record.extend_from_slice(part);
        }
    }

    /// Shows `visit` each waiting record. Returns whether some were passed over, or the ring got too
    /// full to take another.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        let head_at = offset_of!(perf_event_mmap_page, data_head);
        let tail_at = offset_of!(perf_event_mmap_page, data_tail);
        let head = self.position(head_at).load(Ordering::Acquire);
        let first = self.position(tail_at).load(Ordering::Relaxed);
        if head == first {
            return false;
        }
        let is_cut = self.passes_over_floods && head - first > FLOOD_BYTES;
        let (mut tail, end) = (first, if is_cut { first + FLOOD_START_BYTES } else { head });
        while tail < end {
            self.copy(tail, HEADER_BYTES);
            let length =
                usize::from(u16::from_ne_bytes([self.record[6], self.record[7]])).max(HEADER_BYTES);
            self.copy(tail, length);
            visit(&self.record);
            self.records_sent += 1;
            tail += length as u64;
        }
        self.records_sent += head.saturating_sub(tail) / TYPICAL_RECORD_BYTES;
        self.position(tail_at).store(head, Ordering::Release);
        is_cut
            || self.position(head_at).load(Ordering::Acquire) - first
                > (DATA_BYTES - MAX_RECORD_BYTES) as u64
    }
}
