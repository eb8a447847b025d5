//! The first thread: empties the kernel's rings, and never waits for anything else.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::queue::Sender;
use crate::capture::Capture;
use crate::clock::monotonic_ns;
use crate::counts::{Counts, Loss};
use crate::raw::{Body, Ending, Record, StackMemory};

/// A record is stamped a little before it is committed to its ring.
const IN_FLIGHT_NS: u64 = 2_000_000;
/// Gathers a burst of wake-ups, such as one `exec`'s mappings, into one round.
const MIN_ROUND: Duration = Duration::from_millis(1);
const CPU_CHECK_NS: u64 = 1_000_000_000;
const COUNTER_UPDATE_NS: u64 = 250_000_000;

pub struct Batch {
    /// In no particular order.
    pub records: Vec<Record>,
    /// No later batch holds a record from before this time.
    pub complete_until_ns: u64,
}

/// Ends the drain at once, however long its timer is.
pub struct Stop {
    is_requested: AtomicBool,
    bell: OwnedFd,
}

impl Stop {
    pub fn new(capture: &Capture) -> anyhow::Result<Self> {
        let bell = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?;
        capture.wake_on(&bell)?;
        Ok(Self { is_requested: false.into(), bell })
    }

    pub fn request(&self) {
        self.is_requested.store(true, Ordering::SeqCst);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

pub fn run(
    mut capture: Capture,
    poll: Duration,
    stop: &Stop,
    next: &Sender<Batch>,
    counts: &Counts,
) {
    let (mut last_round_ns, mut next_update_ns, mut next_cpu_check_ns, mut has_gap) =
        (0, 0, 0, false);
    let (mut timeout, mut last_mapping_ns) = (poll, 0);
    loop {
        capture.wait(timeout);
        let is_last = stop.is_requested.load(Ordering::SeqCst);
        if is_last {
            capture.stop();
        } else {
            std::thread::sleep(
                MIN_ROUND.saturating_sub(Duration::from_nanos(monotonic_ns() - last_round_ns)),
            );
        }
        last_round_ns = monotonic_ns();
        let mut records = Vec::new();
        capture.drain(&mut records);
        if is_last || last_round_ns >= next_update_ns {
            capture.update_counts();
            next_update_ns = last_round_ns + COUNTER_UPDATE_NS;
        }
        if !is_last && last_round_ns >= next_cpu_check_ns {
            capture.follow_cpus();
            next_cpu_check_ns = last_round_ns + CPU_CHECK_NS;
        }
        shed(&mut records, next.fullness(), &mut has_gap, counts);
        let bytes = records.iter().map(Record::heap_bytes).sum();
        let complete_until_ns = if is_last { monotonic_ns() } else { last_round_ns - IN_FLIGHT_NS };
        // The kernel walks replaced code with its old rules until the new mapping has had its turn.
        let mappings = records.iter().filter(|record| matches!(record.body, Body::Mapped { .. }));
        last_mapping_ns = mappings.map(|record| record.time_ns).fold(last_mapping_ns, u64::max);
        let holds_back_a_mapping = last_mapping_ns > complete_until_ns;
        timeout = if holds_back_a_mapping { Duration::from_nanos(IN_FLIGHT_NS) } else { poll };
        next.send(Batch { records, complete_until_ns }, bytes);
        if is_last {
            return;
        }
    }
}

/// As the queue fills, gives up snapshots, then samples, then records about processes.
fn shed(records: &mut Vec<Record>, fullness: f64, has_gap: &mut bool, counts: &Counts) {
    if fullness < 1.0 && std::mem::take(has_gap) {
        records.push(Record { time_ns: 0, body: Body::Gap });
    }
    records.retain_mut(|record| match &mut record.body {
        Body::Sample(_) if fullness >= 0.9 => {
            counts.lost(Loss::UnwindBacklog).add(1);
            false
        }
        Body::Sample(sample) => {
            if let (Ending::Resume { snapshot_refused, .. }, 0.7..) = (&mut sample.ending, fullness)
            {
                (*snapshot_refused, sample.stack) = (true, StackMemory::default());
            }
            true
        }
        _ => {
            *has_gap |= fullness >= 1.0;
            fullness < 1.0
        }
    });
}
