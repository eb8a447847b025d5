//! Puts records in time order. perf copies one CPU's ring after another, and marks the end of each
//! round: nothing that follows a mark is older than what came before the previous one.

/// Past this, the older half goes out without waiting for a mark.
const MAX_WAITING_BYTES: usize = 256 << 20;

pub struct Order<T> {
    /// Each with its time and its size.
    waiting: Vec<(u64, usize, T)>,
    waiting_bytes: usize,
    newest_ns: u64,
    newest_of_last_round_ns: u64,
    ready: Vec<(u64, T)>,
    released_until_ns: u64,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self {
            waiting: Vec::new(),
            waiting_bytes: 0,
            newest_ns: 0,
            newest_of_last_round_ns: 0,
            ready: Vec::new(),
            released_until_ns: 0,
        }
    }
}

impl<T> Order<T> {
    pub fn push(&mut self, time_ns: u64, bytes: usize, item: T) {
        self.waiting.push((time_ns, bytes, item));
        self.waiting_bytes += bytes;
        self.newest_ns = self.newest_ns.max(time_ns);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.release(|waiting| waiting.len().div_ceil(2));
        }
    }

    pub fn end_round(&mut self) {
        let until_ns = std::mem::replace(&mut self.newest_of_last_round_ns, self.newest_ns);
        self.release(|waiting| waiting.partition_point(|(time_ns, ..)| *time_ns <= until_ns));
    }

    pub fn end(&mut self) {
        self.release(<[_]>::len);
    }

    fn release(&mut self, count: impl FnOnce(&[(u64, usize, T)]) -> usize) {
        self.waiting.sort_by_key(|(time_ns, ..)| *time_ns);
        let count = count(&self.waiting);
        for (time_ns, bytes, item) in self.waiting.drain(..count) {
            self.waiting_bytes -= bytes;
            // One that comes too late counts as of now, so that time never runs backwards.
            self.released_until_ns = self.released_until_ns.max(time_ns);
            self.ready.push((self.released_until_ns, item));
        }
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn take_ready(&mut self) -> Vec<(u64, T)> {
        std::mem::take(&mut self.ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_waits_for_the_round_after_its_own() {
        let mut order = Order::default();
        let mut round = |times: &[u64]| {
            times.iter().for_each(|&time_ns| order.push(time_ns, 1, ()));
            order.end_round();
            order.take_ready().into_iter().map(|(time_ns, ())| time_ns).collect::<Vec<_>>()
        };
        assert_eq!(round(&[3, 1]), [0; 0]);
        assert_eq!(round(&[5, 2]), [1, 2, 3]);
        assert_eq!(round(&[9, 4]), [4, 5]);
    }

    #[test]
    fn recording_without_rounds_is_not_held_whole() {
        let mut order = Order::default();
        (0..1000).for_each(|time_ns| order.push(time_ns, MAX_WAITING_BYTES / 10, ()));
        assert!(order.ready_count() >= 990);
    }
}
