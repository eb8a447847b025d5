//! What sources report of memory, beside stacks.

use pilotlight_ebpf::events::memory::Pages;

/// A process's memory in RAM, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resident {
    pub anonymous: u64,
    pub file: u64,
    pub shared: u64,
}

impl Resident {
    /// The value of the label `memory` that a heap profile explains.
    pub const ANONYMOUS: &str = "anonymous";

    pub fn of(Pages { file, anonymous, shared }: Pages, page_bytes: u64) -> Self {
        let [anonymous, file, shared] =
            [anonymous, file, shared].map(|pages| pages.saturating_mul(page_bytes));
        Self { anonymous, file, shared }
    }

    /// Each with its value of the label `memory`.
    pub fn parts(self) -> [(&'static str, u64); 3] {
        [(Self::ANONYMOUS, self.anonymous), ("file", self.file), ("shared", self.shared)]
    }

    pub fn total(self) -> u64 {
        self.anonymous.saturating_add(self.file).saturating_add(self.shared)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum MemoryNote {
    Freed {
        pid: u32,
        address: u64,
    },
    /// Of unknown blocks, between the note's time and this.
    FreesLost {
        count: u64,
        until_ns: u64,
    },
    /// The process's frees are seen again, after they were not.
    Reprobed {
        pid: u32,
    },
    /// The process's frees are no longer seen.
    Unprobed {
        pid: u32,
    },
    /// The process's buckets that follow take the place of all earlier ones.
    BucketsFollow {
        pid: u32,
    },
    /// Each process that lives has had its size told since the last one.
    Pass {
        is_reading: bool,
    },
}
