//! Records come in; profiles of named stacks go out. It all happens on the caller's thread.
//!
//! [`Unwinding`] replays the records in time order and completes each stack, and [`Windows`] names the
//! stacks and adds them up. A live run gives each a thread, and [`Engine`] is the two together. One
//! [`Config`] describes both.

mod arch;
mod binary;
mod events;
mod ledger;
mod process;
mod request;
mod runtime;
mod service;
mod stages;
mod survey;
mod symbolize;
mod unwind;

pub use arch::{Abi, NATIVE, PROCESSORS, Processor};
pub use binary::{Binary, FrameTable, Search, VDSO, fetch_source, find_debug_file, guarded};
pub use events::{
    Asked, Counter, EventSpec, Hook, MemoryTuning, Need, Program, Rate, SAMPLER_NAME, Source,
    Survey, Tuning, counter_event, event_programs, gather_memory, named_counters, offered_events,
    parse_event, sampler_probes, share_clocks,
};
pub use ledger::LEDGER;
pub use process::{AddressSpace, Code, Facts, MAX_CONTAINERS, Mapping, Pods, Processes, Scope};
pub use request::{EVERY_LABEL, Request, describe_sources};
pub use runtime::{Register, Stalls, Suspect, may_hold_runtime, recognize_runtime};
pub use stages::{
    Batch, Config, Detail, Engine, Feed, Item, KernelMaps, Outlets, RawParts, SampleWriter,
    StreamedSample, Unwinding, UnwoundBatch, Walk, Windows, is_awaited,
};
pub use survey::{
    FileBoard, Handler, Outbox, Planted, Post, ProbePoint, Prober, Seen, Surveyor, Watch,
};
pub use symbolize::{Evidence, FileNames, KernelNamer, RecordedKernel, demangled, running_kernel};
pub use unwind::TableWriter;

#[cfg(test)]
mod tests;
