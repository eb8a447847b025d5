//! Searching a sorted table that is in a process's memory.

/// The last index under `count` that `holds` for, if all before it do.
pub fn last_where(count: u64, holds: impl Fn(u64) -> Option<bool>) -> Option<u64> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle)? { low = middle + 1 } else { high = middle }
    }
    low.checked_sub(1)
}
