//! CRuby 3.1 to 4.0, with YJIT. It is known by its exported symbols, which stripping leaves in place.

mod layouts;
mod lines;
mod names;
mod objects;

use std::ops::Range;
use std::sync::Arc;

use pilotlight_ebpf::runtime::interpreter::{Frame, ruby};

use super::function::{Function, bytes_in, callees};
use super::image::Image;
use super::interpreter::{Code, Language, Part};
use super::kind::Kind;
use super::outside::Pages;
use crate::arch::NATIVE;
use crate::unwind::{Generated, Place};
use layouts::{LAYOUTS, Layout};
use lines::Lines;
use objects::Objects;

pub const KIND: Kind = Kind {
    is_likely: |name| name.strip_prefix("lib").unwrap_or(name).starts_with("ruby"),
    recognize: |image| {
        let version = image.bytes_from(image.symbol("ruby_api_version")?.start)?.first_chunk()?;
        Some(Ruby::examine(image, *version).map(|ruby| Arc::new(ruby) as _))
    },
    owns: Some(|_| true),
};

struct Ruby {
    layout: &'static Layout,
    /// `rb_vm_exec`, which C calls to run a frame.
    entry: Function,
    /// `vm_exec_core`
    core: Function,
    /// In 3.1, what the core calls near itself. `vm_sendish`, which has no exported name, is among them.
    helpers: Vec<Function>,
    /// The file's variables that have a first value.
    data: Range<u64>,
    /// In 3.2 and before.
    machine: u64,
}

impl Ruby {
    fn examine(image: &Image, version: [u8; 8]) -> Result<Self, String> {
        /// No other function that `rb_vm_exec` calls comes near.
        const MIN_CORE_BYTES: u64 = 8 << 10;
        const NEAR_BYTES: u64 = 32 << 10;
        const MAX_DATA_BYTES: usize = 256 << 10;
        let version: [u32; 2] = bytemuck::cast(version);
        let name = format!("Ruby {}.{}", version[0], version[1]);
        let layout = LAYOUTS.iter().find(|layout| layout.version == version);
        let layout = layout.ok_or(format!("it is {name}, and pilotlight reads 3.1 to 4.0"))?;
        // From 3.3 on it has no exported name.
        let candidates = match (image.symbol("rb_vm_exec"), image.symbol("rb_iseq_eval")) {
            (Some(entry), _) => vec![entry],
            (None, caller) => caller.map_or_else(Vec::new, |caller| callees(image, &caller)),
        };
        let with_core = |entry| {
            let core = callees(image, &entry).into_iter().max_by_key(bytes_in)?;
            (bytes_in(&core) >= MIN_CORE_BYTES).then_some((entry, core))
        };
        let (entry, core) = (candidates.into_iter().filter_map(with_core))
            .max_by_key(|(_, core)| bytes_in(core))
            .ok_or(format!(
                "it is a build of {name} in which the interpreter's loop was not found"
            ))?;
        let mut helpers = if version == [3, 1] { callees(image, &core) } else { Vec::new() };
        helpers.retain(|helper| helper.start.0.abs_diff(core.start.0) < NEAR_BYTES);
        let (start, data) = image.section(".data").unwrap_or_default();
        Ok(Self {
            layout,
            entry: Function::new(image, entry),
            core: Function::new(image, core),
            helpers: helpers.into_iter().map(|helper| Function::new(image, helper)).collect(),
            data: start..start.saturating_add(data.len().min(MAX_DATA_BYTES) as u64),
            machine: image.symbol("ruby_current_vm_ptr").map_or(0, |symbol| symbol.start.0),
        })
    }

    /// Any of these calls what YJIT has compiled.
    fn interpreter(&self) -> impl Iterator<Item = &Function> {
        [&self.entry, &self.core].into_iter().chain(&self.helpers)
    }
}

impl Language for Ruby {
    type Walk = ruby::Ruby;
    type Reader = Objects;
    type Lines = Lines;

    fn description(&self) -> String {
        let [major, minor] = self.layout.version;
        format!("Ruby {major}.{minor}: methods with their classes, files and lines")
    }

    fn walk(&self, _: u64) -> ruby::Ruby {
        self.layout.walk
    }

    fn generated(&self, bias: u64) -> Generated {
        // With a link register, YJIT always keeps a frame pointer.
        if NATIVE.abi().has_link_register() {
            return Generated::FramePointers;
        }
        let callers = self.interpreter().fold([u64::MAX, 0], |[start, end], it| {
            [start.min(it.hot.start.0), end.max(it.hot.end.0)]
        });
        Generated::Pushed(callers.map(|address| address.wrapping_add(bias)))
    }

    fn part(&self, places: &[Place], _: bool) -> Part {
        // ZJIT's functions call each other.
        let outermost = places.iter().find(|place| !matches!(place, Place::Anonymous(_)));
        match outermost {
            _ if self.entry.has(places[0]) => Part::Call,
            Some(&place) if self.interpreter().any(|it| it.has(place)) => Part::Inner,
            _ => Part::Other,
        }
    }

    fn reader(&self, bias: u64) -> Objects {
        let data = self.data.start.wrapping_add(bias)..self.data.end.wrapping_add(bias);
        Objects::new(self.layout, data, self.machine.wrapping_add(bias))
    }

    fn read(objects: &mut Objects, frame: &Frame, pages: &mut Pages) -> Option<Code<Lines>> {
        names::read(objects, frame, pages)
    }

    fn line(lines: &Lines, position: u32) -> u32 {
        lines.at(position).unwrap_or(0)
    }

    fn bytes_in(lines: &Lines) -> usize {
        lines.bytes()
    }
}
