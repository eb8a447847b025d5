//! Formats that hold single samples, and are written while sampling goes on.

use std::io;

use crate::address::{ChainEntry, KernelAddress};
use crate::process::AddressSpace;
use crate::raw::{Registers, StackMemory, Subject};

/// What is kept of each sample beside its stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub interrupted_registers: bool,
    pub user_registers: bool,
    /// From the stack pointer up.
    pub stack_bytes: u32,
}

/// The parts of a sample that a profile has no room for.
#[derive(Clone, Debug, Default)]
pub struct RawParts {
    /// Leaf first.
    pub user: Vec<ChainEntry>,
    /// The process's executable mappings at the time.
    pub space: AddressSpace,
    /// Absent for an event that is no interrupt.
    pub interrupted_registers: Option<Box<Registers>>,
    /// Absent for a kernel thread. Present with a stack, even if not asked for.
    pub user_registers: Option<Box<Registers>>,
    pub stack: StackMemory,
}

pub struct StreamedSample<'a> {
    /// On `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub subject: &'a Subject,
    /// Leaf first.
    pub kernel: &'a [KernelAddress],
    /// Leaf first.
    pub foreign: &'a [crate::raw::ForeignFrame],
    pub is_truncated: bool,
    pub raw: &'a RawParts,
    /// For each entry of `kernel`, if the writer wants names.
    pub kernel_names: &'a [String],
    /// For each entry of `raw.user`, if the writer wants names.
    pub user_names: &'a [crate::symbolize::Symbols],
    pub overlays: &'a [crate::runtime::Overlay],
}

pub trait SampleWriter: Send {
    fn wants_names(&self) -> bool {
        false
    }

    /// Samples come in time order.
    fn write(&mut self, sample: &StreamedSample) -> io::Result<()>;

    /// `lost` samples were taken but dropped.
    fn finish(&mut self, lost: u64) -> io::Result<()>;
}
