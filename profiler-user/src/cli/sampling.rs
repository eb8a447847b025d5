//! The target and sampling options that `record`, `agent` and `top` share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use agent::{Config, Environment};
use anyhow::Result;
use capture::{Target, Unwind};
use host::Account;
use model::text::{parse_duration, parse_size};
use model::{Pid, label, usage};

use super::event_options::EventOptions;
use crate::sudo;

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
    /// Never keep this label of requests; with '*', none is read. Repeatable
    #[arg(long, value_name = "NAME", value_parser = parse_dropped, value_delimiter = ',', help_heading = "Sampling")]
    drop_label: Vec<String>,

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

fn parse_dropped(text: &str) -> Result<String, String> {
    let name = text.trim().replace(|letter| !label::is_name_char(letter), "_");
    match text {
        engine::EVERY_LABEL => Ok(text.into()),
        _ if !name.is_empty() && label::is_of_request(&name) => Ok(name),
        _ => Err(format!(
            "name a label of requests; a program's own `{name}` is called exported_{name}"
        )),
    }
}

impl Sampling {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn names_event(&self, event: &str) -> bool {
        self.events.names(event)
    }

    /// Whether to hand over to [`sudo::run_again`].
    pub fn wants_sudo(&self) -> bool {
        self.sudo && self.caller_environment.is_none() && !rustix::process::geteuid().is_root()
    }

    /// On whose behalf the command runs and files are written, when that is not us.
    pub fn account(&self) -> Option<Account> {
        if self.as_root { None } else { Account::behind_sudo() }
    }

    /// That of the caller of `--sudo`.
    pub fn environment(&self) -> Result<Option<Environment>> {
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
        let advice = "give one of: -- COMMAND..., -p PID, --cgroup PATH, -a (--all)";
        self.target().ok_or_else(|| usage("nothing to profile", advice))
    }

    /// What the title of a flame graph says was profiled.
    pub fn title(&self) -> String {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let title = if words.is_empty() {
            self.target().unwrap_or(Target::All).to_string()
        } else {
            words.join(" ")
        };
        model::text::shortened(&title, 100).into()
    }

    /// `config`, with what the options say in place of its defaults.
    pub fn over(&self, mut config: Config) -> Result<Config> {
        let engine = &mut config.engine;
        engine.events = self.events.events(config.usual_events, config.usual_frequency)?;
        let is_close = config.budget.is_none() && (self.has_command() || !self.pid.is_empty());
        engine.tuning.memory = self.events.memory(&mut engine.events, is_close);
        engine.tuning.shortest = self.events.off_cpu_min;
        engine.tuning.has_wakers = self.events.wakers;
        engine.dropped_labels.clone_from(&self.drop_label);
        engine.symbols.inlined_frames = !self.no_inline;
        engine.symbols.max_debug_bytes =
            self.max_debug_info.unwrap_or(engine.symbols.max_debug_bytes);
        let wants_fp = matches!(self.call_graph, Some(CallGraph::Fp));
        let snapshot_budget = self.snapshot_budget.unwrap_or(config.snapshot_bytes_per_second);
        Ok(Config {
            target: self.target().unwrap_or(Target::All),
            command: self.command.clone(),
            preloads: self.has_command() && self.events.names_stacks_of_memory(),
            account: self.account(),
            environment: self.environment()?,
            duration: self.duration,
            extras: self.events.extras()?,
            unwind: if wants_fp { Unwind::Fp } else { self.unwind },
            table_bytes: self.table_size.unwrap_or(config.table_bytes),
            snapshot_bytes_per_second: snapshot_budget,
            ring_bytes: self.ring_size,
            ..config
        })
    }
}
