//! Go's own samples of its heap, read from outside. The layouts are those of `runtime/mprof.go`.

mod buckets;
mod reader;

use model::ElfAddress;

pub use reader::{Limits, Reader};

use crate::binary::{GoTable, Layout};

pub const NAME: &str = "Go";

/// Found by the code that uses them, as a stripped program has no names for its variables.
#[derive(Clone)]
pub struct Variables {
    /// `runtime.MemProfileRate`.
    rate: ElfAddress,
    /// One of these is `runtime.mbuckets`, and its first bucket will show which.
    lists: Vec<ElfAddress>,
}

impl Variables {
    pub fn find(table: &GoTable, layout: &Layout, file: &[u8]) -> Option<Self> {
        const MAX_CANDIDATES: usize = 32;
        let used_by = |name| {
            let code = layout.code_of(file, &table.function_named(name)?.range)?;
            Some(layout.processor?.addresses_named(code).into_iter().map(ElfAddress))
        };
        // `nextSample` uses no other variable, and where it is inlined, its two callers share no other.
        let shared = || {
            let of_one = Vec::from_iter(used_by("runtime.allocmcache")?.take(MAX_CANDIDATES));
            used_by("runtime.profilealloc")?.find(|address| of_one.contains(address))
        };
        let rate =
            used_by("runtime.nextSample").and_then(|mut used| used.next()).or_else(shared)?;
        Some(Self { rate, lists: used_by("runtime.stkbucket")?.take(MAX_CANDIDATES).collect() })
    }
}
