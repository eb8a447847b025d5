//! When a ring of process records began to lose them.

use perf_event_open_sys::bindings::PERF_RECORD_LOST;

/// Follows one drain. A ring that has no room for a mapping may yet take a smaller record, so the
/// loss can begin well before the last one. The kernel puts a notice of the loss before that record.
#[derive(Default)]
pub struct Overflow {
    /// The time of the last record before which none was lost.
    pub complete_until_ns: Option<u64>,
    has_begun: bool,
}

impl Overflow {
    pub fn see(&mut self, record: &[u8], time_ns: Option<u64>) {
        // A notice that comes first is of the loss that the drain before has reported.
        self.has_begun |=
            record.starts_with(&PERF_RECORD_LOST.to_ne_bytes()) && self.complete_until_ns.is_some();
        if !self.has_begun {
            self.complete_until_ns = time_ns.or(self.complete_until_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::{PERF_RECORD_EXIT, PERF_RECORD_MMAP2};

    use super::*;

    #[test]
    fn small_record_that_fits_after_a_loss_does_not_put_off_the_gap() {
        let mut overflow = Overflow::default();
        for (kind, time_ns) in [
            (PERF_RECORD_LOST, None),
            (PERF_RECORD_MMAP2, Some(1)),
            (PERF_RECORD_MMAP2, Some(2)),
            (PERF_RECORD_LOST, None),
            (PERF_RECORD_EXIT, Some(80)),
        ] {
            overflow.see(&kind.to_ne_bytes(), time_ns);
        }
        assert_eq!(overflow.complete_until_ns, Some(2));
    }
}
