//! `pilotlight agent`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::budget_options::BudgetOptions;
use super::logging::say;
use super::sampling::{Purpose, Sampling};
use super::scope_options::ScopeOptions;
use super::{config, push_options, sudo};
use crate::account::Account;
use crate::counts::Counts;
use crate::export::push::{Backend, Pushers};
use crate::export::{CpuTotals, Metrics, Watch};
use crate::history::{Archive, History};
use crate::pipeline::Windows;
use crate::problem::usage;
use crate::profile::{is_label_name, user_regex};
use crate::server::{self, Access, Agent, Live};
use crate::store::{Limits, MIN_DISK_BYTES, Store};
use crate::text::{host_name, parse_duration, parse_size};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7411";
pub const DEFAULT_FOLDER: &str = "/var/lib/pilotlight";
/// How often to look whether the targets and our own threads still live.
const TICK: Duration = Duration::from_secs(1);
/// How long the last window may take to reach a disk that does not answer.
const FLUSH_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "With no target, the agent profiles the whole host.")]
pub struct Arguments {
    #[command(flatten)]
    pub sampling: Sampling,

    /// Where history is kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER, help_heading = "History")]
    data_dir: PathBuf,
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
    /// Give the series of functions and watches to every client of /metrics, trusted or not
    #[arg(long, help_heading = "Metrics")]
    metrics_open_functions: bool,

    /// Where to serve HTTP
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, help_heading = "Server")]
    listen: String,
    /// Where people reach this agent, for links in alerts and dashboards
    #[arg(long, value_name = "URL", value_parser = super::remote::parse_url, help_heading = "Server")]
    external_url: Option<String>,
    /// A bearer token that gives access to profiles
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    token_file: Option<PathBuf>,
    /// A bearer token that gives all of /metrics, which is then closed to untrusted clients
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    metrics_token_file: Option<PathBuf>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    push: Box<push_options::PushOptions>,
    #[command(flatten)]
    scope: Box<ScopeOptions>,
    #[command(flatten)]
    budget: BudgetOptions,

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
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| is_label_name(name))
        .ok_or("write NAME=VALUE, with only letters, digits and _ in the name")?;
    Ok((name.into(), value.into()))
}

fn parse_watch(text: &str) -> Result<Watch, String> {
    let (name, pattern) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write NAME=REGEX, as in tls='^SSL_'")?;
    Ok(Watch { name: name.into(), pattern: user_regex(pattern)? })
}

impl Arguments {
    fn access(&self) -> Result<Access> {
        let [token, metrics_token] = [&self.token_file, &self.metrics_token_file]
            .map(|file| file.as_deref().map(server::read_token).transpose());
        let users = [0, rustix::process::geteuid().as_raw()]
            .into_iter()
            .chain(Account::behind_sudo().map(|account| account.uid))
            .collect();
        let external = self
            .external_url
            .iter()
            .filter_map(|url| Some(url.parse::<axum::http::Uri>().ok()?.host()?.to_owned()));
        let host_names = external.chain([host_name()]).map(|name| name.to_lowercase()).collect();
        Ok(Access {
            token: token?,
            metrics_token: metrics_token?,
            opens_functions: self.metrics_open_functions,
            users,
            trusts_group: true,
            host_names,
        })
    }

    fn tls(&self) -> Result<Option<tokio_rustls::TlsAcceptor>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => server::load_tls(certificate, key).map(Some),
            (None, None) => Ok(None),
            _ => Err(usage(
                "HTTPS needs a certificate and its key",
                "give both --tls-cert and --tls-key",
            )),
        }
    }

    fn url(&self, scheme: &str, address: SocketAddr) -> String {
        match &self.external_url {
            Some(url) => url.clone(),
            None if address.ip().is_unspecified() => {
                format!("{scheme}://{}:{}", host_name(), address.port())
            }
            None => format!("{scheme}://{address}"),
        }
    }
}

pub fn run(flags: Arguments) -> Result<u8> {
    if flags.sampling.wants_sudo() {
        return sudo::run_again();
    }
    let arguments = config::layered(flags.config.as_deref())?;
    let (access, tls) = (arguments.access()?, arguments.tls()?);
    if arguments.retention < arguments.window {
        return Err(usage(
            "--retention is shorter than one --window",
            "give it a unit, as in --retention 7d",
        ));
    }
    let (backends, scope) = (arguments.push.backends()?, arguments.scope.scope()?);
    if arguments.check_config {
        backends.iter().try_for_each(Backend::check_files)?;
        say("the configuration is valid");
        return Ok(0);
    }
    super::block_on(async {
        let listener = server::bind(&arguments.listen).await?;
        let (address, scheme) =
            (listener.local_addr()?, if tls.is_some() { "https" } else { "http" });
        arguments.sampling.check()?;
        let counts = Arc::new(Counts::default());
        arguments.scope.watch_pods(scope.as_deref(), counts.clone()).await?;
        let store = Store::open(
            &arguments.data_dir,
            Limits { retention: arguments.retention, max_bytes: arguments.max_disk },
        )?;
        counts.storage.limit_bytes.set(arguments.max_disk);
        let cpu = CpuTotals::new(
            arguments.metrics_max_services.into(),
            arguments.metrics_max_functions.into(),
            arguments.watch.clone(),
        );
        backends.iter().for_each(|backend| say(&format!("pushing to {}", backend.url)));
        let pushers = Pushers::start(backends, &arguments.data_dir, arguments.window)?;
        let metrics = Metrics::new(counts.clone(), cpu, arguments.url(scheme, address));
        let metrics =
            Arc::new(metrics.with_pushes(pushers.counts()).with_incidents(store.incidents()));
        let archive = Arc::new(Archive::new(&arguments.data_dir, counts.clone()));
        let on_close = {
            let (metrics, archive) = (metrics.clone(), archive.clone());
            Box::new(move |window| {
                metrics.add_window(&window);
                archive.add(Arc::new(window));
            })
        };
        let run = arguments.sampling.start(
            &Purpose::within(arguments.budget.budget(), scope),
            Some(Windows { length: arguments.window, on_close }),
            &[&arguments.label[..], arguments.scope.host_label().as_slice()].concat(),
            Vec::new(),
            counts,
        )?;
        let (writer, wake_pushers) = (archive.clone(), pushers.waker());
        let writing = tokio::task::spawn_blocking(move || {
            // Unlike the runtime's other threads, this one counts toward the budget.
            crate::budget::LOOKING.stop();
            writer.run(store, wake_pushers)
        });

        if !address.ip().is_loopback() && access.token.is_some() && tls.is_none() {
            log::warn!(
                "the token and profiles cross the network in the clear; add --tls-cert and --tls-key"
            );
        }
        let history = History::Agent { archive: archive.clone(), viewer: run.viewer() };
        let agent = Agent {
            history,
            metrics,
            live: Live::new(run.viewer()),
            access,
            group_by: arguments.sampling.group_by(),
        };
        let serving = tokio::spawn(server::serve(listener, agent.routes(), tls));
        say(&format!("listening on {scheme}://{address}"));

        let (last_window, ender) = run.until_end(Some(TICK), || !writing.is_finished()).await?;
        anyhow::ensure!(
            !writing.is_finished(),
            "the store's thread failed; please report the message above as a bug"
        );
        serving.abort();
        archive.add(Arc::new(last_window));
        archive.close();
        if tokio::time::timeout(FLUSH_TIME, writing).await.is_err() {
            log::warn!("the disk did not take the last window in time");
        }
        let last_push = tokio::task::spawn_blocking(move || pushers.finish());
        let status = ender.status().await;
        last_push.await?;
        Ok(status)
    })
}
