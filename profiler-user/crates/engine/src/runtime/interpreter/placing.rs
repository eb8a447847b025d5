//! Pairs the frames that each call of an interpreter runs with the native frame of that call.

use std::sync::Arc;

use super::language::Part;
use crate::runtime::frame::{Overlay, RuntimeFrame};

/// Leaf first.
#[derive(Default)]
pub struct Groups {
    ended: Vec<Vec<Arc<RuntimeFrame>>>,
    open: Vec<Arc<RuntimeFrame>>,
    is_cut: bool,
}

impl Groups {
    pub fn add(&mut self, frame: Arc<RuntimeFrame>) {
        self.open.push(frame);
    }

    pub fn end_call(&mut self) {
        self.ended.push(std::mem::take(&mut self.open));
    }

    /// Older frames were not read.
    pub fn cut(&mut self) {
        self.add(RuntimeFrame::unknown());
        self.end_call();
        self.is_cut = true;
    }

    /// A frame is pushed before the interpreter is called for it, and popped before that returns. So
    /// the newest call and the newest group may have no partner, and both are counted from the root.
    pub fn place(self, parts: &[Part], is_whole: bool) -> Vec<Overlay> {
        let Self { ended: mut groups, is_cut, .. } = self;
        let mut calls = Vec::from_iter((0..parts.len()).filter(|&at| parts[at] == Part::Call));
        if is_whole && !is_cut {
            // While a fiber is switched to, the frames are of one and the native stack of another.
            if groups.len() > calls.len() + 1 {
                groups.fill(vec![RuntimeFrame::unknown()]);
            }
            let pairs = groups.len().min(calls.len());
            groups.drain(..groups.len() - pairs);
            calls.drain(..calls.len() - pairs);
        }
        let beyond = groups.split_off(calls.len().min(groups.len())).concat();
        let mut overlays = Vec::new();
        for (at, frames) in std::iter::zip(calls, groups) {
            let inner = parts[..at].iter().rev().take_while(|&&part| part != Part::Call).count();
            let inner = (at - inner..at).filter(|&at| parts[at] == Part::Inner);
            overlays.extend(inner.map(|at| Overlay { at, frames: Vec::new() }));
            overlays.push(Overlay { at, frames });
        }
        if !is_whole && !beyond.is_empty() {
            overlays.push(Overlay { at: parts.len(), frames: beyond });
        }
        overlays
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both leaf first. Of frames, `|` ends a call and `~` is a cut. Of natives, `C` is a call and `i` inner.
    fn merged(frames: &str, natives: &str, is_whole: bool) -> String {
        let mut groups = Groups::default();
        for letter in frames.chars() {
            match letter {
                '|' => groups.end_call(),
                '~' => groups.cut(),
                _ => groups.add(RuntimeFrame::stub(&letter.to_string())),
            }
        }
        let part = |letter| match letter {
            'C' => Part::Call,
            'i' => Part::Inner,
            _ => Part::Other,
        };
        let mut stack = Vec::from_iter(natives.chars().map(String::from).chain([String::new()]));
        for overlay in groups.place(&Vec::from_iter(natives.chars().map(part)), is_whole) {
            stack[overlay.at] = overlay.frames.iter().map(|frame| &*frame.name).collect();
        }
        stack.concat().replace(model::UNKNOWN, "?")
    }

    #[test]
    fn frames_take_the_places_of_the_calls_that_run_them() {
        for (frames, natives, is_whole, expected) in [
            ("12|3|", ".iC.iC.", true, ".12.3."),
            ("12|3|", ".iC.", true, ".3."),
            ("3|", "C.iC.", true, "C.3."),
            ("1|2|3|", ".C.", true, ".?."),
            ("1|2|3|", ".C.", false, ".1.23"),
            ("12|", "..", false, "..12"),
            ("1|2~", "C.C.C.", true, "1.2?.C."),
            ("1|", "..", true, ".."),
        ] {
            assert_eq!(merged(frames, natives, is_whole), expected, "{frames} in {natives}");
        }
    }
}
