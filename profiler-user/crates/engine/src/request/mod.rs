//! Which request a thread works for. A process's files come in, and BPF is told where it publishes
//! that; the bytes that were copied at a sample come in, and labels go out.

mod attached;
mod entries;
mod go;
mod labels;
mod names;
mod offer;
mod thread_local;

pub use attached::{Requests, SourcesWriter};
pub use labels::Request;
pub use names::{EVERY_LABEL, NameRules};
pub use offer::describe_sources;
