//! HotSpot 17 and 21 on x86-64. The kernel is never taught the JVM's generated code, so it sends a
//! copy of the stack; here each frame in that code is named and stepped out of, with what the JVM
//! records of it. Native frames above and below are left to their unwind tables.

mod attempts;
mod build;
mod code_cache;
mod collections;
mod compiled;
mod frame;
mod interpreter;
mod landmarks;
mod machine_code;
mod methods;
mod names;
mod offsets;
mod peek;
mod reader;
mod streams;
mod structs;
mod stub_exit;
mod stub_names;
mod tenancy;
mod walk;

use std::sync::Arc;

use bytemuck::Zeroable;
use host::Memory;
use host::clock::monotonic_ns;
use model::Sample;
use pilotlight_ebpf::rule::Step;
use pilotlight_ebpf::runtime::{RuntimeSettings, kind};
use pilotlight_ebpf::survey::Sighting;

use super::frame::Overlay;
use super::kind::{Build, Kind, Runtime};
use super::outside::Outside;
use crate::arch::{BP, IP, RegisterFile, SP};
use crate::unwind::{Place, Stepper};
use attempts::Attempts;
use build::HotSpot;
use code_cache::CodeCache;
use collections::{Collections, Lull};
use frame::{Frame, R13, RBX, Stuck};
use offsets::Offsets;
use peek::Peek;
use reader::Reader;
use structs::{Exports, Structs};
use stub_names::StubNames;
use walk::Walker;

#[cfg(test)]
mod tests;

pub const KIND: Kind = Kind {
    is_likely: |name| name == "libjvm.so",
    recognize: build::recognize,
    owns: Some(|_| true),
};

impl Build for HotSpot {
    fn describe(&self) -> String {
        let major = self.major;
        format!("HotSpot {major}: interpreted, compiled and inlined methods, files and lines")
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        Box::new(Jvm {
            exports: self.exports.map(|address| address.wrapping_add(bias)),
            stub_list: self.stub_list.map(|address| address.wrapping_add(bias)),
            build: self,
            started: None,
            attempts: Attempts::default(),
            lull: Lull::default(),
            collections: Collections::default(),
            overlays: Vec::new(),
        })
    }

    fn outside(self: Arc<Self>, _: u64) -> Box<dyn Outside> {
        Box::new(FromSnapshots)
    }
}

struct FromSnapshots;

impl Outside for FromSnapshots {
    fn read_frames(
        &mut self,
        _: &Sighting,
        sample: &mut Sample,
        _: Memory,
        is_still: &dyn Fn() -> bool,
    ) -> bool {
        sample.is_urgent = true;
        is_still()
    }
}

struct Jvm {
    build: Arc<HotSpot>,
    exports: Exports,
    stub_list: Option<u64>,
    started: Option<(Offsets, Walker)>,
    /// To read the tables, which takes some thousand reads.
    attempts: Attempts,
    collections: Collections,
    /// This and the next are of the sample that is being unwound.
    lull: Lull,
    overlays: Vec<Overlay>,
}

impl Jvm {
    /// Reads what is still missing. A JVM that is starting has yet to make some of it.
    fn catch_up(&mut self, time_ns: u64, peek: Peek) {
        let is_complete = self.started.is_some() && self.collections.knows_old_from_young();
        let is_readable = || peek.u64(self.exports[0], 0).is_some();
        if is_complete || !is_readable() || !self.attempts.is_due(time_ns) {
            return;
        }
        if self.started.is_none() {
            self.started = self.read_tables(peek);
        }
        match &self.started {
            Some((offsets, _)) => self.collections.look_for_counters(offsets, peek),
            None if self.attempts.are_many() => self.build.give_notice("its tables cannot be read"),
            None => {}
        }
    }

    fn read_tables(&mut self, peek: Peek) -> Option<(Offsets, Walker)> {
        let notice = |missing: &&str| self.build.give_notice(&format!("its tables lack {missing}"));
        let offsets =
            Offsets::new(&Structs::read(&self.exports, peek)?).inspect_err(notice).ok()?;
        let code_cache = CodeCache::read(&offsets, peek);
        // A program that embeds a JVM may start it at any later time.
        self.attempts.stay_eager();
        Some((offsets, Walker::new(code_cache?, StubNames::new(self.stub_list))))
    }
}

struct Stepping<'a> {
    jvm: &'a mut Jvm,
    memory: Memory,
}

impl Stepper for Stepping<'_> {
    fn step(
        &mut self,
        sample: &Sample,
        time_ns: u64,
        registers: &mut RegisterFile,
    ) -> Option<Step> {
        let Self { jvm, memory } = self;
        let read = |address, into: &mut [u8]| memory.read(address, into);
        let peek = Peek(&read);
        let is_first_step = jvm.overlays.is_empty();
        if is_first_step {
            jvm.catch_up(time_ns, peek);
        }
        // Compiled code keeps no frame pointers: to follow them would skip its frames.
        let Some((offsets, walker)) = &mut jvm.started else { return Some(Step::Implausible) };
        if is_first_step {
            jvm.lull = jvm.collections.look(offsets, peek);
        }
        let reader = Reader {
            peek,
            build: &jvm.build,
            offsets,
            collections: &jvm.collections,
            sampled_ns: time_ns,
            started_ns: monotonic_ns(),
            lull: jvm.lull,
        };
        let entry = sample.user.last()?;
        let frame =
            Frame::new(entry.address().0, entry.is_interrupted(), registers, &sample.stack)?;
        let walked = walker.step(frame, reader)?;
        jvm.overlays.push(Overlay { at: sample.user.len() - 1, frames: walked.frames });
        Some(match walked.caller {
            Ok(caller) => {
                registers.fill(None);
                for (register, value) in [(IP, caller.pc), (SP, caller.sp), (BP, caller.bp)] {
                    registers[usize::from(register)] = Some(value);
                }
                registers[usize::from(RBX)] = caller.rbx;
                registers[usize::from(R13)] = caller.r13;
                Step::Moved
            }
            Err(Stuck::BeyondSnapshot) => Step::Unreadable,
            Err(Stuck::Unsure) => Step::Implausible,
        })
    }
}

impl Runtime for Jvm {
    fn walk_settings(&self) -> RuntimeSettings {
        RuntimeSettings { kind: kind::SNAPSHOT, ..Zeroable::zeroed() }
    }

    fn cached_bytes(&self) -> usize {
        self.started.as_ref().map_or(0, |(_, walker)| walker.cached_bytes())
    }

    fn stepper(&mut self, memory: Memory) -> Option<Box<dyn Stepper + '_>> {
        Some(Box::new(Stepping { jvm: self, memory }))
    }

    fn class_name(&mut self, class: u64, memory: Memory) -> Option<Arc<str>> {
        let read = |address, into: &mut [u8]| memory.read(address, into);
        let (peek, (offsets, _)) = (Peek(&read), self.started.as_ref()?);
        let name = methods::symbol(peek.u64(class, offsets.class_name)?, peek, offsets)?;
        Some(names::type_name(&names::from_modified_utf8(&name))?.into())
    }

    fn overlays(&mut self, _: &Sample, places: &[Place], _: bool, _: Memory) -> Vec<Overlay> {
        self.overlays.retain(|overlay| overlay.at < places.len());
        std::mem::take(&mut self.overlays)
    }
}
