//! The last few windows, as one profile.

use std::collections::VecDeque;
use std::time::Duration;

use model::{Filter, Profile};

const MAX_BYTES: usize = 64 << 20;

pub struct Recent {
    length: Duration,
    filter: Filter,
    windows: VecDeque<Profile>,
}

impl Recent {
    pub fn new(length: Duration, filter: Filter) -> Self {
        Self { length, filter, windows: VecDeque::new() }
    }

    /// Returns the sum of this window and those that are still recent.
    pub fn add(&mut self, window: &Profile) -> Profile {
        let end_ns = |window: &Profile| window.span.map_or(0, |span| span.end_ns);
        let (too_old_ns, mut bytes) = (end_ns(window) - self.length.as_nanos() as i64, 0);
        self.windows.push_front(window.filtered(&self.filter));
        let kept = self.windows.iter().take_while(|window| {
            let has_room = bytes < MAX_BYTES;
            bytes += window.heap_bytes();
            has_room && end_ns(window) > too_old_ns
        });
        self.windows.truncate(kept.count());
        let mut sum = Profile::default();
        for window in self.windows.iter().rev() {
            let earlier = sum.take_reading();
            sum.merge(window);
            sum.keep_latest_reading(earlier);
        }
        sum.tell_namesakes_apart();
        sum
    }
}
