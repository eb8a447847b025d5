//! File formats, one module each: a profile comes in and bytes go out, or the reverse. A perf.data
//! file is one more source of records, which [`replay`] takes through the engine.

mod allowance;
mod bare;
mod cpuprofile;
mod diff;
mod folded;
mod format;
mod fractions;
pub mod html;
pub mod input;
mod json;
pub mod jsonl;
mod legacy;
mod lines;
mod llvm;
pub mod perf;
mod perf_script;
mod pgo;
pub mod pprof;
pub mod replay;
mod shape;
mod source;
mod speedscope;
mod svg;
mod tree;
mod unread;
mod view;

pub use diff::{Difference, growth};
pub use folded::FORMATS;
pub use format::Format;
pub use shape::parse_step;
pub use source::{Annotation, SourceFinder};
pub use tree::{CallsOf, Lens, Tree};
pub use view::{Shape, View};

#[cfg(test)]
mod tests;
