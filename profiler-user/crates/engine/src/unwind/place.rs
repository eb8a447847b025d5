//! From an address in a process to a place in a file, as of a sample's moment.

use std::sync::Arc;

use foldhash::HashMap;
use model::{ElfAddress, FileOffset, ProcessAddress, Sample, Truncation};
use pilotlight_ebpf::rule::Step;

use crate::arch::RegisterFile;
use crate::binary::{Binary, BinaryId};
use crate::process::{AddressSpace, Mapping};

/// Where a frame's instruction is, in terms that outlive the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    InElf(BinaryId, ElfAddress),
    /// In a file that cannot be read.
    InFile(BinaryId, FileOffset),
    /// In memory that no file backs.
    Anonymous(ProcessAddress),
}

/// The files that places refer to.
pub type BinarySet = HashMap<BinaryId, Arc<Binary>>;

#[derive(Clone, Debug, Default)]
pub struct UserStack {
    /// Leaf first.
    pub places: Vec<Place>,
    pub truncation: Option<Truncation>,
}

/// Knows the frames of the code that a process has generated.
pub trait Stepper {
    /// Turns `registers`, those of the last frame in `sample.user`, into its caller's. Absent when
    /// the code is not its own.
    fn step(&mut self, sample: &Sample, time_ns: u64, registers: &mut RegisterFile)
    -> Option<Step>;
}

/// A process's mappings as they were at one time.
#[derive(Clone, Copy)]
pub struct SpaceAt<'a> {
    pub space: &'a AddressSpace,
    pub time_ns: u64,
}

impl<'a> SpaceAt<'a> {
    pub fn find(self, address: ProcessAddress) -> Option<&'a Mapping> {
        self.space.find(address).filter(|mapping| mapping.since_ns <= self.time_ns)
    }
}

/// Finds mappings for one frame after another, which mostly share one.
pub struct Locator<'a> {
    space: SpaceAt<'a>,
    last: Option<(&'a Mapping, Option<ElfAddress>)>,
}

impl<'a> Locator<'a> {
    pub fn new(space: SpaceAt<'a>) -> Self {
        Self { space, last: None }
    }

    pub fn locate(&mut self, address: ProcessAddress) -> Option<(&'a Mapping, Place)> {
        if !self.last.is_some_and(|(mapping, _)| mapping.range.contains(&address)) {
            self.last = self.space.find(address).map(|mapping| (mapping, mapping.elf_start()));
        }
        let (mapping, elf_start) = self.last?;
        let distance = mapping.distance_to(address);
        let place = match (mapping.binary(), elf_start) {
            (Some(binary), Some(start)) => {
                Place::InElf(binary.id, ElfAddress(start.0.wrapping_add(distance)))
            }
            (Some(binary), None) => {
                Place::InFile(binary.id, FileOffset(mapping.offset.0.wrapping_add(distance)))
            }
            (None, _) => Place::Anonymous(address),
        };
        Some((mapping, place))
    }
}
