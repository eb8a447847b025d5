//! `pilotlight view`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent::{Files, Manner, StopSignals, Viewed, Viewing, bind, read_token, serve};
use anyhow::Result;
use formats::{FORMATS, replay};
use host::Account;
use model::problem;

use super::agents::{Agents, LISTS};
use super::frames::{Frames, SourceRoots};
use super::logging::say;
use super::push_options::parse_timeout;
use super::recordings::Recordings;
use super::server_options::ServerOptions;
use crate::browser;

#[derive(clap::Args)]
#[command(
    after_help = "More files can be dropped on the page. With agents in place of files, it shows the history of all. Ctrl-C ends it."
)]
pub struct Arguments {
    /// Folded stacks, pprof, perf.data or another profiler's file; `-` is standard input
    #[arg(value_name = "FILE", conflicts_with = LISTS)]
    files: Vec<PathBuf>,
    /// Where to serve the page [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// Print the address, and start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    agents: Agents,
    /// An agent that gives no sign of life in this time is left out, and named
    #[arg(long, value_name = "TIME", default_value = "1500ms", value_parser = parse_timeout, help_heading = "Source")]
    alive_timeout: Duration,
    /// The bearer token that opens the page of a fleet to others [default: that of --token-file]
    #[arg(long, value_name = "FILE", requires = LISTS, help_heading = "Server")]
    page_token_file: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    recordings: Recordings,
    #[command(flatten)]
    frames: Frames,
    #[command(flatten)]
    sources: SourceRoots,
}

impl Arguments {
    fn read(&self) -> Result<Files> {
        let files = Files::new(self.recordings.options()?, self.frames.hiding());
        for path in &self.files {
            let profile = replay::read_file(path, &files.recordings)?;
            if profile.is_empty() {
                return Err(problem(format!("{} holds no samples", path.display()), FORMATS));
            }
            let namesakes = self.files.iter().filter(|other| other.file_name() == path.file_name());
            let name = if namesakes.count() == 1 { path.file_name() } else { None };
            files.add(&name.unwrap_or(path.as_os_str()).to_string_lossy(), profile)?;
        }
        Ok(files)
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let (mut access, tls) = (arguments.server.access(), arguments.server.tls()?);
    let (viewed, token_file) = if arguments.agents.are_listed() {
        let fleet =
            arguments.agents.fleet(Manner::OF_PAGE.with_roll_call(arguments.alive_timeout))?;
        access.users.push(0);
        // The page asks again for each question, and says the same then.
        _ = fleet.count().inspect_err(|error| log::warn!("{}", model::explain(error)));
        (
            Viewed::Fleet(Box::new(fleet)),
            arguments.page_token_file.as_ref().or(arguments.agents.token_file.as_ref()),
        )
    } else {
        (Viewed::Files(Arc::new(arguments.read()?)), None)
    };
    access.token = token_file.map(|file| read_token(file)).transpose()?;
    let has_token = access.token.is_some();
    let routes = Viewing { viewed, sources: arguments.sources.finder(), access }.routes();
    agent::block_on(async {
        let (listener, mut signals) = (bind(&arguments.listen).await?, StopSignals::catch()?);
        let mut address = listener.local_addr()?;
        match (address.ip().is_loopback(), has_token, &tls) {
            (false, false, _) => {
                log::warn!("`view` answers only you, over loopback; from elsewhere, use `ssh -L`")
            }
            (false, true, None) => log::warn!(
                "the token and profiles cross the network in the clear; add --tls-cert and --tls-key"
            ),
            _ => {}
        }
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        say(&format!("listening on {url}"));
        if !arguments.no_open {
            browser::open(url.as_ref(), Account::behind_sudo(), None);
        }
        tokio::select! {
            () = serve(&listener, routes, tls.map(Into::into)) => {}
            _ = signals.next() => {}
        }
        Ok(0)
    })
}
