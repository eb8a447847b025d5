//! Probes in single processes, as a watch asks for them.

use std::io;
use std::path::Path;

use model::{ElfAddress, FileOffset, Pid};
use pilotlight_ebpf::events::memory::Site;

use crate::binary::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    Allocation,
    Release,
    /// Of an allocator's function, and its return.
    Entry,
    Exit,
}

/// An instruction of a file.
#[derive(Clone, Copy, Debug)]
pub struct ProbePoint {
    pub handler: Handler,
    pub address: ElfAddress,
    pub offset: FileOffset,
    /// Of a count that the kernel raises while the probe is there.
    pub semaphore: Option<FileOffset>,
    pub first_bytes: [u8; 2],
    pub site: Site,
}

pub trait Prober {
    /// In this order, for a process in which the file's addresses are moved by `bias`.
    fn plant(
        &self,
        pid: Pid,
        file: &Path,
        bias: u64,
        points: &[ProbePoint],
    ) -> io::Result<Box<dyn Planted>>;

    /// What one hit takes of a program's time, as measured on a function of our own.
    fn cost_ns(&self, point: &ProbePoint) -> io::Result<u64>;

    /// Whether it is the sampler that was given to the command.
    fn is_probed_everywhere(&self, file: &Binary) -> bool;
}

/// The probes go when this is dropped.
pub trait Planted: Send {
    /// Of each point's instruction, counted once for each handler that enters there.
    fn hits(&self) -> Vec<u64>;
}
