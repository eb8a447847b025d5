//! The whole engine on a made-up host: no root, no threads and no sleep.

mod files;
mod memory;
mod ordering;
mod recovery;
pub mod rig;
mod waits;
mod windows;
