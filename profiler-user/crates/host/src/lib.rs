//! All that pilotlight asks of the machine that it runs on: time, processes, cgroups, files, memory,
//! accounts and the network.
//!
//! Questions come in, and what the kernel answers goes out, within a deadline where it may hang. The
//! engine asks through [`Host`], which tests replace.

mod account;
mod cgroup;
pub mod cgroup_namespace;
pub mod clock;
mod deadline;
#[cfg(any(test, feature = "testing"))]
pub mod fake;
mod files;
pub mod http;
mod linux;
pub mod memory;
mod meter;
pub mod mounts;
mod process_memory;
pub mod procfs;
pub mod random;
mod start;
mod system;

pub use account::{Account, acting_as, group_id};
pub use cgroup::{Cgroup, has_version_1};
pub use deadline::{Obstacle, within_deadline, workers_cpu_ns};
pub use files::{
    Found, Stamp, Whereabouts, descriptor_path, handle_within, in_memory, is_remote,
    open_as_seen_by, open_for_reading, open_own, open_within, own_stamp,
};
pub use linux::Linux;
pub use meter::Meter;
pub use process_memory::Memory;
pub use start::Start;
pub use system::Host;
