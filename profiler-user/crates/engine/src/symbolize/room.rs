//! Whether a file's symbols fit under the limit on memory. They are read in one step, which is too
//! large to leave to the next regular check.

use std::time::{Duration, Instant};

use host::memory;

/// Of the limit: for all else that grows between two checks.
const RESERVED_PART: u64 = 6;
/// Most files take less than this part, and no saving is worth their names.
const SMALL_PART: u64 = 64;
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Room {
    held_bytes: fn() -> u64,
    max_bytes: Option<u64>,
    small_bytes: u64,
    /// So many bytes did not fit, which is believed until then.
    refusal: Option<(u64, Instant)>,
}

impl Default for Room {
    fn default() -> Self {
        Self { held_bytes: memory::held_bytes, max_bytes: None, small_bytes: 0, refusal: None }
    }
}

impl Room {
    pub fn limit_to(&mut self, limit_bytes: u64, map_bytes: u64) {
        self.small_bytes = limit_bytes / SMALL_PART;
        self.max_bytes =
            Some((limit_bytes - limit_bytes / RESERVED_PART).saturating_sub(map_bytes));
    }

    /// Absent if `bytes` do not fit, even once `clear` has dropped what it can.
    pub fn left_after(&mut self, bytes: u64, now: Instant, clear: impl FnOnce()) -> Option<u64> {
        let Some(max_bytes) = self.max_bytes else { return Some(u64::MAX) };
        if self.refusal.is_some_and(|(refused, until)| bytes >= refused && now < until) {
            return None;
        }
        let left = || max_bytes.checked_sub((self.held_bytes)() + bytes);
        if bytes < self.small_bytes {
            return left().or(Some(0));
        }
        let found = left().or_else(|| {
            clear();
            memory::release_free_pages();
            left()
        });
        if found.is_none() {
            self.refusal = Some((bytes, now + PATIENCE));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local!(static HELD: Cell<u64> = const { Cell::new(0) });

    #[test]
    fn file_takes_the_place_of_others_or_waits() {
        let (mut room, start) =
            (Room { held_bytes: || HELD.get(), ..Room::default() }, Instant::now());
        room.limit_to(1320, 100);
        // Clearing frees 300.
        for (seconds, held, bytes, expected) in [
            (0, 600, 300, Some(100)),
            (0, 600, 500, Some(200)),
            (0, 600, 800, None),
            (0, 0, 800, None),
            (0, 0, 700, Some(300)),
            (2, 0, 800, Some(200)),
            (2, 2000, 10, Some(0)),
        ] {
            HELD.set(held);
            let now = start + Duration::from_secs(seconds);
            assert_eq!(
                room.left_after(bytes, now, || HELD.set(held - 300)),
                expected,
                "{bytes} on {held}"
            );
        }
    }
}
