//! Matches the frames that BPF read with the native chain, by their return addresses.

use model::{ChainEntry, FrameKind};
use pilotlight_ebpf::runtime::v8::{Frame, Top};

use super::code::is_baseline;
use super::frames::{FrameCache, Frames, Spot};
use super::functions::{Function, Isolate};
use crate::runtime::frame::{Overlay, RuntimeFrame};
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
        let leaf = (self.chain[0], top.leaf_hash);
        let caller = (ChainEntry::returning_to(top.caller), top.caller_hash);
        if !self.is_of_v8(0) {
            let is_called = self.chain.get(1) == Some(&caller.0) && self.is_of_v8(1);
            let spot = self.is_generated(1).then_some(caller);
            let frame = if is_called { newest? } else { return None };
            return Some(Overlay { at: 1, frames: self.named(frame, spot) });
        }
        let is_generated = self.is_generated(0);
        let running =
            is_generated.then(|| self.cache.compiled(self.isolate, leaf, newest)).flatten();
        let mut frames = running.as_ref().map_or_else(Frames::new, |code| code.frames.clone());
        let owner = running.map(|code| code.owner);
        let Some(frame) = newest.filter(|frame| Some(frame.identity()) != owner) else {
            return Some(Overlay { at: 0, frames });
        };
        // The interpreter is a builtin too. To look for code around it would only take long.
        let distance = leaf.0.address().0.abs_diff(top.caller);
        let is_interpreting = !is_generated && distance < self.isolate.build.builtin_bytes();
        let calling = (!is_interpreting).then(|| self.in_code(frame, caller)).flatten();
        frames.extend(calling.unwrap_or_else(|| match owner {
            None if is_generated => self.named(frame, Some(leaf)),
            _ => self.alone(frame),
        }));
        Some(Overlay { at: 0, frames })
    }

    /// `spot` is where the frame is, if that is in generated code.
    fn named(&mut self, frame: Frame, spot: Option<Spot>) -> Frames {
        let Some(spot) = spot else { return self.alone(frame) };
        if let Some(frames) = self.in_code(frame, spot) {
            return frames;
        }
        // Optimized code may keep any number where the interpreter has its offset.
        let may_interpret = self.cache.is_outside_compiled_code(spot, frame);
        let mut frames = self.alone_if(may_interpret, frame);
        // Optimized code that has moved took with it what was inlined there.
        if frames.first().is_some_and(|frame| frame.kind == FrameKind::Jit)
            && !is_baseline(self.isolate, spot.0, spot.1)
        {
            frames.insert(0, RuntimeFrame::unknown());
        }
        frames
    }

    /// If `spot` is in the code of the frame's function.
    fn in_code(&mut self, frame: Frame, spot: Spot) -> Option<Frames> {
        let function = self.cache.functions.get(self.isolate, frame.shared(), frame.identity());
        if matches!(function, Some(Function::Builtin)) {
            return None;
        }
        let code = self.cache.compiled(self.isolate, spot, Some(frame))?;
        (code.owner == frame.identity()).then(|| code.frames.clone())
    }

    /// The frame's function without its code. Empty for a function of V8's own.
    fn alone(&mut self, frame: Frame) -> Frames {
        self.alone_if(true, frame)
    }

    fn alone_if(&mut self, may_interpret: bool, frame: Frame) -> Frames {
        match self.cache.functions.get(self.isolate, frame.shared(), frame.identity()) {
            None => vec![RuntimeFrame::unknown()],
            Some(Function::Builtin) => Frames::new(),
            Some(Function::Scripted(function))
                if may_interpret && self.isolate.build.may_interpret(frame) =>
            {
                vec![self.cache.interpreted(self.isolate, frame, &function)]
            }
            Some(Function::Scripted(function)) => {
                vec![self.cache.frame(&function, None, FrameKind::Jit)]
            }
        }
    }
}
