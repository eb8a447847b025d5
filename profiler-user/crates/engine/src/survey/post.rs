//! What a watch works with.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use host::{Host, Memory};
use model::{Body, Counts, Loss, Pid, Record, Role, Sample, Subject};
use pilotlight_ebpf::survey::{Glance, Sighting};

use super::files::FileBoard;
use super::outbox::Outbox;
use super::prober::Prober;
use crate::binary::BinaryId;
use crate::runtime::{Register, Stalls, Suspect};

pub enum Seen {
    Glance(Glance),
    Sighting(Box<Sighting>),
}

/// The kernel's side of one event's survey.
pub trait Surveyor: Send {
    /// Starts a pass over all threads.
    fn begin(&mut self) -> std::io::Result<()>;

    /// The pass goes no further than a sighting until this is called again.
    fn next(&mut self) -> Option<Seen>;

    /// Whether the thread has not run since.
    fn is_still(&self, thread: &Sighting) -> bool;

    /// For a thread that has run since: its switches, if it is soon off the CPU with the same registers.
    fn resight(&self, thread: &Sighting) -> Option<u64>;

    /// As [`Self::is_still`], through the event's own program.
    fn claim(&self, thread: &Sighting) -> bool;

    /// While a thread has this note, passes give only a glance of it.
    fn note(&self, tid: Pid, note: u32);

    /// Whether a hook that not every kernel has was attached.
    fn has_all_hooks(&self) -> bool;

    /// Present for a program that probes.
    fn prober(&self) -> Option<&dyn Prober>;
}

/// Makes one event's samples of sleeping threads. A thread of its own runs it.
pub trait Watch: Send {
    /// When it wants its next round.
    fn due_ns(&mut self) -> u64;

    fn round(&mut self, kernel: &mut dyn Surveyor);

    /// Sampling is about to end.
    fn finish(&mut self, kernel: &mut dyn Surveyor);
}

#[derive(Clone)]
pub struct Post {
    pub host: &'static dyn Host,
    pub event: u8,
    pub frequency: u64,
    /// What its parts are measured by. It keeps well under this.
    pub cores: f64,
    /// Absent when everything goes into one profile.
    pub window: Option<Duration>,
    pub started_ns: u64,
    pub outbox: Arc<Outbox>,
    pub register: Arc<Register>,
    pub files: Arc<FileBoard>,
    pub stalls: Arc<Mutex<Stalls>>,
    pub counts: Arc<Counts>,
}

impl Post {
    /// Runs `read` on the process's memory, which is unreadable if a read of it has stalled.
    pub fn reading<T>(&self, subject: &Subject, read: impl FnOnce(Memory) -> T) -> T {
        let suspect =
            Arc::new(Suspect { pid: subject.pid, file: BinaryId(0), cgroup_id: subject.cgroup_id });
        let now_ns = self.host.monotonic_ns();
        if self.stalls.lock().unwrap_or_else(PoisonError::into_inner).bars(&suspect, now_ns) {
            return read(Memory::UNREADABLE);
        }
        self.outbox.set_reading(Some((suspect.clone(), now_ns)));
        let result = read(Memory::of(self.host, subject, None));
        self.outbox.set_reading(None);
        result
    }

    /// Returns whether the sample went out.
    pub fn send(&self, sample: Sample, time_ns: u64, claim: impl FnOnce() -> bool) -> bool {
        let counted = u64::from(sample.subject.role.is_sample());
        // A process whose size is not told has ended.
        if !self.outbox.has_room() && !matches!(sample.subject.role, Role::Size(_)) {
            self.counts.taken_otherwise.add(counted);
            self.counts.lost(Loss::UnwindBacklog).add(counted);
            return false;
        }
        let is_sent =
            self.outbox.put_if(Record { time_ns, body: Body::Sample(sample.into()) }, claim);
        if is_sent {
            self.counts.taken_otherwise.add(counted);
        }
        is_sent
    }

    pub fn tell(&self, body: Body) {
        self.outbox.put_if(Record { time_ns: self.host.monotonic_ns(), body }, || true);
    }

    /// Under 1 while the event is over its budget.
    pub fn share(&self) -> f64 {
        1.0 - self.counts.budget.passed_over[usize::from(self.event)].get() as f64 / 1e6
    }

    /// Starts a pass, or says why there is none.
    pub fn begin(&self, kernel: &mut dyn Surveyor) -> bool {
        static WARNING: std::sync::Once = std::sync::Once::new();
        let warn = |error: &std::io::Error| {
            self.counts.missed(model::Miss::Unread).add(1);
            WARNING.call_once(|| log::warn!("cannot look at sleeping threads for now: {error}"));
        };
        !self.outbox.is_closed() && kernel.begin().inspect_err(warn).is_ok()
    }
}
