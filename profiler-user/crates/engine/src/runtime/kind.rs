//! What each runtime must provide.

use std::sync::Arc;

use host::Memory;
use model::Sample;
use pilotlight_ebpf::runtime::RuntimeSettings;

use super::frame::Overlay;
use super::image::Image;
use super::outside::Outside;
use crate::unwind::{Generated, Place, Stepper};

/// A build that we can read, or else why not.
pub type Recognized = Result<Arc<dyn Build>, String>;

pub struct Kind {
    /// By a file's name: whether to look inside. A process's own executable is always looked at.
    pub is_likely: fn(&str) -> bool,
    /// Absent when the file is not this runtime.
    pub recognize: fn(&Image) -> Option<Recognized>,
    /// By its name: whether a function of that file is the runtime's, and not of a library in it.
    /// Absent when the runtime is linked into each program.
    pub owns: Option<fn(&str) -> bool>,
}

/// One file that holds a runtime.
pub trait Build: Send + Sync {
    /// What it is, and what its frames will show.
    fn describe(&self) -> String;

    /// For a process in which the file's addresses are moved by `bias`.
    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime>;

    /// For the same process.
    fn outside(self: Arc<Self>, bias: u64) -> Box<dyn Outside>;
}

/// A runtime in one process.
pub trait Runtime: Send {
    fn walk_settings(&self) -> RuntimeSettings;

    /// Once, when reading the process has given better ones.
    fn new_walk_settings(&mut self) -> Option<RuntimeSettings> {
        None
    }

    /// Why it cannot be read after all, where only the running process shows that.
    fn fault(&self, _memory: Memory) -> Option<String> {
        None
    }

    fn cached_bytes(&self) -> usize;

    fn generated(&self) -> Generated {
        Generated::default()
    }

    /// Present when that is [`Generated::Stepped`].
    fn stepper(&mut self, _memory: Memory) -> Option<Box<dyn Stepper + '_>> {
        None
    }

    /// Of the class that a probe of its collector gave.
    fn class_name(&mut self, _class: u64, _memory: Memory) -> Option<Arc<str>> {
        None
    }

    /// In the order of `places`, which are leaf first and reach the thread's root if `is_whole`.
    fn overlays(
        &mut self,
        sample: &Sample,
        places: &[Place],
        is_whole: bool,
        memory: Memory,
    ) -> Vec<Overlay>;
}
