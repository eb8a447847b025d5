//! All that decides a run, with the defaults that suit each purpose.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use capture::{Settings, Target, Unwind, online_cpus};
use engine::{Detail, Feed, Rate, Source};
use host::{Account, Linux};
use model::{Event, Extras};

use crate::budget::Budget;

const MIB: u64 = 1 << 20;

#[derive(Clone)]
pub struct Config {
    pub engine: engine::Config,
    pub target: Target,
    /// What to start, if anything; as whom, and with which variables in place of ours.
    pub command: Vec<OsString>,
    pub account: Option<Account>,
    pub environment: Option<Environment>,
    /// Our standard output holds a profile, so the command gets our standard error in its place.
    pub diverts_output: bool,
    /// The command gets the sampler of `malloc`.
    pub preloads: bool,
    pub runs: u16,
    pub duration: Option<Duration>,
    /// When `-e` names none.
    pub usual_events: &'static [&'static str],
    /// For events that are given none.
    pub usual_frequency: u64,
    /// They are taken only when a stream will hold them.
    pub extras: Extras,
    pub unwind: Unwind,
    pub table_bytes: u64,
    /// For each CPU.
    pub snapshot_bytes_per_second: u64,
    /// Without it, the size follows the CPUs and the rates.
    pub ring_bytes: Option<u64>,
    /// What each queue between two threads may hold.
    pub queue_bytes: usize,
    pub longest_poll: Duration,
    pub budget: Option<Budget>,
    /// Without a budget, looks at sleeping threads are paced as if this were one.
    pub cores_for_looks: f64,
}

pub fn cpus() -> u64 {
    online_cpus().map_or(1, |cpus| cpus.len() as u64)
}

impl Config {
    /// A short, close look.
    pub fn recording() -> Self {
        let mut engine = engine::Config::new(Feed::Live(&Linux), Vec::new());
        engine.tuning.exact_per_thread = 512;
        Self {
            engine,
            target: Target::All,
            command: Vec::new(),
            account: None,
            environment: None,
            diverts_output: false,
            preloads: false,
            runs: 1,
            duration: None,
            usual_events: &[Event::CPU],
            usual_frequency: 997,
            extras: Extras::default(),
            unwind: Unwind::Auto,
            table_bytes: 6 * MIB,
            snapshot_bytes_per_second: 64 * MIB,
            ring_bytes: None,
            queue_bytes: 256 << 20,
            longest_poll: Duration::from_millis(100),
            budget: None,
            cores_for_looks: 4.0,
        }
    }

    /// For as long as someone looks.
    pub fn watching() -> Self {
        let mut config = Self::lasting(|bytes| bytes);
        config.engine.tuning.exact_per_thread = 64;
        Self {
            usual_frequency: 199,
            snapshot_bytes_per_second: 32 * MIB,
            cores_for_looks: 0.5,
            ..config
        }
    }

    /// For ever, at little cost. With less memory than the default, all that it keeps shrinks in proportion.
    pub fn always_on(budget: Budget) -> Self {
        const USUAL_MEMORY_MIB: u64 = 256;
        let memory_mib = (budget.memory_bytes / MIB).min(USUAL_MEMORY_MIB);
        let config = Self::lasting(|bytes| bytes * memory_mib / USUAL_MEMORY_MIB);
        let table_bytes = config.table_bytes.min(budget.memory_bytes / 16).min((2 + cpus()) * MIB);
        Self {
            table_bytes,
            usual_events: &[Event::CPU, Event::WALL, Event::HEAP, Event::ALLOC],
            budget: Some(budget),
            ..config
        }
    }

    fn lasting(scaled: impl Fn(u64) -> u64) -> Self {
        let mut config = Self::recording();
        config.engine.tuning.exact_per_thread = 4;
        config.engine.symbols.max_debug_bytes = scaled(32 * MIB);
        config.engine.max_profile_bytes = scaled(48 * MIB) as usize;
        config.engine.detail = Detail::Lines;
        Self {
            usual_frequency: 19,
            snapshot_bytes_per_second: 4 * MIB,
            queue_bytes: scaled(24 * MIB) as usize,
            longest_poll: Duration::from_millis(500),
            ..config
        }
    }

    /// Refuses what cannot be sampled, before anything is created for it.
    pub fn check(&self) -> Result<()> {
        self.capture(false).check()
    }

    /// How long a sample may wait in the ring.
    pub(crate) fn poll(&self) -> Duration {
        self.longest_poll.min(self.engine.window.map_or(Duration::MAX, |window| window / 4))
    }

    pub(crate) fn capture(&self, is_streamed: bool) -> Settings {
        const TYPICAL_SNAPSHOT_BYTES: u64 = 16 << 10;
        let extras = if is_streamed { self.extras } else { Extras::default() };
        // Room for a tenth of a second of snapshots from every CPU. Events that are counted come in bursts.
        let rates = self.engine.events.iter().map(|event| match (&event.source, event.rate) {
            (Source::Echo(_) | Source::Companion, _) => 0,
            // For the agent, the sampler of `malloc` keeps a slow pace.
            _ if self.budget.is_some()
                && event.program().is_some_and(|it| it.probes)
                && !self.engine.tuning.memory.probes_collectors =>
            {
                0
            }
            (_, Rate::Frequency(frequency)) => frequency,
            (_, Rate::Every(_)) => 8 * self.usual_frequency,
        });
        let per_second = rates.fold(0, u64::saturating_add).saturating_mul(cpus());
        let ring_bytes =
            per_second.saturating_mul(TYPICAL_SNAPSHOT_BYTES + u64::from(extras.stack_bytes)) / 10;
        Settings {
            target: self.target.clone(),
            events: self.engine.events.clone(),
            sampler: None,
            extras,
            tuning: self.engine.tuning,
            has_gate: self.engine.scope.is_some(),
            reads_requests: self.engine.reads_requests(),
            has_budget: self.budget.is_some(),
            unwind: self.unwind,
            table_bytes: self.table_bytes,
            snapshot_bytes_per_second: self.snapshot_bytes_per_second,
            ring_bytes: self.ring_bytes.unwrap_or(ring_bytes.clamp(MIB, 32 * MIB)),
        }
    }
}

pub type Environment = Vec<(OsString, OsString)>;
