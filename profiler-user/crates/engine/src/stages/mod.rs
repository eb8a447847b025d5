//! The two stages, and what passes between them: batches of records come in, unwound samples
//! go from the first to the second, and profiles go out.

mod batches;
mod config;
mod engine;
mod namer;
mod publishing;
mod reasons;
mod stream;
mod trimming;
mod unwinding;
mod walk;
mod windows;

pub use batches::{Batch, Item, RawParts, Unwound, UnwoundBatch};
pub use config::{Config, Detail, Feed, Outlets};
pub use engine::Engine;
pub use publishing::is_awaited;
pub use stream::{SampleWriter, StreamedSample};
pub use unwinding::{KernelMaps, Unwinding};
pub use walk::Walk;
pub use windows::Windows;
