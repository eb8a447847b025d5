//! Every thread's time.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    /// Past this number of a process's threads that have moved, they are read by lot and weighted.
    pub exact_per_process: u32,
}
