//! The first thread: empties the kernel's rings, and never waits for anything else.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::governing::Governing;
use super::queue::Sender;
use crate::capture::Capture;
use crate::clock::monotonic_ns;
use crate::counts::{Counts, Loss};
use crate::raw::{Body, Ending, Record, StackMemory};

/// A record is stamped a little before it is committed to its ring.
const IN_FLIGHT_NS: u64 = 2_000_000;
/// Gathers a burst of wake-ups, such as one `exec`'s mappings, into one round.
const MIN_ROUND: Duration = Duration::from_millis(1);
const ROUNDS_A_POLL: u32 = 100;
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
    let settings = capture.settings();
    let mut governing =
        settings.budget.map(|budget| Governing::new(budget, settings.frequency(), counts));
    let (mut last_round_ns, mut last_sent_ns, mut last_urgent_ns) = (0, 0, 0);
    let (mut next_update_ns, mut next_cpu_check_ns, mut has_gap) = (0, 0, false);
    let mut timeout = poll;
    loop {
        capture.wait(timeout);
        let is_last = stop.is_requested.load(Ordering::SeqCst);
        if is_last {
            capture.stop();
        } else {
            // A storm of processes costs by the round, however few samples are taken.
            let share = governing.as_ref().map_or(1.0, Governing::share);
            let round = (poll / ROUNDS_A_POLL).div_f64(share * share).min(poll / 4).max(MIN_ROUND);
            std::thread::sleep(
                round.saturating_sub(Duration::from_nanos(monotonic_ns() - last_round_ns)),
            );
        }
        last_round_ns = monotonic_ns();
        let mut records = Vec::new();
        capture.drain(&mut records);
        if is_last || last_round_ns >= next_update_ns {
            capture.update_counts();
            governing
                .iter_mut()
                .for_each(|governing| governing.govern(last_round_ns, &mut capture, counts));
            next_update_ns = last_round_ns + COUNTER_UPDATE_NS;
        }
        if !is_last && last_round_ns >= next_cpu_check_ns {
            capture.follow_cpus();
            next_cpu_check_ns = last_round_ns + CPU_CHECK_NS;
        }
        shed(&mut records, next.fullness(), &mut has_gap, counts);

        let complete_until_ns = if is_last { monotonic_ns() } else { last_round_ns - IN_FLIGHT_NS };
        let was_holding_back = timeout < poll;
        let urgent = records.iter().filter(|record| is_urgent(record));
        last_urgent_ns = urgent.map(|record| record.time_ns).fold(last_urgent_ns, u64::max);
        timeout = if last_urgent_ns > complete_until_ns {
            Duration::from_nanos(IN_FLIGHT_NS)
        } else {
            poll
        };
        // Processes that are no target wake us too, and need not wake the next thread.
        let is_due = last_round_ns - last_sent_ns >= poll.as_nanos() as u64 / 2;
        if !records.is_empty() || was_holding_back || is_due || is_last {
            let bytes = records.iter().map(Record::heap_bytes).sum();
            next.send(Batch { records, complete_until_ns }, bytes);
            last_sent_ns = last_round_ns;
        }
        if is_last {
            return;
        }
    }
}

/// Whether a record that is too young for this round must not wait for the next poll.
fn is_urgent(record: &Record) -> bool {
    match &record.body {
        // The kernel walks replaced code with its old rules until the new mapping has had its turn.
        Body::Mapped { .. } => true,
        Body::Sample(sample) => sample.is_urgent,
        _ => false,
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
