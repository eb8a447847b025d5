//! Memory: how to read a probe's arguments, and the records of frees and of kills.

use bytemuck::{Pod, Zeroable};

use crate::record::ProcessKey;

/// Probes of all processes together.
pub const MAX_SITES: u32 = 2048;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub event: u32,
}

/// Where a probe finds one number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Operand {
    pub kind: u8,
    /// The index into [`Registers`](crate::arch::Registers).
    pub register: u8,
    /// How many of the top bits are not part of it.
    pub unused_bits: u16,
    /// The constant, or what to add to the register for an address.
    pub number: i32,
}

impl Operand {
    pub const CONSTANT: u8 = 0;
    pub const REGISTER: u8 = 1;
    pub const IN_MEMORY: u8 = 2;

    pub const fn constant(number: i32) -> Self {
        Self { kind: Self::CONSTANT, register: 0, unused_bits: 0, number }
    }

    pub const fn register(index: usize) -> Self {
        Self { kind: Self::REGISTER, register: index as u8, unused_bits: 0, number: 0 }
    }

    /// Of a C function, at its first instruction.
    pub const fn argument(position: usize) -> Self {
        Self::register(crate::arch::C_ARGUMENTS[position])
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SiteKey {
    pub pid: u64,
    pub address: u64,
}

/// One probed instruction of one process. What it lacks is the constant 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Site {
    /// The block that has been allocated or is about to be freed; or else the object's class.
    pub subject: Operand,
    pub bytes: Operand,
    /// What to multiply `bytes` by, if not 0.
    pub count: Operand,
    /// Where the function leaves the block's address, if it does not return that.
    pub result: Operand,
    /// Nonzero when only samples come by, and `bytes` is their weight.
    pub is_sampled: u32,
    /// What the place is to a thread's buffer of objects, if anything.
    pub buffer: u32,
    /// The programs count here.
    pub hits: u64,
}

impl Site {
    /// `bytes` are those of a new buffer.
    pub const REFILLS: u32 = 1;
    /// They are those of an object that does not fit, while the buffer is kept.
    pub const BYPASSES: u32 = 2;

    /// Both probes of our own sampler, which so can be probed before any process has it.
    pub const OF_SAMPLER: Self = Self {
        subject: Operand::argument(0),
        bytes: Operand::argument(2),
        count: Operand::constant(0),
        result: Operand::constant(0),
        is_sampled: 1,
        buffer: 0,
        hits: 0,
    };
}

/// A process's resident pages, in the kernel's order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Pages {
    pub file: u64,
    pub anonymous: u64,
    pub shared: u64,
}

/// A thread's buffer of objects, whose bytes are charged to the first object that does not fit in it.
/// That is a draw by size. The object that later has it replaced is mostly a small one, and no fair draw.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Buffer {
    /// What has yet to be charged.
    owed: u64,
    tid: u32,
    has_overflowed: u32,
}

impl Buffer {
    /// What the object at a [`Site`] of this `role` stands for.
    #[inline(always)]
    pub fn weigh(&mut self, tid: u32, role: u32, bytes: u64) -> u64 {
        let is_own = self.tid == tid;
        if role == Site::REFILLS {
            let owed = if is_own { self.owed } else { bytes };
            *self = Self { owed: bytes, tid, has_overflowed: 0 };
            return owed;
        }
        if !is_own || self.has_overflowed != 0 || bytes >= self.owed {
            return bytes;
        }
        // On average, half of its size was left, which smaller objects will use.
        let used = self.owed - bytes / 2;
        (self.owed, self.has_overflowed) = (bytes / 2, 1);
        bytes + used
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Free {
    pub kind: u32,
    pub pid: u32,
    pub time_ns: u64,
    pub address: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Kill {
    pub kind: u32,
    pub event: u16,
    pub is_withheld: u16,
    pub time_ns: u64,
    pub cgroup_id: u64,
    pub process: ProcessKey,
    pub pages: Pages,
    pub process_name: [u8; 16],
}
