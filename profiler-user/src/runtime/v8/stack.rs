//! Matches the frames that BPF read with the native chain, by their return addresses.

use pilotlight_ebpf::runtime::v8::{Frame, Top};

use super::code::is_unchanged;
use super::frames::{FrameCache, Frames, Spot};
use super::functions::{Function, Isolate};
use crate::address::ChainEntry;
use crate::profile::FrameKind;
use crate::runtime::{Overlay, RuntimeFrame};
use crate::unwind::Place;

pub struct Stack<'a> {
    pub isolate: Isolate<'a>,
    pub cache: &'a mut FrameCache,
    /// Leaf first, as are the places.
    pub chain: &'a [ChainEntry],
    pub places: &'a [Place],
}

impl Stack<'_> {
    pub fn overlays(mut self, words: &[u64]) -> Option<Vec<Overlay>> {
        let (top, frames) = words.split_first_chunk::<2>()?;
        let top: Top = bytemuck::cast(*top);
        let mut frames: &[Frame] = bytemuck::try_cast_slice(frames).ok()?;
        let leaf = *self.chain.first()?;
        let own = frames.first().copied().filter(|frame| frame.pc() == leaf.address().0);
        frames = &frames[own.is_some().into()..];

        let mut overlays = Vec::from_iter(self.leaf(top, own));
        let mut next = overlays.first().map_or(0, |overlay| overlay.at) + 1;
        for &frame in frames {
            let mut callers = (next..self.places.len()).zip(self.chain.get(next..)?);
            // C++ saves registers where JavaScript has its function, and they may hold one.
            let found = callers.find(|(_, entry)| entry.address().0 == frame.pc());
            let Some((at, &entry)) = found.filter(|&(at, _)| self.is_of_v8(at)) else { continue };
            let spot = self.is_generated(at).then_some((entry, frame.code_hash()));
            overlays.push(Overlay { at, frames: self.named(frame, spot) });
            next = at + 1;
        }
        overlays.retain(|overlay| !overlay.frames.is_empty());
        Some(overlays)
    }

    fn is_generated(&self, at: usize) -> bool {
        matches!(self.places.get(at), Some(Place::Anonymous(_)))
    }

    fn is_of_v8(&self, at: usize) -> bool {
        self.is_generated(at)
            || self.places.get(at).is_some_and(|&place| self.isolate.build.is_builtin(place))
    }

    /// The newest frame is the leaf's own, or its caller's: many builtins make none, and a function
    /// has none in its first and last instructions. One native frame then stands for both.
    fn leaf(&mut self, top: Top, newest: Option<Frame>) -> Option<Overlay> {
        let caller = (ChainEntry::returning_to(top.caller), top.caller_hash);
        if !self.is_of_v8(0) {
            let is_called = self.chain.get(1) == Some(&caller.0) && self.is_of_v8(1);
            let spot = self.is_generated(1).then_some(caller);
            return Some(Overlay {
                at: 1,
                frames: self.named(newest.filter(|_| is_called)?, spot),
            });
        }
        let running = self
            .is_generated(0)
            .then(|| self.cache.compiled(self.isolate, (self.chain[0], top.leaf_hash), newest))
            .flatten();
        let mut frames = running.as_ref().map_or_else(Frames::new, |code| code.frames.clone());
        let is_runnings =
            |frame: &Frame| running.is_some_and(|code| code.owner == frame.identity());
        if let Some(frame) = newest.filter(|frame| !is_runnings(frame)) {
            let spot = self.calling_spot(frame, caller);
            frames.extend(self.named(frame, spot));
        }
        Some(Overlay { at: 0, frames })
    }

    /// Absent if the interpreter runs `frame`, whose callee has no frame of its own.
    fn calling_spot(&mut self, frame: Frame, caller: Spot) -> Option<Spot> {
        let is_near_builtin = !self.is_generated(0)
            && self.chain[0].address().0.abs_diff(caller.0.address().0)
                < self.isolate.build.builtin_bytes();
        let may_be_interpreted =
            u64::from(frame.bytecode_offset()) + 2 >= self.isolate.build.offsets.bytecode_data;
        // Optimized code may keep any number in that slot. The first test spares a long search.
        let is_interpreted = may_be_interpreted
            && (is_near_builtin
                || self.cache.compiled(self.isolate, caller, Some(frame)).is_none());
        (!is_interpreted).then_some(caller)
    }

    /// Empty for a function of V8's own. `spot` is where the frame may be in generated code.
    fn named(&mut self, frame: Frame, spot: Option<Spot>) -> Frames {
        let compiled = spot.and_then(|spot| self.cache.compiled(self.isolate, spot, Some(frame)));
        if let Some(code) = compiled.filter(|code| code.owner == frame.identity()) {
            return code.frames.clone();
        }
        match self.cache.functions.get(self.isolate, frame.shared(), frame.identity()) {
            None => vec![RuntimeFrame::unknown()],
            Some(Function::Builtin) => Frames::new(),
            Some(Function::Scripted(function)) if spot.is_none() => {
                vec![self.cache.interpreted(self.isolate, frame, &function)]
            }
            Some(Function::Scripted(function)) => {
                // Code that has gone took with it what was inlined there.
                let has_gone = |&(entry, hash): &Spot| {
                    hash != 0 && !is_unchanged(self.isolate, entry.address().0, hash)
                };
                let lost = spot.filter(has_gone).map(|_| RuntimeFrame::unknown());
                lost.into_iter().chain([self.cache.frame(&function, None, FrameKind::Jit)]).collect()
            }
        }
    }
}
