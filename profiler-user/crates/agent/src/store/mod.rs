//! History on disk. Closed windows come in; they are kept as compressed blocks in SQLite, rolled
//! up into coarser tiers, and evicted. A [`Reader`] finds the blocks that answer a question.
//! All that is read is checked, and a damaged store is rebuilt from what remains of it.

pub mod block;
mod catalogue;
mod damage;
mod database;
mod encoded;
mod entry;
mod keeper;
mod pages;
mod plan;
mod queue;
mod reader;
mod rebuild;
mod remains;
mod roll_up;
mod schema;
mod tier;
mod trace_index;
mod wal;
mod writer;

pub use damage::is_damage;
pub use encoded::Part;
pub use keeper::Incidents;
pub use plan::{BlockRow, Resolution};
pub use queue::{Backlog, QueuedWindow};
pub use reader::Reader;
pub use writer::{Limits, MIN_DISK_BYTES, Store};
