//! The addresses of sampled blocks that have not been freed. Any thread or signal handler may use it at
//! any time, and a forked child goes on with its copy.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

const ROW_BITS: u32 = 14;
const ROWS: usize = 1 << ROW_BITS;
const ROW_LENGTH: usize = 16;

pub struct Table {
    total: AtomicUsize,
    /// Of each row. Nearly all frees look no further.
    counts: [AtomicU8; ROWS],
    rows: [[AtomicUsize; ROW_LENGTH]; ROWS],
}

#[inline(always)]
fn row_of(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - ROW_BITS)
}

impl Table {
    pub const fn new() -> Self {
        Self {
            total: AtomicUsize::new(0),
            counts: [const { AtomicU8::new(0) }; ROWS],
            rows: [const { [const { AtomicUsize::new(0) }; ROW_LENGTH] }; ROWS],
        }
    }

    /// Samples are to be twice as rare for each step of this, so that rows do not fill.
    pub fn crowding(&self) -> usize {
        (self.total.load(Relaxed) / ROWS).min(8)
    }

    /// Returns whether there was room.
    pub fn insert(&self, address: usize) -> bool {
        let row = row_of(address);
        let has_room = self.rows[row]
            .iter()
            .any(|slot| slot.compare_exchange(0, address, Relaxed, Relaxed).is_ok());
        self.counts[row].fetch_add(has_room.into(), Relaxed);
        self.total.fetch_add(has_room.into(), Relaxed);
        has_room
    }

    /// With no profiler it is empty, and this touches one word.
    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        self.total.load(Relaxed) != 0 && self.counts[row_of(address)].load(Relaxed) != 0
    }

    /// Returns whether it was there. Only the block's owner calls this.
    pub fn remove(&self, address: usize) -> bool {
        let row = row_of(address);
        let found =
            self.rows[row].iter().find(|slot| address != 0 && slot.load(Relaxed) == address);
        let Some(slot) = found else { return false };
        slot.store(0, Relaxed);
        self.counts[row].fetch_sub(1, Relaxed);
        self.total.fetch_sub(1, Relaxed);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_that_found_room_is_removed_once_and_no_other() {
        static TABLE: Table = Table::new();
        let addresses = || (1..=ROWS * (ROW_LENGTH + 1)).map(|index| 16 * index);
        let kept: Vec<_> = addresses().map(|address| TABLE.insert(address)).collect();
        assert!(
            kept[..ROWS * ROW_LENGTH / 2].iter().all(|&is_kept| is_kept) && kept.contains(&false)
        );
        assert_eq!((TABLE.crowding(), TABLE.remove(0)), (8, false));
        for (address, is_kept) in addresses().zip(kept) {
            assert_eq!(TABLE.may_hold(address) && TABLE.remove(address), is_kept);
            assert!(!TABLE.remove(address));
        }
        assert!(!TABLE.may_hold(16));
    }
}
