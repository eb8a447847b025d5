//! What a pass over all threads writes: a [`Glance`] for each thread that counts, some of them as
//! the start of a [`Sighting`].

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;
use crate::events::memory::Pages;
use crate::record::ProcessKey;
use crate::runtime::hash::mix;

/// The weight of a sample that stands only for itself.
pub const UNIT_WEIGHT: u64 = 256;
pub const MAX_KERNEL_FRAMES: usize = 64;
/// Threads that share a slot are only read more often.
pub const NOTE_SLOTS: u32 = 1 << 16;
/// A bit of a thread's note: it is to be read again, though it has not moved.
pub const STALE: u32 = 1;

/// Values of [`Glance::kind`].
pub mod kind {
    /// It is as its note says.
    pub const UNCHANGED: u32 = 1;
    /// It runs, or lost the draw.
    pub const UNREAD: u32 = 2;
    pub const SIGHTING: u32 = 3;
    /// As `UNREAD`, of a process that may not be read.
    pub const WITHHELD: u32 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Glance {
    pub kind: u32,
    pub pid: u32,
    pub tid: u32,
}

/// What the program `resight` answers. Any higher number is `AT_SAME_CALL` plus the switches since.
pub mod resighting {
    pub const ELSEWHERE: u32 = 0;
    pub const ON_CPU: u32 = 1;
    pub const AT_SAME_CALL: u32 = 2;
}

#[inline(always)]
pub fn digest(registers: &Registers) -> u64 {
    registers.0.iter().copied().fold(0, mix)
}

/// A thread that is off the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sighting {
    pub glance: Glance,
    /// Changes whenever the thread does.
    pub note: u32,
    pub process: ProcessKey,
    /// The address of its `task_struct`.
    pub task: u64,
    pub switches: u64,
    /// Where the kernel keeps `registers`; 0 if the thread moved while this was written.
    pub registers_address: u64,
    pub weight: u64,
    /// How long it has waited, if that is known.
    pub age_ns: u64,
    pub cgroup_id: u64,
    pub thread_pointer: u64,
    /// Only a pass for sizes gives them, and it gives no registers and no frames.
    pub pages: Pages,
    pub is_runnable: u16,
    /// Then it has no registers and no frames.
    pub is_withheld: u16,
    pub kernel_frames: u32,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
    pub registers: Registers,
    /// Return addresses, leaf first.
    pub kernel: [u64; MAX_KERNEL_FRAMES],
}
