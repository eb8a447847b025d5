//! The JavaScript frames of a thread that holds still, in the words that BPF would send.
//!
//! A C library may use the frame pointer's register for something else, and only the native chain can
//! then tell where the frames are. That is not known yet, and by the time that it is, their functions
//! may have moved. So all that looks like a frame is read now, and the true ones are chosen later.

use host::Memory;
use model::{ChainEntry, Ending, Sample, StackMemory};
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::MAX_WORDS;
use pilotlight_ebpf::runtime::v8::{
    BYTECODE_OFFSET_SLOT, Frame, MAX_FRAME_BYTES, Settings, code_hash, code_window,
    frameless_caller, function_in, identity,
};
use pilotlight_ebpf::survey::Sighting;

use crate::arch::NATIVE;
use crate::runtime::outside::{Outside, Pages};

/// Starts words that are candidates: each the address of a link, and the frame that it leads to.
const CANDIDATES: u64 = u64::MAX;
const MAX_FRAMES: usize = MAX_WORDS / 3;

/// A frame's pointer, where it is in its code, and the lowest address that it may use.
#[derive(Clone, Copy)]
struct Place {
    fp: u64,
    pc: u64,
    floor: u64,
}

impl Place {
    /// From a saved frame pointer, which the return address follows.
    fn of_link(link: u64, stack: &StackMemory) -> Option<Self> {
        let (fp, pc, floor) =
            (stack.word(link)?, return_address(link, stack)?, link.wrapping_add(16));
        (fp.wrapping_sub(floor) <= MAX_FRAME_BYTES && fp.is_multiple_of(8)).then_some(Self {
            fp,
            pc,
            floor,
        })
    }

    fn and_callers(self, stack: &StackMemory) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |place| Self::of_link(place.fp, stack))
    }
}

/// The one that follows a saved frame pointer, without its signature.
fn return_address(link: u64, stack: &StackMemory) -> Option<u64> {
    Some(stack.word(link.wrapping_add(8))? & NATIVE.address_mask(link))
}

fn words_from(sp: u64, stack: &StackMemory) -> impl Iterator<Item = u64> {
    (sp..=u64::MAX).step_by(8).take_while(|&address| stack.word(address).is_some())
}

pub struct Frames(pub Settings);

impl Frames {
    fn at(
        &self,
        Place { fp, pc, floor }: Place,
        stack: &StackMemory,
        pages: &Pages,
    ) -> Option<Frame> {
        let size = Some(fp.wrapping_sub(floor)).filter(|&size| size <= MAX_FRAME_BYTES)?;
        let slot =
            |index: u64| stack.word(fp.wrapping_sub(BYTECODE_OFFSET_SLOT - 8 * index)).unwrap_or(0);
        let (function, offset) = function_in([0, 1, 2, 3, 4].map(slot), size)?;
        let shared = pages.word(function.wrapping_add(self.0.function_shared));
        let fields = pages.words(shared.wrapping_add(self.0.shared_script)).unwrap_or_default();
        let identity = identity(fields, pages.word(fields[0].wrapping_add(self.0.script_id)));
        Some(Frame::new(pc, hash_at(pc, pages), shared, identity, offset))
    }
}

fn hash_at(pc: u64, pages: &Pages) -> u32 {
    pages.words(code_window(pc)).map_or(0, code_hash)
}

impl Outside for Frames {
    fn read_frames(
        &mut self,
        thread: &Sighting,
        sample: &mut Sample,
        memory: Memory,
        is_still: &dyn Fn() -> bool,
    ) -> bool {
        let (pages, stack) = (Pages::new(memory), &sample.stack);
        let [pc, sp, fp] =
            [Registers::IP, Registers::SP, Registers::BP].map(|index| thread.registers.0[index]);
        let frame_at = |place| self.at(place, stack, &pages).map(|frame| frame.0);
        let chained = Vec::from_iter(
            Place { fp, pc, floor: sp }.and_callers(stack).filter_map(frame_at).take(MAX_FRAMES),
        );
        let words = if chained.is_empty() {
            let candidate =
                |link| frame_at(Place::of_link(link, stack)?).map(|[a, b, c]| [link, a, b, c]);
            let candidates = words_from(sp, stack).filter_map(candidate).take(4 * MAX_FRAMES);
            Vec::from_iter([CANDIDATES].into_iter().chain(candidates.flatten()))
        } else {
            let top = || [0, 8].map(|offset| stack.word(sp.wrapping_add(offset)).unwrap_or(0));
            let caller = frameless_caller(&thread.registers, top) & NATIVE.address_mask(sp);
            let top =
                [caller, u64::from(hash_at(caller, &pages)) | u64::from(hash_at(pc, &pages)) << 32];
            [&top, chained.as_flattened()].concat()
        };
        (sample.is_urgent, sample.runtime) = (words.len() > 1, words);
        is_still()
    }

    fn mends_leaf(&self) -> bool {
        true
    }
}

/// The words of the true frames, if the sample has candidates. Its chain must be complete.
pub fn chosen(sample: &Sample) -> Option<Vec<u64>> {
    let ([CANDIDATES, candidates @ ..], Ending::Resume { sp, .. }) =
        (&sample.runtime[..], sample.ending)
    else {
        return None;
    };
    let (stack, mut awaited) = (&sample.stack, sample.user.windows(2).skip(1).peekable());
    let holds =
        |address: u64, entry: ChainEntry| return_address(address, stack) == Some(entry.address().0);
    // The return addresses lie on the stack in their order, and the first that follows a link starts the chain.
    let first = words_from(sp.wrapping_sub(8), stack).find_map(|link| {
        let pair = awaited.next_if(|pair| holds(link, pair[0]))?;
        Place::of_link(link, stack).filter(|place| holds(place.fp, pair[1]))
    });
    let frame = |place: Place| {
        candidates.as_chunks::<4>().0.iter().find(|it| it[0] == place.floor.wrapping_sub(16))
    };
    let frames = first.into_iter().flat_map(|first| first.and_callers(stack)).filter_map(frame);
    Some(
        [0, 0]
            .into_iter()
            .chain(frames.flat_map(|candidate| candidate[1..].iter().copied()))
            .collect(),
    )
}
