//! Go's own samples of its heap, read from outside. The layouts are those of `runtime/mprof.go`.

mod buckets;
mod reader;

use model::ElfAddress;

pub use reader::Reader;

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
        // It is the only word with a first value that either function uses.
        let has_first_value = |address: &ElfAddress| {
            layout.go.is_some_and(|go| (go.plain_data[0]..go.plain_data[1]).contains(address))
        };
        let mut users = ["runtime.nextSample", "runtime.profilealloc"]
            .into_iter()
            .filter_map(used_by)
            .flatten();
        let rate = users.find(has_first_value)?;
        Some(Self { rate, lists: used_by("runtime.stkbucket")?.take(MAX_CANDIDATES).collect() })
    }
}
