//! Turns a raw sample into a whole stack of places in files. It checks what the kernel walked,
//! finishes what it did not from the snapshot, and teaches the kernel the code that it met.

mod cfi;
mod fibers;
mod finish;
mod generated;
mod place;
mod rows;
mod tables;
mod undescribed;

use model::{ChainEntry, ElfAddress, Ending, Sample, Truncation};

pub use generated::Generated;
pub use place::{BinarySet, Place, SpaceAt, Stepper, UserStack};
pub use tables::{TableWriter, Tables};

use crate::arch::Processor;
use finish::Finisher;
use place::Locator;

pub struct Unwinder {
    finisher: Finisher,
    roots: fibers::Roots,
}

impl Unwinder {
    pub fn new(processor: &'static dyn Processor) -> Self {
        Self { finisher: Finisher::new(processor), roots: Default::default() }
    }

    /// Completes `sample.user`, cuts it to the frames that are certain, and returns their places.
    pub fn unwind(
        &mut self,
        sample: &mut Sample,
        space: SpaceAt,
        generated: Generated,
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
            (None, Ending::Resume { .. }) => {
                self.finisher.finish(sample, space, generated, stepper).err()
            }
        };

        let (mut locator, mut last_binary) = (Locator::new(space), None);
        let mut places = Vec::with_capacity(sample.user.len());
        for (index, entry) in sample.user.iter().enumerate() {
            // Nothing calls a signal trampoline: its return address is its first instruction.
            let is_trampoline =
                sample.user.get(index + 1).is_some_and(|caller| caller.is_interrupted());
            let address = if is_trampoline { entry.address() } else { entry.instruction() };
            let Some((mapping, place)) = locator.locate(address) else {
                truncation = truncation.or(Some(Truncation::UnknownCode));
                break;
            };
            if let Some(binary) = mapping.binary()
                && last_binary.replace(binary.id) != Some(binary.id)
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
        let mapping = space.find(entry.instruction());
        mapping.is_some_and(|mapping| mapping.stale_generation >= sample.generation)
    };
    let walked =
        sample.user.len().saturating_sub(matches!(sample.ending, Ending::Resume { .. }).into());
    sample.user[..walked].iter().position(is_stale)
}
