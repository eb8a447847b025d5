//! Steps through the frames that a virtual thread has on the heap. They are laid out as on a stack,
//! but what points into their chunk is a distance in words.

use model::{Sample, StackMemory};
use pilotlight_ebpf::runtime::hotspot::LINK_BYTES;

use super::continuations::Gates;
use super::frame::{Caller, Frame, Stuck};
use super::interpreter::Interpreter;
use crate::arch::NATIVE;
use crate::runtime::frame::RuntimeFrame;

const FIRST_METHOD: &str = "jdk.internal.vm.Continuation.enter";
/// Its last instructions run when the chunk already has the frames that are on the stack.
const YIELDING: &str = "jdk.internal.vm.Continuation.doYield";

/// What a sample holds of its continuation.
#[derive(Clone, Copy)]
pub struct Frozen<'a> {
    gates: Gates,
    entry: u64,
    chunks: &'a [[u64; 2]],
    is_whole: bool,
    stack: &'a StackMemory,
}

impl<'a> Frozen<'a> {
    /// `leaf` is the frame that was interrupted, if that was in generated code.
    pub fn of(sample: &'a Sample, gates: Gates, leaf: Option<&RuntimeFrame>) -> Option<Self> {
        let (&entry, rest) = sample.runtime.split_first()?;
        let is_yielding = leaf.is_some_and(|leaf| &*leaf.name == YIELDING);
        let (chunks, end) = if is_yielding { &[] } else { rest }.as_chunks();
        Some(Self { gates, entry, chunks, is_whole: end == [0], stack: &sample.stack })
    }

    /// The frame that runs the continuation.
    pub fn entry(self) -> Caller {
        Caller { pc: self.gates.entry_return, sp: self.entry, ..Caller::default() }
    }

    /// For a frame on the stack that returns into the barrier.
    pub fn beyond_barrier(self, frame: Frame, interpreter: &Interpreter) -> Result<Caller, Stuck> {
        // Otherwise the barrier is of a continuation that runs this one.
        if frame.sp >= self.entry {
            return Err(Stuck::Unsure);
        }
        self.newest_of(0, interpreter)
    }

    pub fn chunk_of(self, frame: Frame) -> Option<usize> {
        self.chunks.iter().position(|&[sp, end]| (sp..end).contains(&frame.sp))
    }

    /// `on_stack` is the caller that the frame would have there.
    pub fn caller(
        self,
        chunk: usize,
        frame: Frame,
        outermost: Option<&RuntimeFrame>,
        on_stack: Caller,
        interpreter: &Interpreter,
    ) -> Result<Caller, Stuck> {
        let end = self.chunks[chunk][1];
        let (is_last, link, sp) = if interpreter.code.contains(&frame.instruction()) {
            let locals = from(frame.bp, frame.load(interpreter.locals_slot())?);
            (locals.saturating_add(8) >= end, frame.bp, from(frame.bp, on_stack.sp))
        } else {
            let link = on_stack.sp.wrapping_sub(LINK_BYTES);
            (on_stack.sp.saturating_add(LINK_BYTES) >= end, link, on_stack.sp)
        };
        if !is_last {
            let is_sound = frame.sp < sp && sp < end;
            return if is_sound { self.linked(link, sp, interpreter) } else { Err(Stuck::Unsure) };
        }
        match outermost {
            Some(first) if &*first.name == FIRST_METHOD => {
                let is_sound = self.is_whole && chunk + 1 == self.chunks.len();
                is_sound.then(|| self.entry()).ok_or(Stuck::Unsure)
            }
            _ => self.newest_of(chunk + 1, interpreter),
        }
    }

    fn newest_of(self, chunk: usize, interpreter: &Interpreter) -> Result<Caller, Stuck> {
        let &[sp, _] = self.chunks.get(chunk).ok_or(Stuck::Unsure)?;
        self.linked(sp.wrapping_sub(LINK_BYTES), sp, interpreter)
    }

    /// The frame whose frame pointer and return address are at `link`.
    fn linked(self, link: u64, sp: u64, interpreter: &Interpreter) -> Result<Caller, Stuck> {
        let word = |address| self.stack.word(address).ok_or(Stuck::BeyondSnapshot);
        let (bp, pc) = (word(link)?, word(link.wrapping_add(8))? & NATIVE.address_mask(self.entry));
        let bp = if interpreter.code.contains(&pc) { from(link, bp) } else { bp };
        Ok(Caller { pc, sp, bp, ..Caller::default() })
    }
}

fn from(address: u64, words: u64) -> u64 {
    address.wrapping_add(words.wrapping_mul(8))
}
