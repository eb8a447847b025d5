//! pprof, the format of Go's profiler and of most back ends.

mod census;
mod proto;
mod read;
mod write;

use model::{Accrual, Event, FrameKind};

pub(crate) use read::{is_pprof, read};
pub use write::{BASE_LABEL, encode, write, write_difference};

/// The mapping of kernel frames, as perf and its converters name it.
const KERNEL_FILE: &str = "[kernel.kallsyms]";
/// pprof has no field for a frame's kind, so these kinds get a mapping of their own.
const PSEUDO_FILES: [(FrameKind, &str); 4] = [
    (FrameKind::Kernel, KERNEL_FILE),
    (FrameKind::Jit, "[jit]"),
    (FrameKind::Interpreted, "[interpreted]"),
    (FrameKind::Marker, "[marker]"),
];
/// Followed by the sample type, its measure and the event's own name.
const EVENT_COMMENT: &str = "event: ";
const LOST_COMMENT: &str = "lost samples: ";
const WORK_COMMENT: &str = "extent: a command, run to its end";
/// Followed by nanoseconds.
const TIME_COMMENT: &str = "extent: sampled for ";

/// pprof has no field for it, so this goes by the names of Go's profiles.
pub(crate) fn accrual_of(event: &str) -> Accrual {
    let is_level = event.starts_with("inuse_")
        || ["goroutine", "threadcreate", Event::HEAP, Event::RESIDENT].contains(&event);
    if is_level { Accrual::Level } else { Accrual::Flow }
}

/// An event's name as a sample type. Back ends accept only letters, digits and `_` there.
pub fn sample_type(event: &Event) -> String {
    match &*event.name {
        Event::CPU => "cpu".into(),
        Event::HEAP => "inuse_space".into(),
        Event::ALLOC => "alloc_space".into(),
        name => name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
    }
}

/// Whether it has Go's names, and so `space` for its period's.
pub fn is_of_heap(event: &Event) -> bool {
    [Event::HEAP, Event::ALLOC].contains(&&*event.name)
}
