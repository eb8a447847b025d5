//! What became of one back end's windows.

use model::Count;

/// Why a back end will never get all of a window.
#[derive(Clone, Copy, Debug)]
pub enum Dropped {
    Evicted,
    Refused,
    Damaged,
}

impl Dropped {
    pub const ALL: [Self; 3] = [Self::Evicted, Self::Refused, Self::Damaged];

    pub fn label(self) -> &'static str {
        match self {
            Self::Evicted => "evicted",
            Self::Refused => "refused",
            Self::Damaged => "damaged",
        }
    }
}

#[derive(Debug, Default)]
pub struct PushCounts {
    pub backend: &'static str,
    pub windows: Count,
    pub bytes: Count,
    pub failures: Count,
    dropped: [Count; Dropped::ALL.len()],
    /// The end of the oldest window that has not been delivered; 0 while there is none.
    pub waiting_since_unix_ns: Count,
}

impl PushCounts {
    pub fn new(backend: &'static str) -> Self {
        Self { backend, ..Self::default() }
    }

    pub fn dropped(&self, reason: Dropped) -> &Count {
        &self.dropped[reason as usize]
    }

    pub fn lag_seconds(&self) -> f64 {
        match self.waiting_since_unix_ns.get() {
            0 => 0.0,
            since => (host::clock::unix_ns() as u64).saturating_sub(since) as f64 / 1e9,
        }
    }
}
