//! Where a watch leaves its records, and shows whose memory it is reading.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use model::{Body, Pid, Record};

use crate::runtime::Suspect;

pub struct Outbox {
    limit_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    bytes: usize,
    is_urgent: bool,
    is_closed: bool,
    /// With when the read began.
    reading: Option<(Arc<Suspect>, u64)>,
}

impl Outbox {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, state: Mutex::default() }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn has_room(&self) -> bool {
        self.state().bytes < self.limit_bytes
    }

    /// Adds the record if `claim` succeeds. No one takes records in between.
    pub(super) fn put_if(&self, record: Record, claim: impl FnOnce() -> bool) -> bool {
        let mut state = self.state();
        if state.is_closed || !claim() {
            return false;
        }
        state.bytes += record.heap_bytes();
        state.is_urgent |= matches!(&record.body, Body::Sample(sample) if sample.is_urgent);
        state.records.push(record);
        true
    }

    /// Whether what it holds should not wait for the next poll.
    pub fn is_urgent(&self) -> bool {
        let state = self.state();
        state.is_urgent || state.bytes > self.limit_bytes / 8
    }

    pub fn take_into(&self, records: &mut Vec<Record>) {
        let mut state = self.state();
        records.extend(std::mem::take(&mut state.records));
        (state.bytes, state.is_urgent) = (0, false);
    }

    pub(super) fn set_reading(&self, reading: Option<(Arc<Suspect>, u64)>) {
        self.state().reading = reading;
    }

    /// Who is being read, if that began before this time.
    pub fn read_since(&self, time_ns: u64) -> Option<Pid> {
        self.state()
            .reading
            .as_ref()
            .filter(|(_, since_ns)| *since_ns < time_ns)
            .map(|(suspect, _)| suspect.pid)
    }

    /// Gives up on the watch, and returns who has held it up.
    pub fn close(&self) -> Option<Arc<Suspect>> {
        let mut state = self.state();
        state.is_closed = true;
        state.reading.take().map(|(suspect, _)| suspect)
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
