//! Kinds of event, one folder each. What follows `-e` comes in; how to attach it, and how to weigh,
//! pair and label its samples, goes out.

mod counters;
mod hooks;
mod kind;
mod memory;
mod off_cpu;
mod source;
mod wall;

pub use counters::{counter_event, named_counters};
pub use kind::{Asked, EventSpec, Pairing, Standing, State};
pub use memory::{SAMPLER_NAME, gather_memory, sampler_probes};
pub use source::{Counter, Hook, MemoryTuning, Need, Program, Rate, Source, Survey, Tuning};
pub use wall::share_clocks;

use kind::Kind;

/// The first that knows a name has it.
const KINDS: &[&dyn Kind] =
    &[&counters::Counters, &wall::Wall, &off_cpu::OffCpu, &memory::Memory, &hooks::Hooks];

/// Gives nothing for a name that has none of the known forms.
pub fn parse_event(text: &str, asked: Asked) -> Option<EventSpec> {
    KINDS.iter().find_map(|kind| kind.parse(text, asked))
}

pub fn event_programs() -> impl Iterator<Item = &'static Program> {
    KINDS.iter().filter_map(|kind| kind.program())
}

/// Of all kinds, as [`Kind::offers`] gives them.
pub fn offered_events() -> impl Iterator<Item = [&'static str; 2]> {
    KINDS.iter().flat_map(|kind| kind.offers()).copied()
}
