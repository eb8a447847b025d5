//! Joins unwound batches on their way to be named. A thread that wakes for one sample spends most
//! of its time filling the processor's caches.

use std::time::Duration;

use engine::UnwoundBatch;
use foldhash::HashSet;

const MAX_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 1 << 12;

pub struct Gathering {
    batch: UnwoundBatch,
    bytes: usize,
    step_ns: u64,
    taken_until_ns: u64,
    files_met: HashSet<u32>,
}

impl Gathering {
    pub fn new(poll: Duration) -> Self {
        let (batch, files_met) = Default::default();
        Self { batch, bytes: 0, step_ns: poll.as_nanos() as u64 / 2, taken_until_ns: 0, files_met }
    }

    /// Returns whether what it holds is due.
    pub fn add(&mut self, mut next: UnwoundBatch) -> bool {
        if self.files_met.len() > MAX_FILES {
            self.files_met.clear();
        }
        let known = self.files_met.len();
        self.files_met.extend(next.binaries.keys().map(|id| id.0));
        // A new file's debug information may be in reach only while its process lives.
        let is_urgent = self.files_met.len() > known || next.has_fleeting_names();
        self.bytes += next.bytes();
        self.batch.items.append(&mut next.items);
        self.batch.binaries.extend(next.binaries);
        self.batch.complete_until_ns = next.complete_until_ns;
        is_urgent
            || self.bytes > MAX_BYTES
            || next.complete_until_ns >= self.taken_until_ns + self.step_ns
    }

    /// With its bytes.
    pub fn take(&mut self) -> (UnwoundBatch, usize) {
        self.taken_until_ns = self.batch.complete_until_ns;
        (std::mem::take(&mut self.batch), std::mem::take(&mut self.bytes))
    }
}
