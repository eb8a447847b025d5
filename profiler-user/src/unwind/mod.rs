//! Turns a raw sample into a whole stack of places in files. It checks what the kernel walked,
//! finishes what it did not from the snapshot, and teaches the kernel the code that it met.

mod fibers;
mod finish;
pub mod recipe;
mod rows;
mod tables;
mod undescribed;

use std::sync::Arc;

use foldhash::HashMap;
use pilotlight_ebpf::rule::Step;

pub use tables::{TableWriter, Tables};

use crate::address::{ChainEntry, ElfAddress, FileOffset, ProcessAddress};
use crate::binary::{Binary, BinaryId};
use crate::counts::Truncation;
use crate::process::{AddressSpace, Mapping};
use crate::raw::{Ending, Sample};
use finish::Finisher;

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
    fn step(
        &mut self,
        sample: &Sample,
        time_ns: u64,
        registers: &mut recipe::RegisterFile,
    ) -> Option<Step>;
}

#[derive(Default)]
pub struct Unwinder {
    finisher: Finisher,
    roots: fibers::Roots,
}

/// A process's mappings as they were at one time.
#[derive(Clone, Copy)]
pub struct SpaceAt<'a> {
    pub space: &'a AddressSpace,
    pub time_ns: u64,
}

impl<'a> SpaceAt<'a> {
    fn find(self, address: ProcessAddress) -> Option<&'a Mapping> {
        self.space.find(address).filter(|mapping| mapping.since_ns <= self.time_ns)
    }
}

/// Finds mappings for one frame after another, which mostly share one.
struct Locator<'a> {
    space: SpaceAt<'a>,
    last: Option<(&'a Mapping, Option<ElfAddress>)>,
}

impl<'a> Locator<'a> {
    fn new(space: SpaceAt<'a>) -> Self {
        Self { space, last: None }
    }

    fn locate(&mut self, address: ProcessAddress) -> Option<(&'a Mapping, Place)> {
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

impl Unwinder {
    /// Completes `sample.user`, cuts it to the frames that are certain, and returns their places.
    pub fn unwind(
        &mut self,
        sample: &mut Sample,
        space: SpaceAt,
        stepper: Option<&mut dyn Stepper>,
        binaries: &mut BinarySet,
    ) -> UserStack {
        let mut truncation = match (first_stale_frame(sample, space), sample.ending) {
            (Some(stale), _) => {
                sample.user.truncate(stale + 1);
                Some(Truncation::CodeReplaced)
            }
            (None, Ending::NoUserStack | Ending::Root) => None,
            (None, Ending::Withheld) => Some(Truncation::Withheld),
            (None, Ending::TooDeep) => Some(Truncation::TooDeep),
            (None, Ending::Broken) => Some(self.finisher.why_broken(&sample.user, space)),
            (None, Ending::FramePointers) => self.finisher.check_chain(sample, space).err(),
            (None, Ending::Resume { .. }) => self.finisher.finish(sample, space, stepper).err(),
        };

        let (mut locator, mut last_binary) = (Locator::new(space), None);
        let mut places = Vec::with_capacity(sample.user.len());
        for (index, entry) in sample.user.iter().enumerate() {
            // Nothing calls a signal trampoline: its return address is its first instruction.
            let is_trampoline =
                sample.user.get(index + 1).is_some_and(|caller| caller.is_interrupted());
            let Some((mapping, place)) =
                locator.locate(if is_trampoline { entry.address() } else { entry.instruction() })
            else {
                truncation = truncation.or(Some(Truncation::UnknownCode));
                break;
            };
            if let Some(binary) =
                mapping.binary().filter(|binary| last_binary.replace(binary.id) != Some(binary.id))
            {
                binaries.entry(binary.id).or_insert_with(|| binary.clone());
            }
            places.push(place);
        }
        sample.user.truncate(places.len());
        if let (Some(Place::InElf(file, address)), None) = (places.last_mut(), truncation) {
            let next = ElfAddress(address.0.wrapping_add(1));
            if binaries.get(file).is_some_and(|binary| self.roots.is_trampoline(binary, next)) {
                *address = next;
            }
        }
        UserStack { places, truncation }
    }
}

/// The first frame that the kernel stepped out of with the rules of code that had been replaced.
fn first_stale_frame(sample: &Sample, space: SpaceAt) -> Option<usize> {
    if sample.generation == 0 || !space.space.has_stale_ranges() {
        return None;
    }
    let is_stale = |entry: &ChainEntry| {
        space
            .find(entry.instruction())
            .is_some_and(|mapping| mapping.stale_generation >= sample.generation)
    };
    let walked =
        sample.user.len().saturating_sub(matches!(sample.ending, Ending::Resume { .. }).into());
    sample.user[..walked].iter().position(is_stale)
}
