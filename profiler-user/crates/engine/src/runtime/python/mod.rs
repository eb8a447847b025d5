//! CPython 3.9 to 3.14. BPF sends each frame's code object; here those get their names, and take
//! the places of the interpreter's native frames.

mod asyncio;
mod build;
mod changes;
mod classes;
mod code;
mod layouts;
mod lines;
mod objects;
mod outside;

use std::sync::Arc;

use host::Memory;
use model::Sample;
use pilotlight_ebpf::runtime::python::changes::CODE_IN_INTERPRETER;
use pilotlight_ebpf::runtime::python::{Frame, Settings};
use pilotlight_ebpf::runtime::{RuntimeSettings, kind};

use super::frame::{Overlay, RuntimeFrame};
use super::kind::{Build, Kind, Runtime};
use super::outside::Outside;
use crate::unwind::Place;
use build::{MARK_SHIFT, OWNED_BY_C, Python};
use code::CodeCache;

pub const KIND: Kind = Kind {
    is_likely: |name| name.strip_prefix("lib").unwrap_or(name).starts_with("python"),
    recognize: build::recognize,
    owns: Some(|_| true),
};

impl Build for Python {
    fn describe(&self) -> String {
        let is_slow = self.has_gil && self.minor >= 12 && self.settings.changes.kind == 0;
        let cost = if is_slow { ", at a higher cost than in the usual builds" } else { "" };
        let gil = if self.has_gil { "" } else { ", with no GIL" };
        format!("CPython 3.{}: qualified names, files and lines{gil}{cost}", self.minor)
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        Box::new(Running { build: self, bias, code: CodeCache::new(bias) })
    }

    fn outside(self: Arc<Self>, bias: u64) -> Box<dyn Outside> {
        Box::new(outside::Threads::new(self, bias))
    }
}

struct Running {
    build: Arc<Python>,
    bias: u64,
    code: CodeCache,
}

type Group = Vec<Arc<RuntimeFrame>>;

impl Running {
    /// The frames that each call of the interpreter runs, leaf first, and whether those are all.
    fn groups(&mut self, frames: &[Frame], memory: Memory) -> (Vec<Group>, bool) {
        let (mut groups, mut group) = (Vec::new(), Group::new());
        for frame in frames {
            let code = frame.code_and_mark & ((1 << MARK_SHIFT) - 1);
            let mark = (frame.code_and_mark >> MARK_SHIFT) as u8;
            let is_entry = if self.build.minor < 12 { mark != 0 } else { mark >= OWNED_BY_C };
            if !is_entry || self.build.minor < 12 {
                group.extend(self.code.frame(code, frame, &self.build, memory));
            }
            if is_entry {
                groups.push(std::mem::take(&mut group));
            }
        }
        let is_complete = group.is_empty();
        if !is_complete {
            groups.push(group);
        }
        (groups, is_complete)
    }
}

impl Runtime for Running {
    fn walk_settings(&self) -> RuntimeSettings {
        let mut settings = self.build.settings;
        let Settings { runtime, changes, .. } = &mut settings;
        let in_file = (changes.kind != CODE_IN_INTERPRETER).then_some(&mut changes.place);
        for address in std::iter::once(runtime).chain(in_file) {
            *address = address.wrapping_add(self.bias);
        }
        RuntimeSettings::new(kind::PYTHON, settings)
    }

    fn cached_bytes(&self) -> usize {
        self.code.cached_bytes()
    }

    fn overlays(
        &mut self,
        sample: &Sample,
        places: &[Place],
        is_whole: bool,
        memory: Memory,
    ) -> Vec<Overlay> {
        let (groups, is_complete) =
            self.groups(bytemuck::try_cast_slice(&sample.runtime).unwrap_or_default(), memory);
        // A task has no native frames.
        if sample.user.is_empty() && is_whole {
            return vec![Overlay { at: 0, frames: groups.concat() }];
        }
        let calls = (0..places.len()).filter(|&index| self.build.interpreter.has(places[index]));
        place(groups, &Vec::from_iter(calls), is_whole && is_complete)
    }
}

/// Pairs groups with the native `calls` of the interpreter. The newest call may not have linked its
/// frame yet, or no longer, so they are counted from the root where both lists reach it.
fn place(mut groups: Vec<Group>, calls: &[usize], is_whole: bool) -> Vec<Overlay> {
    // While a greenlet is switched to, the native stack is already its own and the frames are not.
    if is_whole && groups.len() > calls.len() {
        groups.fill(vec![RuntimeFrame::unknown()]);
    }
    let unlinked = if is_whole { calls.len().saturating_sub(groups.len()) } else { 0 };
    // `_PyEval_EvalFrameDefault` links the frame itself, so only a short native stack has too few.
    let pairs = std::iter::zip(&calls[unlinked..], groups).filter(|(_, frames)| !frames.is_empty());
    pairs.map(|(&at, frames)| Overlay { at, frames }).collect()
}
