//! What every part needs to read the JVM on behalf of one sample.

use super::build::HotSpot;
use super::offsets::Offsets;
use super::peek::Peek;
use super::tenancy::{Collections, Tenancy};
use crate::clock::monotonic_ns;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub peek: Peek<'a>,
    pub build: &'a HotSpot,
    pub offsets: &'a Offsets,
    pub collections: &'a Collections,
    pub sampled_ns: u64,
    /// After the sample, and before any read for it.
    pub started_ns: u64,
}

impl Reader<'_> {
    /// Since when no collection has begun.
    pub fn look_at_collections(self) -> u64 {
        let heap = self.peek.u64(self.offsets.java_heap_at, 0);
        let count = heap.and_then(|heap| self.peek.u32(heap, self.offsets.java_heap_collections));
        self.collections.observe(count, monotonic_ns())
    }

    /// For an object that has just been read.
    pub fn begin_tenancy(
        self,
        may_be_swept: bool,
        previous: impl IntoIterator<Item = Tenancy>,
    ) -> Tenancy {
        let uncollected_since_ns = self.look_at_collections();
        Tenancy::begin(monotonic_ns(), uncollected_since_ns, may_be_swept, previous)
    }
}
