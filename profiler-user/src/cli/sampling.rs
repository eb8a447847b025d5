//! The target and sampling options that `record`, `agent` and `top` share, and the run they start.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::event_options::EventOptions;
use super::launch::{Launch, Running};
use super::repeat::Repeats;
use super::run::Run;
use super::signals::StopSignals;
use super::sudo;
use crate::account::Account;
use crate::budget::Budget;
use crate::capture::event::{EventSpec, Rate};
use crate::capture::{Capture, Settings, Target, Unwind};
use crate::counts::Counts;
use crate::format::stream::{Extras, SampleWriter};
use crate::pipeline::{self, Detail, Pipeline, Shape, Windows};
use crate::problem::usage;
use crate::process::Scope;
use crate::profile::label;
use crate::raw::Pid;
use crate::text::{parse_duration, parse_size};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum CallGraph {
    Fp,
    Dwarf,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").args(["command", "pid", "cgroup", "all"])))]
pub struct Sampling {
    /// Start this command, and profile it from its first instruction
    #[arg(last = true, value_name = "COMMAND", help_heading = "Target")]
    command: Vec<OsString>,
    /// Profile running processes, with their threads and children
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = clap::value_parser!(Pid).range(1..=i32::MAX.into()), help_heading = "Target")]
    pid: Vec<Pid>,
    /// Profile a cgroup v2 folder and all below it
    #[arg(long, value_name = "PATH", help_heading = "Target")]
    cgroup: Option<PathBuf>,
    /// Profile the whole host
    #[arg(short, long, alias = "all-cpus", help_heading = "Target")]
    all: bool,

    #[command(flatten)]
    events: EventOptions,
    /// Stop after this long: 500ms, 30s, 5m
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration, help_heading = "Sampling")]
    duration: Option<Duration>,
    /// How to find a user stack's frames
    #[arg(long, value_name = "HOW", default_value = "auto", help_heading = "Sampling")]
    unwind: Unwind,
    /// perf's spelling of --unwind
    #[arg(long, value_parser = parse_call_graph, hide = true)]
    call_graph: Option<CallGraph>,
    /// perf's flag for call chains, which are always taken
    #[arg(short = 'g', hide = true)]
    _call_chains: bool,
    /// Add the thread's name as the second frame
    #[arg(long, help_heading = "Sampling")]
    threads: bool,
    /// Leave inlined functions out
    #[arg(long, help_heading = "Sampling")]
    no_inline: bool,

    /// Run pilotlight again through sudo; the command keeps your user and environment
    #[arg(long, help_heading = "Privilege")]
    sudo: bool,
    /// Under sudo, run the command and write files as root
    #[arg(long, help_heading = "Privilege")]
    as_root: bool,
    #[arg(long, hide = true)]
    caller_environment: Option<PathBuf>,

    /// Kernel memory for unwind tables [default: 6MiB, or less for a small agent]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    table_size: Option<u64>,
    /// Stack bytes that each CPU may copy in a second [default: 64MiB for record, 32MiB for top, 4MiB for agent]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    snapshot_budget: Option<u64>,
    /// The ring that carries samples out of the kernel [default: by CPUs and frequency]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    ring_size: Option<u64>,
    /// Name files that have more DWARF than this from their symbol tables [default: 1GiB for record, 32MiB for agent]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    max_debug_info: Option<u64>,
}

/// perf lets a stack size follow, as in `dwarf,16384`. Whole stacks need none.
fn parse_call_graph(text: &str) -> Result<CallGraph, String> {
    clap::ValueEnum::from_str(text.split(',').next().unwrap_or(text), true)
        .map_err(|_| "write fp or dwarf".into())
}

pub fn cpus() -> u64 {
    crate::capture::online_cpus().map_or(1, |cpus| cpus.len() as u64)
}

/// What suits a kind of run, where the options are silent.
pub struct Purpose {
    frequency: u64,
    exact_waits: u32,
    snapshot_budget: u64,
    max_debug_info: u64,
    queue_bytes: u64,
    max_profile_bytes: u64,
    detail: Detail,
    poll: Duration,
    table_bytes: u64,
    scope: Option<Arc<Scope>>,
    budget: Option<Budget>,
    /// How many times a command is run.
    runs: u16,
}

impl Purpose {
    /// A short, close look.
    pub const RECORDING: Self = Self {
        frequency: 997,
        exact_waits: 512,
        snapshot_budget: 64 * MIB,
        max_debug_info: 1024 * MIB,
        queue_bytes: 256 * MIB,
        max_profile_bytes: 1024 * MIB,
        detail: Detail::Addresses,
        poll: Duration::from_millis(100),
        table_bytes: 6 * MIB,
        scope: None,
        budget: None,
        runs: 1,
    };
    /// For ever, at little cost.
    pub const ALWAYS_ON: Self = Self {
        frequency: 19,
        exact_waits: 4,
        snapshot_budget: 4 * MIB,
        max_debug_info: 32 * MIB,
        queue_bytes: 24 * MIB,
        max_profile_bytes: 48 * MIB,
        detail: Detail::Lines,
        poll: Duration::from_millis(500),
        table_bytes: 6 * MIB,
        scope: None,
        budget: None,
        runs: 1,
    };

    pub fn repeating(runs: u16) -> Self {
        Self { runs, ..Self::RECORDING }
    }

    /// For as long as someone looks.
    pub fn watching() -> Self {
        Self { frequency: 199, exact_waits: 64, snapshot_budget: 32 * MIB, ..Self::ALWAYS_ON }
    }

    /// The agent's. With less memory than it has by default, all that it keeps shrinks in proportion.
    pub fn within(budget: Budget, scope: Option<Arc<Scope>>) -> Self {
        const USUAL_MEMORY_MIB: u64 = 256;
        let usual = Self::ALWAYS_ON;
        let scaled = |bytes: u64| {
            bytes * (budget.memory_bytes / MIB).min(USUAL_MEMORY_MIB) / USUAL_MEMORY_MIB
        };
        Self {
            max_debug_info: scaled(usual.max_debug_info),
            queue_bytes: scaled(usual.queue_bytes),
            max_profile_bytes: scaled(usual.max_profile_bytes),
            table_bytes: usual.table_bytes.min(budget.memory_bytes / 16).min((2 + cpus()) * MIB),
            scope,
            budget: Some(budget),
            ..usual
        }
    }
}

impl Sampling {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// Whether to hand over to [`sudo::run_again`].
    pub fn wants_sudo(&self) -> bool {
        self.sudo && self.caller_environment.is_none() && !rustix::process::geteuid().is_root()
    }

    /// On whose behalf the command runs and files are written, when that is not us.
    pub fn account(&self) -> Option<Account> {
        Account::behind_sudo().filter(|_| !self.as_root)
    }

    /// That of the caller of `--sudo`.
    pub fn environment(&self) -> Result<Option<sudo::Environment>> {
        self.caller_environment.as_deref().map(sudo::read_environment).transpose()
    }

    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }

    /// For a run that would otherwise never end.
    pub fn end_after(&mut self, duration: Duration) {
        self.duration = self.duration.or((!self.has_command()).then_some(duration));
    }

    pub fn group_by(&self) -> Vec<String> {
        self.threads.then(|| label::THREAD.into()).into_iter().collect()
    }

    pub fn target(&self) -> Option<Target> {
        match (self.command.first(), &self.cgroup) {
            (Some(program), _) => Some(Target::Command(program.to_string_lossy().into())),
            (_, Some(cgroup)) => Some(Target::Cgroup(cgroup.clone())),
            _ if !self.pid.is_empty() => Some(Target::Processes(self.pid.clone())),
            _ => self.all.then_some(Target::All),
        }
    }

    pub fn required_target(&self) -> Result<Target> {
        self.target().ok_or_else(|| {
            usage(
                "nothing to profile",
                "give one of: -- COMMAND..., -p PID, --cgroup PATH, -a (--all)",
            )
        })
    }

    /// What the title of a flame graph says was profiled.
    pub fn title(&self) -> String {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let title = if words.is_empty() {
            self.target().unwrap_or(Target::All).to_string()
        } else {
            words.join(" ")
        };
        crate::text::shortened(&title, 100).into()
    }

    /// What is to be sampled, and kept of each sample.
    pub fn events(&self, purpose: &Purpose) -> Result<(Vec<EventSpec>, Extras)> {
        Ok((self.events.events(purpose.frequency)?, self.events.extras()?))
    }

    /// Registers and stacks are taken only when a stream will hold them.
    fn settings(&self, purpose: &Purpose, is_streamed: bool) -> Result<Settings> {
        let (events, extras) = self.events(purpose)?;
        let extras = if is_streamed { extras } else { Extras::default() };
        // Room for a tenth of a second of snapshots from every CPU. Events that are counted come in bursts.
        const TYPICAL_SNAPSHOT_BYTES: u64 = 16 << 10;
        let rate = |event: &EventSpec| {
            if let Rate::Frequency(frequency) = event.rate {
                frequency
            } else {
                8 * purpose.frequency
            }
        };

        let per_second =
            events.iter().map(rate).fold(0, u64::saturating_add).saturating_mul(cpus());
        let ring_bytes =
            per_second.saturating_mul(TYPICAL_SNAPSHOT_BYTES + u64::from(extras.stack_bytes)) / 10;
        Ok(Settings {
            target: self.target().unwrap_or(Target::All),
            events,
            extras,
            off_cpu_min: self.events.off_cpu_min,
            exact_waits: purpose.exact_waits,
            has_gate: purpose.scope.is_some(),
            unwind: if matches!(self.call_graph, Some(CallGraph::Fp)) {
                Unwind::Fp
            } else {
                self.unwind
            },
            table_bytes: self.table_size.unwrap_or(purpose.table_bytes),
            budget: purpose.budget,
            snapshot_bytes_per_second: self.snapshot_budget.unwrap_or(purpose.snapshot_budget),
            ring_bytes: self.ring_size.unwrap_or(ring_bytes.clamp(MIB, 32 * MIB)),
        })
    }

    /// Refuses what cannot be sampled, before anything is created for it.
    pub fn check(&self) -> Result<()> {
        if self.events.extras()? != Extras::default() {
            log::warn!(
                "registers and stack snapshots are process memory, which only `record` keeps"
            );
        }
        self.settings(&Purpose::ALWAYS_ON, false)?.check()
    }

    /// Starts sampling, then the command if there is one. Call it inside a runtime.
    pub fn start(
        &self,
        purpose: &Purpose,
        windows: Option<Windows>,
        labels: &[(String, String)],
        streams: Vec<Box<dyn SampleWriter>>,
        counts: Arc<Counts>,
    ) -> Result<Run> {
        let (account, environment) = (self.account(), self.environment()?);
        let launches = (0..purpose.runs)
            .filter_map(|_| Launch::prepare(&self.command, account.clone(), environment.clone()))
            .collect();
        let settings = self.settings(purpose, !streams.is_empty())?;
        let events = settings.events.iter().map(EventSpec::event).collect();
        let interval = windows.as_ref().map(|windows| windows.length.min(Duration::from_secs(10)));
        let off_cpu = settings.off_cpu_event().map(|event| pipeline::off_cpu::Options {
            event,
            min: settings.off_cpu_min,
            interval,
        });
        let host = (label::HOST.into(), crate::text::host_name());
        let run = (purpose.runs > 1).then(|| (label::RUN.into(), "1".into()));
        let fixed_labels = labels.iter().cloned().chain([host]).chain(run).collect();
        let signals = StopSignals::catch()?;
        let capture = Capture::open(settings, counts.clone())?;
        let mut repeats = Repeats { launches, marks: capture.marks() };
        let command = repeats.start_next(|| ())?;
        const MAX_LINGER: Duration = Duration::from_secs(10);
        let options = pipeline::Options {
            shape: Shape {
                events,
                fixed_labels,
                scope: purpose.scope.clone(),
                detail: purpose.detail,
                max_bytes: purpose.max_profile_bytes as usize,
            },
            poll: windows
                .as_ref()
                .map_or(purpose.poll, |windows| purpose.poll.min(windows.length / 4)),
            linger: windows
                .as_ref()
                .map_or(MAX_LINGER, |windows| MAX_LINGER.min(windows.length / 2)),
            queue_bytes: purpose.queue_bytes as usize,

            symbols: crate::symbolize::Options {
                inlined_frames: !self.no_inline,
                max_debug_bytes: self.max_debug_info.unwrap_or(purpose.max_debug_info),
            },
            windows,
            off_cpu,
            streams,
            launched: command.as_ref().map(Running::pid),
        };
        let pipeline = Pipeline::start(capture, options, counts)?;
        crate::memory::release_free_pages();
        Ok(Run::new(pipeline, command, repeats, signals, self.duration, self.pid.clone()))
    }
}
