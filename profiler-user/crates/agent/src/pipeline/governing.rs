//! Measures what the agent uses, and carries out the [`Governor`]'s decisions.

use capture::Capture;
use engine::{EventSpec, LEDGER, Rate};
use host::clock::{monotonic_ns, process_cpu_ns};
use host::memory;
use model::{Count, Counts, Event, MAX_EVENTS, Pid, SECOND_NS};

use crate::budget::{Budget, Claimant, Decision, Governor, LOOKING, Usage};

/// Records about processes in a second, beyond one for each sample, that make a storm.
const STORM_RECORDS: f64 = 100.0;
const NOTICE_PAUSE_NS: u64 = 600 * SECOND_NS;

/// Totals at one moment.
struct Reading {
    time_ns: u64,
    /// Without looking, and without what was billed to single processes.
    cpu_ns: u64,
    samples: u64,
    by_event: [u64; MAX_EVENTS],
    watch_ns: [u64; MAX_EVENTS],
    process_records: u64,
}

impl Reading {
    fn at(time_ns: u64, process_records: u64, counts: &Counts) -> Self {
        let apart_ns = LOOKING.total_ns() + LEDGER.billed_ns();
        let cpu_ns = (process_cpu_ns() + counts.bpf_ns.get()).saturating_sub(apart_ns);
        let by_event = counts.by_event.each_ref().map(Count::get);
        let watch_ns = counts.watch_ns.each_ref().map(Count::get);
        Self { time_ns, cpu_ns, samples: counts.taken.get(), by_event, watch_ns, process_records }
    }
}

pub struct Governing {
    governor: Governor,
    map_bytes: u64,
    last: Reading,
    shares: [f64; MAX_EVENTS],
    promptness: f64,
    has_warned: bool,
    next_notice_ns: u64,
}

impl Governing {
    pub fn new(budget: Budget, events: &[EventSpec], counts: &Counts) -> Self {
        counts.budget.cpu_ns_per_second.set((budget.cores * 1e9) as u64);
        counts.budget.memory_bytes.set(budget.memory_bytes);
        LEDGER.open((budget.credit_seconds() * 1e9) as u64);
        memory::COPIES.limit_to(budget.memory_bytes / 2);
        let claimant = |event: &EventSpec| Claimant {
            is_cpu: event.is_clock() && event.program().is_none(),
            frequency: if let Rate::Frequency(frequency) = event.rate { frequency } else { 0 },
            is_minor: Event::OF_MEMORY.contains(&&*event.name),
        };
        let (governor, map_bytes) =
            (Governor::new(budget, events.iter().map(claimant).collect()), memory::bpf_map_bytes());
        counts.map_bytes.set(map_bytes);
        Self {
            governor,
            map_bytes,
            last: Reading::at(monotonic_ns(), 0, counts),
            shares: [1.0; MAX_EVENTS],
            promptness: 1.0,
            has_warned: false,
            next_notice_ns: 0,
        }
    }

    /// Under 1, rounds are to be further apart.
    pub fn promptness(&self) -> f64 {
        self.promptness
    }

    /// Does nothing until a second has passed.
    pub fn govern(&mut self, now_ns: u64, capture: &mut Capture, counts: &Counts) {
        if now_ns < self.last.time_ns + SECOND_NS {
            return;
        }
        let usage = self.usage_until(Reading::at(now_ns, capture.process_records(), counts));
        let decision = self.governor.decide(usage);
        if std::mem::replace(&mut self.shares, decision.shares) != self.shares {
            capture.take_shares(&self.shares);
        }
        self.promptness = decision.promptness;
        capture.pass_over_floods(decision.passes_over_floods);
        let held = LEDGER.settle((decision.payment_seconds * 1e9) as u64, now_ns);
        counts.budget.is_short_of_cpu.set((self.least_share() < 1.0 || held.is_some()).into());
        counts.budget.is_short_of_memory.set(decision.is_short_of_memory.into());
        let shortages = [&counts.budget.is_short_of_cpu, &counts.budget.is_short_of_memory];
        for (length, is_short) in std::iter::zip(&counts.budget.short_ns, shortages) {
            length.add(is_short.get() * (usage.seconds * 1e9) as u64);
        }
        counts.budget.held_bytes.set(usage.memory_bytes);
        counts.budget.sheddings.add(decision.sheds_caches.into());
        self.warn(decision, held, now_ns);
    }

    fn least_share(&self) -> f64 {
        self.shares.into_iter().fold(1.0, f64::min)
    }

    fn usage_until(&mut self, now: Reading) -> Usage {
        let then = std::mem::replace(&mut self.last, now);
        let (now, seconds) = (&self.last, (self.last.time_ns - then.time_ns) as f64 / 1e9);
        let samples = now.samples.saturating_sub(then.samples);
        let records =
            now.process_records.saturating_sub(then.process_records).saturating_sub(samples);
        Usage {
            seconds,
            cpu_seconds: now.cpu_ns.saturating_sub(then.cpu_ns) as f64 / 1e9,
            samples: std::array::from_fn(|event| now.by_event[event] - then.by_event[event]),
            watch_seconds: std::array::from_fn(|event| {
                (now.watch_ns[event] - then.watch_ns[event]) as f64 / 1e9
            }),
            owed_seconds: LEDGER.owed_ns() as f64 / 1e9,
            is_storm: records as f64 > STORM_RECORDS * seconds,
            memory_bytes: memory::held_bytes() + self.map_bytes,
        }
    }

    fn warn(&mut self, decision: Decision, held: Option<Pid>, now_ns: u64) {
        if let Some(pid) = held
            && now_ns >= self.next_notice_ns
        {
            self.next_notice_ns = now_ns + NOTICE_PAUSE_NS;
            log::warn!(
                "process {pid} brings more new code than --max-cpu can pay for; some of its stacks are truncated or unnamed for now"
            );
        }
        if (self.least_share() < 0.5 || decision.sheds_caches)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let measure = if decision.sheds_caches {
                "--max-memory: dropping caches"
            } else {
                "--max-cpu: taking fewer samples"
            };
            log::warn!("over {measure} for now; the metric pilotlight_over_budget says when");
        }
    }
}
