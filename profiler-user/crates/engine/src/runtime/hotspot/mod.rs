//! HotSpot, from 8 on. The kernel is never taught the JVM's generated code, so it sends a
//! copy of the stack; here each frame in that code is named and stepped out of, with what the JVM
//! records of it. Native frames above and below are left to their unwind tables.

mod aarch64;
mod attempts;
mod build;
mod code_cache;
mod collections;
mod compiled;
mod continuations;
mod frame;
mod frozen;
mod interpreter;
mod landmarks;
mod machine;
mod machine_code;
mod methods;
mod names;
mod offsets;
mod outside;
mod parts;
mod peek;
mod reader;
mod streams;
mod structs;
mod stub_names;
mod tenancy;
mod trial_stack;
mod walk;
mod x86_64;

use std::sync::Arc;

use bytemuck::Zeroable;
use host::Memory;
use host::clock::monotonic_ns;
use model::Sample;
use pilotlight_ebpf::rule::Step;
use pilotlight_ebpf::runtime::{RuntimeSettings, kind};

use super::frame::Overlay;
use super::kind::{Build, Kind, Runtime};
use super::outside::{Outside, Pages};
use crate::arch::{NATIVE, RegisterFile};
use crate::unwind::{Generated, Place, Stepper};
use attempts::Attempts;
use build::{HotSpot, Variables};
use code_cache::CodeCache;
use collections::{Collections, Lull};
use continuations::{Gates, Layout};
use frame::{Frame, Stuck};
use frozen::Frozen;
use offsets::Offsets;
use peek::Peek;
use reader::Reader;
use structs::Structs;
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
        format!("{}: interpreted, compiled and inlined methods, files and lines", self.name)
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        Box::new(Jvm {
            variables: self.variables.moved_by(bias),
            build: self,
            started: None,
            attempts: Attempts::default(),
            lull: Lull::default(),
            gates: None,
            continuation_attempts: Some(Attempts::default()),
            new_settings: None,
            collections: Collections::default(),
            overlays: Vec::new(),
        })
    }

    fn outside(self: Arc<Self>, bias: u64) -> Box<dyn Outside> {
        Box::new(outside::Threads::new(self.variables.moved_by(bias)))
    }
}

struct Jvm {
    build: Arc<HotSpot>,
    variables: Variables,
    started: Option<(Offsets, Walker)>,
    /// To read the tables, which takes some thousand reads.
    attempts: Attempts,
    collections: Collections,
    gates: Option<Gates>,
    /// Absent once BPF looks for frames on the heap. That waits until a virtual thread has some.
    continuation_attempts: Option<Attempts>,
    new_settings: Option<RuntimeSettings>,
    /// This and the next are of the sample that is being unwound.
    lull: Lull,
    overlays: Vec<Overlay>,
}

impl Jvm {
    /// Reads what is still missing. A JVM that is starting has yet to make some of it.
    fn catch_up(&mut self, time_ns: u64, memory: Memory) {
        let pages = Pages::new(memory);
        let read = |address, into: &mut [u8]| pages.read(address, into);
        let peek = Peek(&read);
        let is_complete = self.started.is_some() && self.collections.knows_old_from_young();
        let is_readable = || peek.u64(self.variables.exports[0], 0).is_some();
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
        let offsets =
            self.offsets(peek)?.inspect_err(|cause| self.build.give_notice(cause)).ok()?;
        let code_cache = CodeCache::read(&offsets, peek);
        // A program that embeds a JVM may start it at any later time.
        self.attempts.stay_eager();
        let stub_names = StubNames::new(self.variables.stub_list, offsets.is_before_9());
        Some((offsets, Walker::new(code_cache?, stub_names)))
    }

    fn offsets(&self, peek: Peek) -> Option<Result<Offsets, String>> {
        let offsets = Offsets::new(&Structs::read(&self.variables.exports, peek)?);
        Some(offsets.map_err(|missing| format!("its tables lack {missing}")))
    }

    fn learn_continuations(&mut self, gates: Gates, time_ns: u64, peek: Peek) {
        let Some(attempts) = &mut self.continuation_attempts else { return };
        if !attempts.is_due(time_ns) {
            return;
        }
        let Variables { exports, continuations, .. } = &self.variables;
        if let Some(layout) = Layout::read(exports, continuations, gates, peek) {
            log::info!("the frames that virtual threads keep on the heap are read");
            self.new_settings = Some(RuntimeSettings::new(kind::VIRTUAL_THREADS, layout.settings));
            self.continuation_attempts = None;
        } else if attempts.are_many() {
            let name = &self.build.name;
            self.build.notice.call_once(|| {
                log::warn!(
                    "{name} keeps virtual threads in an unknown way, so their stacks are truncated"
                )
            });
        }
    }
}

struct Stepping<'a> {
    jvm: &'a mut Jvm,
    memory: Memory,
    /// One copy serves all frames of the sample. It is made after `started_ns`.
    pages: Pages,
    started_ns: u64,
}

impl Stepper for Stepping<'_> {
    fn step(
        &mut self,
        sample: &Sample,
        time_ns: u64,
        registers: &mut RegisterFile,
    ) -> Option<Step> {
        let Self { jvm, memory, pages, started_ns } = self;
        let read = |address, into: &mut [u8]| pages.read(address, into);
        let peek = Peek(&read);
        let is_first_step = jvm.overlays.is_empty();
        if is_first_step {
            jvm.catch_up(time_ns, *memory);
        }
        // Compiled code keeps no frame pointers: to follow them would skip its frames.
        let Some((offsets, walker)) = &mut jvm.started else { return Some(Step::Implausible) };
        if is_first_step {
            jvm.lull = jvm.collections.look(offsets, *memory);
        }
        let reader = Reader {
            peek,
            memory: *memory,
            machine: &pilotlight_ebpf::Native,
            build: &jvm.build,
            offsets,
            collections: &jvm.collections,
            gates: jvm.gates,
            sampled_ns: time_ns,
            started_ns: *started_ns,
            lull: jvm.lull,
        };
        let (abi, entry) = (NATIVE.abi(), sample.user.last()?);
        let frame =
            Frame::new(abi, entry.address().0, entry.is_interrupted(), registers, &sample.stack)?;
        let leaf = jvm.overlays.first().filter(|it| it.at == 0).and_then(|it| it.frames.first());
        let frozen = jvm.gates.and_then(|gates| Frozen::of(sample, gates, leaf.map(|it| &**it)));
        let walked = walker.step(frame, frozen, reader)?;
        if jvm.gates.is_none() && walked.caller.is_err() {
            // It may have stopped at the barrier, of which we know only now.
            jvm.gates = Gates::read(&jvm.variables.continuations, peek);
            if jvm.gates.is_some() {
                return self.step(sample, time_ns, registers);
            }
        }
        if let (true, Some(gates)) = (walked.meets_barrier, jvm.gates) {
            jvm.learn_continuations(gates, time_ns, peek);
        }
        jvm.overlays.push(Overlay { at: sample.user.len() - 1, frames: walked.frames });
        Some(match walked.caller {
            Ok(caller) => {
                registers.fill(None);
                let known = [(abi.ip, caller.pc), (abi.sp, caller.sp), (abi.bp, caller.bp)];
                for (register, value) in known.into_iter().chain(caller.kept.into_iter().flatten())
                {
                    registers[usize::from(register)] = Some(value);
                }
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

    fn new_walk_settings(&mut self) -> Option<RuntimeSettings> {
        self.new_settings.take()
    }

    fn fault(&self, memory: Memory) -> Option<String> {
        self.offsets(Peek(&|address, into| memory.read(address, into)))?.err()
    }

    fn cached_bytes(&self) -> usize {
        self.started.as_ref().map_or(0, |(_, walker)| walker.cached_bytes())
    }

    fn generated(&self) -> Generated {
        Generated::Stepped
    }

    fn stepper(&mut self, memory: Memory) -> Option<Box<dyn Stepper + '_>> {
        Some(Box::new(Stepping {
            jvm: self,
            memory,
            pages: Pages::new(memory),
            started_ns: monotonic_ns(),
        }))
    }

    fn class_name(&mut self, class: u64, memory: Memory) -> Option<Arc<str>> {
        let read = |address, into: &mut [u8]| memory.read(address, into);
        let (peek, (offsets, _)) = (Peek(&read), self.started.as_ref()?);
        let offsets = &offsets.methods;
        let name = methods::symbol(peek.u64(class, offsets.class_name)?, peek, offsets)?;
        Some(names::type_name(&names::from_modified_utf8(&name))?.into())
    }

    fn overlays(&mut self, _: &Sample, places: &[Place], _: bool, _: Memory) -> Vec<Overlay> {
        self.overlays.retain(|overlay| overlay.at < places.len());
        std::mem::take(&mut self.overlays)
    }
}
