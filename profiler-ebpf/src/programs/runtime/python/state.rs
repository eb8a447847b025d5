//! What the walk of Python's frames keeps between its steps.

use pilotlight_ebpf::runtime::hash::mix;
use pilotlight_ebpf::runtime::python::Settings;
use pilotlight_ebpf::runtime::python::identity::{FileName, Identity};

use super::window::Window;

#[repr(C)]
pub struct State {
    /// A copy, which saves each step a hash lookup.
    pub settings: Settings,
    /// The next to read.
    pub frame: u64,
    pub search: Search,
    pub code: Last,
    pub window: Window,
}

#[repr(C)]
pub struct Search {
    pub thread_pointer: u64,
    pub interpreter: u64,
    pub thread: u64,
    /// The next of the thread's own words.
    pub own_word: u64,
}

/// The code of the frame before.
#[repr(C)]
pub struct Last {
    /// Of this sample's keys. It covers the number of changes.
    pub salt: u64,
    /// Without a count of changes, nothing can be kept from one sample to the next.
    pub counts_code: u32,
    pub fingerprint: u32,
    pub address: u64,
    pub identity: Identity,
    pub file: FileName,
}

impl Last {
    #[inline(always)]
    pub fn key(&self) -> u64 {
        mix(self.salt, self.address)
    }
}
