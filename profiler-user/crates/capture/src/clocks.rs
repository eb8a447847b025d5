//! The sampling clocks of every CPU, each following a [`Cadence`].

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Duration;

use engine::{EventSpec, Rate, Source};
use host::clock::monotonic_ns;
use host::random;
use model::{Body, Record, SECOND_NS};

use crate::cadence::{self, Cadence};
use crate::perf_event;

struct Clock {
    /// Its place among the events, and among a CPU's counters.
    event: usize,
    counter: usize,
    period_ns: u64,
    due_ns: u64,
    by_cpu: BTreeMap<u32, Cadence>,
}

pub struct Clocks(Vec<Clock>);

impl Clocks {
    pub fn of(events: &[EventSpec]) -> Self {
        let counters = events.iter().enumerate().filter_map(|(index, event)| match event.source {
            Source::Counter(counter) => Some((index, event, counter.is_clock())),
            _ => None,
        });
        let mut clocks = Vec::new();
        for (counter, (event, spec, is_clock)) in counters.enumerate() {
            if is_clock {
                let period_ns = match spec.rate {
                    Rate::Frequency(frequency) => SECOND_NS / frequency,
                    Rate::Every(period_ns) => period_ns,
                };
                let due_ns = monotonic_ns() + cadence::stretch_ns(period_ns, random::fraction());
                clocks.push(Clock { event, counter, period_ns, due_ns, by_cpu: BTreeMap::new() });
            }
        }
        Self(clocks)
    }

    /// Call it when a CPU's counters have just started.
    pub fn started_on(&mut self, cpu: u32) {
        for clock in &mut self.0 {
            clock.by_cpu.insert(cpu, Cadence::new(clock.period_ns, monotonic_ns()));
        }
    }

    /// A timer that starts afresh takes no sample for one period. So only a timer of its own may
    /// bring that on, and never something that a process did.
    pub fn until_due(&self) -> Duration {
        let due_ns = self.0.iter().map(|clock| clock.due_ns).min();
        due_ns.map_or(Duration::MAX, |ns| Duration::from_nanos(ns.saturating_sub(monotonic_ns())))
    }

    /// Changes the periods that are due. `counters` gives those of a CPU.
    pub fn vary<'a>(&mut self, counters: impl Fn(u32) -> Option<&'a [OwnedFd]>) {
        for clock in self.0.iter_mut().filter(|clock| clock.due_ns <= monotonic_ns()) {
            let stretch_ns = cadence::stretch_ns(clock.period_ns, random::fraction());
            clock.due_ns = monotonic_ns() + stretch_ns;
            for (&cpu, cadence) in &mut clock.by_cpu {
                let Some(counter) = counters(cpu).and_then(|all| all.get(clock.counter)) else {
                    continue;
                };
                let period_ns = cadence.next_period(monotonic_ns(), stretch_ns, random::fraction());
                if let Err(error) = perf_event::set_period(counter, period_ns) {
                    log::debug!("cannot vary the clock of CPU {cpu}: {error}");
                }
            }
        }
    }

    pub fn weigh(&self, records: &mut [Record]) {
        for record in records {
            if let Body::Sample(sample) = &mut record.body
                && let subject = &mut sample.subject
                && let Some(clock) = self.0.iter().find(|it| it.event == usize::from(subject.event))
                && let Some(cadence) = clock.by_cpu.get(&subject.cpu.into())
            {
                subject.period = cadence.weight(record.time_ns, subject.period);
            }
        }
    }
}
