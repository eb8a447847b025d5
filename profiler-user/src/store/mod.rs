//! History on disk. Closed windows come in; they are kept as compressed blocks in SQLite, rolled
//! up into coarser tiers, and evicted. A [`Reader`] finds the blocks that answer a question.

pub mod block;
mod database;
mod plan;
mod queue;
mod reader;
mod tier;
mod writer;

pub use database::is_damage;
pub use plan::{BlockRow, Resolution};
pub use queue::{Backlog, QueuedWindow};
pub use reader::{Part, Reader};
pub use writer::{Limits, MIN_DISK_BYTES, Store, Usage};
