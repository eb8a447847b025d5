//! V8, as Node builds it. BPF sends each JavaScript frame's function and where that had come to;
//! here those get their names, lines and inlined functions, and take the places of native frames.

mod assembly;
mod build;
mod builtins;
mod code;
mod deoptimization;
mod frames;
mod functions;
mod heap;
mod outside;
mod positions;
mod script;
mod source_map;
mod stack;
mod strings;

use std::sync::Arc;

use host::Memory;
use model::Sample;
use pilotlight_ebpf::runtime::{RuntimeSettings, kind};

use super::frame::Overlay;
use super::kind::{Build, Kind, Runtime};
use super::outside::{Outside, Pages};
use crate::unwind::Place;
use assembly::Assembly;
use build::V8;
use frames::FrameCache;
use functions::Isolate;
use heap::Heap;
use stack::Stack;

#[cfg(test)]
mod tests;

pub const KIND: Kind = Kind {
    is_likely: |name| matches!(name, "node" | "nodejs") || name.starts_with("libnode.so"),
    recognize: build::recognize,
    owns: Some(owns),
};

/// Node's file also holds zlib, OpenSSL and other libraries, in C and in their own namespaces.
fn owns(function: &str) -> bool {
    const PARTS: [&str; 7] =
        ["v8::", "node::", "cppgc::", "heap::base::", "unibrow::", "std::", "+0x"];
    const STARTS: [&str; 5] = ["Builtins_", "v8_", "uv_", "napi_", "PushAllRegisters"];
    PARTS.iter().any(|part| function.contains(part))
        || STARTS.iter().any(|start| function.starts_with(start))
}

impl Build for V8 {
    fn describe(&self) -> String {
        let (major, minor) = self.version;
        format!(
            "V8 {major}.{minor}: JavaScript functions, inlined ones too, with scripts and lines"
        )
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        let assembly = self.assembly.map(|layout| Assembly::new(layout, bias));
        Box::new(Running { build: self, assembly, cache: FrameCache::default() })
    }

    fn outside(self: Arc<Self>, _bias: u64) -> Box<dyn Outside> {
        Box::new(outside::Frames(self.settings()))
    }
}

struct Running {
    build: Arc<V8>,
    cache: FrameCache,
    assembly: Option<Assembly>,
}

impl Runtime for Running {
    fn walk_settings(&self) -> RuntimeSettings {
        RuntimeSettings::new(kind::V8, self.build.settings())
    }

    fn cached_bytes(&self) -> usize {
        self.cache.cached_bytes() + self.assembly.as_ref().map_or(0, Assembly::bytes)
    }

    fn overlays(
        &mut self,
        sample: &Sample,
        places: &[Place],
        _is_whole: bool,
        memory: Memory,
    ) -> Vec<Overlay> {
        self.cache.keep_within_bounds();
        // Node forks only to start a program, so its child has no code that the parent lacks.
        let memory = memory.of_parent().unwrap_or(memory);
        let pages = Pages::new(memory);
        let heap = Heap(&|address, into| pages.read(address, into));
        let isolate = Isolate { build: &self.build, heap, thread: sample.subject.tid };
        let stack = Stack { isolate, cache: &mut self.cache, chain: &sample.user, places };
        let mut overlays = stack
            .overlays(outside::chosen(sample).as_ref().unwrap_or(&sample.runtime))
            .unwrap_or_default();
        let Some(assembly) = &mut self.assembly else {
            return overlays;
        };
        for (at, entry) in sample.user.iter().enumerate().take(places.len()) {
            if let (Place::Anonymous(_), Err(index)) =
                (places[at], overlays.binary_search_by_key(&at, |it| it.at))
                && let Some(frame) = assembly.frame(entry.instruction().0, &pages)
            {
                overlays.insert(index, Overlay { at, frames: vec![frame] });
            }
        }
        overlays
    }
}
