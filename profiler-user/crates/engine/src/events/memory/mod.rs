//! Memory, as four events that share one program, one watch and one pairing: what is allocated, what of
//! that is still held, each process's size, and what it held when the kernel killed it.

mod go;
mod holder;
mod holdings;
mod offer;
mod plumbing;
mod probing;
mod process;
mod slow_paths;
mod usdt;
mod watch;

use std::time::Duration;

use host::Host;
use model::{Event, Frame, Profile};
use pilotlight_ebpf::events::memory::Settings;
use pilotlight_ebpf::record::area;

pub use offer::sampler_probes;
pub use plumbing::SAMPLER_NAME;

use super::kind::{Asked, EventSpec, Kind, Pairing, Standing};
use super::source::{Hook, Need, Program, Rate, Source, Survey, Tuning};

const fn hook(name: &'static str, tracepoint: &'static str) -> Hook {
    Hook { name, tracepoint, scratch_area: area::PROBE, need: Need::Always }
}

const PROGRAM: Program = Program {
    hooks: &[hook("on_signal", "signal_generate"), hook("on_victim", "mark_victim")],
    probes: true,
    survey: Survey {
        name: "survey_sizes",
        claim: "is_still",
        notes: None,
        watch: |post, tuning| Box::new(watch::Watcher::new(post, tuning.memory)),
    },
    maps: &["SITES", "MARKS", "CALLS", "BUFFERS"],
    global: "MEMORY",
    settings: |event, _| bytemuck::bytes_of(&Settings { event: event.into() }).into(),
};

/// Lets the first event of memory lead the others, and returns the index of each.
pub fn gather_memory(events: &mut [EventSpec]) -> [Option<u8>; 4] {
    let of_memory = events.iter_mut().filter(|event| Event::OF_MEMORY.contains(&&*event.name));
    of_memory.skip(1).for_each(|event| event.source = Source::Companion);
    Event::OF_MEMORY
        .map(|name| events.iter().position(|event| event.name == name).map(|index| index as u8))
}

#[derive(Debug)]
pub struct Memory;

impl Kind for Memory {
    fn parse(&self, text: &str, _: Asked) -> Option<EventSpec> {
        let (source, rate) = (Source::Own, Rate::Every(1));
        Event::OF_MEMORY.contains(&text).then(|| EventSpec {
            name: text.into(),
            kind: &Self,
            source,
            rate,
        })
    }

    fn event(&self, spec: &EventSpec) -> Event {
        Event::of_memory(&spec.name)
    }

    fn program(&self) -> Option<&'static Program> {
        Some(&PROGRAM)
    }

    fn offers(&self) -> &'static [[&'static str; 2]] {
        &[
            [Event::HEAP, "bytes allocated and not yet freed"],
            [Event::ALLOC, "bytes allocated"],
            [Event::RESIDENT, "each process's memory in RAM"],
            [Event::OOM_KILL, "what a process held when it was killed for lack of memory"],
        ]
    }

    fn frame_judge(&self) -> Option<fn(&Profile, &Frame) -> Standing> {
        Some(plumbing::standing_of)
    }

    fn pairing(
        &self,
        host: &'static dyn Host,
        tuning: Tuning,
        interval: Option<Duration>,
    ) -> Option<Box<dyn Pairing>> {
        Some(Box::new(holdings::Holdings::new(host, tuning.memory, interval.is_some())))
    }
}
