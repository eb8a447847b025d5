//! What the tests stand on: running pilotlight and the workloads, and reading what comes out.

pub mod agent;
pub mod cart;
pub mod cgroup;
pub mod cluster;
pub mod colour;
pub mod folded;
pub mod history;
pub mod host;
pub mod http;
pub mod machine;
pub mod mock;
pub mod node;
pub mod process;
pub mod record;
pub mod runtime;
pub mod scratch;
pub mod stand_in;
pub mod terminal;
pub mod till;
pub mod wait;
pub mod workload;
