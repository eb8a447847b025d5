//! `pilotlight agent`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use agent::{
    Access, Backend, Config, CpuTotals, DEFAULT_ADDRESS, Limits, MIN_DISK_BYTES, Service, Watch,
    block_on, read_token,
};
use anyhow::Result;
use host::procfs::host_name;
use model::text::{parse_duration, parse_size};
use model::{Extras, is_label_name, label, usage, user_regex};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::budget_options::BudgetOptions;
use super::frames::{Frames, SourceRoots};
use super::logging::say;
use super::sampling::Sampling;
use super::scope_options::ScopeOptions;
use super::server_options::ServerOptions;
use super::{config, push_options};
use crate::sudo;

pub const DEFAULT_FOLDER: &str = "/var/lib/pilotlight";

#[derive(clap::Args)]
#[command(after_help = "With no target, the agent profiles the whole host.")]
pub struct Arguments {
    #[command(flatten)]
    pub sampling: Sampling,

    /// Where history is kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER, help_heading = "History")]
    data_dir: PathBuf,
    /// If another agent has the folder, sample meanwhile and take over when that stops
    #[arg(long, help_heading = "History")]
    take_over: bool,
    /// How often samples are closed into a profile
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_window, help_heading = "History")]
    window: Duration,
    /// How long history is kept
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration, help_heading = "History")]
    retention: Duration,
    /// The most that history may take on disk
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_disk, help_heading = "History")]
    max_disk: u64,
    /// A label for every sample. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_label, help_heading = "History")]
    label: Vec<(String, String)>,

    /// Export the CPU time of stacks that hold a matching function. Repeatable
    #[arg(long, value_name = "NAME=REGEX", value_parser = parse_watch, help_heading = "Metrics")]
    watch: Vec<Watch>,
    /// Functions that get a series; the rest go to [other]
    #[arg(long, value_name = "N", default_value = "100", help_heading = "Metrics")]
    metrics_max_functions: u16,
    /// Services that get a series; the rest go to [other]
    #[arg(long, value_name = "N", default_value = "100", help_heading = "Metrics")]
    metrics_max_services: u16,
    /// Split the CPU metric by this label of requests, such as endpoint. Repeatable
    #[arg(long, value_name = "NAME", value_parser = parse_metrics_label, help_heading = "Metrics")]
    metrics_label: Vec<String>,
    /// Values of those labels that get a series, in all services; the rest go to [other]
    #[arg(long, value_name = "N", default_value = "100", help_heading = "Metrics")]
    metrics_max_label_values: u16,
    /// Give the series of functions and watches to every client of /metrics, trusted or not
    #[arg(long, help_heading = "Metrics")]
    metrics_open_functions: bool,

    /// Where to serve HTTP
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, help_heading = "Server")]
    listen: String,
    #[command(flatten)]
    server: ServerOptions,
    /// Where people reach the fleet's page; alerts and dashboards then link to this host's part of it
    #[arg(long, value_name = "URL", value_parser = agent::parse_url, help_heading = "Server")]
    page_url: Option<String>,
    /// A bearer token that gives access to profiles
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    token_file: Option<PathBuf>,
    /// A bearer token that gives all of /metrics, which is then closed to untrusted clients
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    metrics_token_file: Option<PathBuf>,

    #[command(flatten)]
    push: Box<push_options::PushOptions>,
    #[command(flatten)]
    scope: Box<ScopeOptions>,
    #[command(flatten)]
    budget: BudgetOptions,
    // Of what is pushed. History keeps every frame.
    #[command(flatten)]
    frames: Frames,
    #[command(flatten)]
    sources: SourceRoots,

    /// TOML with the long options as keys. Flags beat PILOTLIGHT_* variables, which beat the file
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_CONFIG", help_heading = "Configuration")]
    config: Option<PathBuf>,
    /// Check the options, and exit
    #[arg(long, help_heading = "Configuration")]
    check_config: bool,
}

fn parse_window(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(parse_duration(text)?)
        .filter(|window| allowed.contains(window))
        .ok_or_else(|| "a window is between 100ms and 1h".into())
}

fn parse_disk(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes >= MIN_DISK_BYTES)
        .ok_or_else(|| "history needs at least 1MiB".into())
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let advice = "write NAME=VALUE, with only letters, digits and _ in the name";
    let (name, value) =
        text.split_once('=').filter(|(name, _)| is_label_name(name)).ok_or(advice)?;
    Ok((name.into(), value.into()))
}

/// As Prometheus spells it.
fn parse_metrics_label(text: &str) -> Result<String, String> {
    let name = text.replace(['.', '-'], "_");
    if label::is_request_id(&name) {
        Err("an ID would make a series of every request; choose a label such as endpoint".into())
    } else if !label::is_of_request(&name) || ["mode", "service_namespace"].contains(&&*name) {
        Err("that name is pilotlight's own; choose a label that a program gives its requests"
            .into())
    } else if is_label_name(&name) {
        Ok(name)
    } else {
        Err("a name has only letters, digits, _, . and -".into())
    }
}

fn parse_watch(text: &str) -> Result<Watch, String> {
    let advice = "write NAME=REGEX, as in tls='^SSL_'";
    let (name, pattern) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(advice)?;
    Ok(Watch { name: name.into(), pattern: user_regex(pattern)? })
}

impl Arguments {
    fn access(&self) -> Result<Access> {
        let [token, metrics_token] = [&self.token_file, &self.metrics_token_file]
            .map(|file| file.as_deref().map(read_token).transpose());
        let mut access = self.server.access();
        access.users.push(0);
        Ok(Access {
            token: token?,
            metrics_token: metrics_token?,
            opens_functions: self.metrics_open_functions,
            trusts_group: true,
            ..access
        })
    }
}

/// Where the fleet's page shows this host.
fn part_of_page(page: &str, fixed_labels: &[(String, String)]) -> String {
    let given = fixed_labels.iter().rfind(|(name, _)| name == label::HOST);
    let host = given.map_or_else(host_name, |(_, value)| value.clone());
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    format!("{page}/hosts/{}", utf8_percent_encode(&host, RESERVED))
}

/// `root` is the definition of the whole command line.
pub fn run(flags: Arguments, root: clap::Command) -> Result<u8> {
    if flags.sampling.wants_sudo() {
        return sudo::run_again();
    }
    let matches = config::layered(root, flags.config.as_deref())?;
    let arguments = <Arguments as clap::FromArgMatches>::from_arg_matches(&matches)?;
    let (access, tls) = (arguments.access()?, arguments.server.tls()?);
    if arguments.retention < arguments.window {
        let cause = "--retention is shorter than one --window";
        return Err(usage(cause, "give it a unit, as in --retention 7d"));
    }
    let (backends, scope) =
        (arguments.push.backends(arguments.frames.hiding())?, arguments.scope.scope()?);
    if arguments.check_config {
        backends.iter().try_for_each(Backend::check_files)?;
        say("the configuration is valid");
        return Ok(0);
    }
    let mut sampling = arguments.sampling.over(Config::always_on(arguments.budget.budget()))?;
    if sampling.extras != Extras::default() {
        log::warn!("registers and stack snapshots are process memory, which only `record` keeps");
    }
    sampling.engine.scope = scope;
    sampling.engine.fixed_labels = arguments.label;
    sampling.engine.fixed_labels.extend(arguments.scope.host_label());
    let of_page = arguments.page_url.map(|page| part_of_page(&page, &sampling.engine.fixed_labels));
    let memory_bytes = sampling.budget.map_or(u64::MAX, |budget| budget.memory_bytes);
    let service = Service {
        sampling,
        window: arguments.window,
        data_dir: arguments.data_dir,
        limits: Limits {
            retention: arguments.retention,
            max_bytes: arguments.max_disk,
            memory_bytes,
        },
        takes_over: arguments.take_over,
        totals: CpuTotals::new(
            arguments.metrics_max_services.into(),
            arguments.metrics_max_functions.into(),
            arguments.watch,
        )
        .split_by(
            BTreeSet::from_iter(arguments.metrics_label).into_iter().collect(),
            arguments.metrics_max_label_values.into(),
        ),
        backends,
        node: arguments.scope.node(),
        listen: arguments.listen,
        external_url: of_page.or(arguments.server.external_url),
        access,
        tls,
        source_roots: arguments.sources.source_root,
        group_by: arguments.sampling.group_by(),
    };
    block_on(service.run(say))
}
