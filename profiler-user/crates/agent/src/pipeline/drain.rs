//! The first thread: empties the kernel's rings, and never waits for anything else.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use capture::Capture;
use engine::Batch;
use host::clock::monotonic_ns;
use model::{Body, Counts, Ending, Every, Loss, Record, Role, StackMemory};

use super::governing::Governing;
use super::pace::Pace;
use super::queue::Sender;
use super::urgency::{Triage, Urgency, is_loading};
use super::watching::Watchers;
use crate::config::Config;

const CPU_CHECK_NS: u64 = 1_000_000_000;
/// Of a queue, what may wait for the next poll.
const HELD_PART: usize = 64;
const COUNTER_UPDATE_NS: u64 = 250_000_000;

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
    mut watchers: Watchers,
    config: &Config,
    stop: &Stop,
    next: &Sender<Batch>,
    counts: &Counts,
) {
    let mut governing =
        config.budget.map(|budget| Governing::new(budget, &config.engine.events, counts));
    let is_leisurely = capture.settings().is_leisurely();
    let (mut pace, mut has_gap) = (Pace::new(config.poll(), is_leisurely), false);
    let (mut updates, mut cpu_checks) = (Every::new(COUNTER_UPDATE_NS), Every::new(CPU_CHECK_NS));
    let mut triage = Triage::new(is_leisurely);
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    loop {
        capture.wait(pace.timeout());
        let is_last = stop.is_requested.load(Ordering::SeqCst) && watchers.stop();
        if is_last {
            capture.stop();
        } else {
            let promptness = governing.as_ref().map_or(1.0, Governing::promptness);
            std::thread::sleep(pace.pause(monotonic_ns(), promptness));
        }
        let (now_ns, mut records) = (monotonic_ns(), Vec::new());
        capture.drain(&mut records);
        watchers.drain(&mut records);
        if is_last || updates.is_due(now_ns) {
            capture.update_counts();
            if let Some(governing) = &mut governing {
                governing.govern(now_ns, &mut capture, counts);
            }
        }
        if !is_last && cpu_checks.is_due(now_ns) {
            capture.follow_cpus();
        }
        shed(&mut records, next.fullness(), &mut has_gap, counts);

        for record in &records {
            pace.note(triage.of(record), record.time_ns);
            if is_leisurely && is_loading(&record.body) {
                pace.note_loading(record.time_ns);
            }
        }
        held_bytes += records.iter().map(Record::heap_bytes).sum::<usize>();
        held.append(&mut records);
        if held_bytes > config.queue_bytes / HELD_PART {
            pace.note(Urgency::Prompt, now_ns);
        }
        if pace.round(now_ns) || is_last {
            let complete_until_ns = if is_last { monotonic_ns() } else { pace.complete_until_ns() };
            let (records, bytes) = (std::mem::take(&mut held), std::mem::take(&mut held_bytes));
            next.send(Batch { records, complete_until_ns }, bytes);
            triage.passed_on();
        }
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
        // These are few and small, and a process whose size is not told has ended.
        Body::Sample(sample)
            if matches!(sample.subject.role, Role::Size(_) | Role::Killed(_)) && fullness < 2.0 =>
        {
            true
        }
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
        other => {
            if let (Body::Tallies(tallies), 1.0..) = (other, fullness) {
                let looks = tallies.entries.iter().map(|tally| tally.samples).sum();
                counts.missed(model::Miss::Forgotten).add(looks);
            }
            *has_gap |= fullness >= 1.0;
            fullness < 1.0
        }
    });
}
