//! The values that the other crates pass to each other, and what can be worked out from them alone.
//!
//! A source of samples gives [`Record`]s, and the engine makes a [`Profile`] of them. Profiles come
//! in; merged, pruned and compared ones go out. Nothing here does I/O.

mod address;
mod counts;
mod idleness;
pub mod label;
mod memory;
mod problem;
mod profile;
mod raw;
mod retry;
pub mod side_band;
pub mod text;
mod time;

pub use address::{ChainEntry, ElfAddress, FileOffset, KernelAddress, ProcessAddress, USER_END};
pub use counts::{Count, Counts, Loss, Miss, Truncation, Unlabelled};
pub use idleness::Idleness;
pub use memory::{MemoryNote, Resident};
pub use pilotlight_ebpf::config::MAX_EVENTS;
pub use problem::{causes, explain, find_problem, in_words, problem, usage};
#[cfg(any(test, feature = "testing"))]
pub use profile::arbitrary;
pub use profile::{
    Accrual, BUILT_IN, CallTree, Change, Comparison, Direction, End, Event, EventId, Extent,
    Filter, Frame, FrameId, FrameKind, FunctionTotals, GENERATED_CODE, Hiding, Importer,
    KeptLabels, Kill, LabelsId, Leaves, Listing, Matchers, Measure, Module, ModuleId,
    Normalization, Owner, PRUNED, Path, Profile, Reason, RuntimeFrames, SampleKey, Scale, Side,
    Span, StackId, Stance, StringId, TRUNCATED, UNKNOWN, Unit, Value, WOKEN_BY, is_label_name,
    tell_apart, user_regex,
};
pub use raw::{
    Backing, Body, Ending, Extras, ForeignFrame, KernelChange, KernelImage, MappedFile, Pid,
    ProcessKey, Record, Region, Registers, Role, Sample, StackMemory, Subject, Tallies, Tally,
    TaskName, without_deletion_mark,
};
pub use retry::Retry;
pub use time::{Every, SECOND_NS, rfc3339};
