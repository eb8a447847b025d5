//! Time off the CPU.

use bytemuck::{Pod, Zeroable};

/// A wait this long is counted exactly, with or without its stack, and never weighted.
pub const LONG_NS: u64 = 20_000_000;
/// The `period` of a wait that stands only for itself.
pub const UNIT_WEIGHT: u64 = 256;

/// Past these numbers of waits in an eighth of a second, stacks are taken by lot and weighted.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub event: u32,
    pub exact_per_thread: u32,
    pub exact_per_cpu: u32,
    pub min_ns: u32,
}
