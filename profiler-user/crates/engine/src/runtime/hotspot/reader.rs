//! What every part needs to read the JVM on behalf of one sample.

use host::Memory;
use host::clock::monotonic_ns;

use super::build::HotSpot;
use super::collections::{Collections, Lull};
use super::continuations::Gates;
use super::machine::Machine;
use super::offsets::Offsets;
use super::peek::Peek;
use super::tenancy::Look;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub peek: Peek<'a>,
    /// For what must be newer than all that `peek` has given.
    pub memory: Memory,
    pub machine: &'static dyn Machine,
    pub build: &'a HotSpot,
    pub offsets: &'a Offsets,
    pub collections: &'a Collections,
    pub gates: Option<Gates>,
    pub sampled_ns: u64,
    /// After the sample, and before any read for it.
    pub started_ns: u64,
    /// As of then too.
    pub lull: Lull,
}

impl Reader<'_> {
    /// For an object that has just been read.
    pub fn end_look(self) -> Look {
        let Self { sampled_ns, started_ns, lull: before, .. } = self;
        let after = self.collections.look(self.offsets, self.memory);
        Look { sampled_ns, started_ns, ended_ns: monotonic_ns(), before, after }
    }
}
