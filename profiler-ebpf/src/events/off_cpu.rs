//! Time off the CPU.

use bytemuck::{Pod, Zeroable};

/// A wait this long is never weighted, and gets its stack late if it got none as it began.
pub const LONG_NS: u64 = 20_000_000;

/// A thread that is back where it waited within this time has only run out of patience, as those
/// that want a Java monitor or Python's GIL do. Its wait goes on.
pub const RETRY_NS: u64 = 1_000_000;

/// Past these numbers of waits in an eighth of a second, stacks are taken by lot and weighted.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub event: u32,
    pub exact_per_thread: u32,
    pub exact_per_cpu: u32,
    pub min_ns: u32,
    pub has_wakers: u32,
}
