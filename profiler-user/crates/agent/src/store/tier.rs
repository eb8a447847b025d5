//! The resolutions at which history is kept, side by side.

const MINUTE_NS: i64 = 60_000_000_000;

pub struct Tier {
    /// Each block of the tier below belongs to the period of this length in which it starts.
    pub period_ns: i64,
    /// Of `--max-disk`. The rest is for the write-ahead log and for SQLite's own pages.
    pub disk_share: f64,
    /// Call-tree nodes in a block. This is what bounds the time of a query.
    pub max_nodes: usize,
}

pub const WINDOWS: usize = 0;

/// Finest first. A block's tier is stored as its position here.
pub const TIERS: [Tier; 4] = [
    Tier { period_ns: 1, disk_share: 0.25, max_nodes: usize::MAX },
    Tier { period_ns: MINUTE_NS, disk_share: 0.26, max_nodes: 16_000 },
    Tier { period_ns: 10 * MINUTE_NS, disk_share: 0.17, max_nodes: 24_000 },
    Tier { period_ns: 60 * MINUTE_NS, disk_share: 0.10, max_nodes: 48_000 },
];
