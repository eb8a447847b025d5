//! `pilotlight view`

use std::path::PathBuf;
use std::sync::Arc;

use agent::{Access, Files, StopSignals, Viewing, bind, serve};
use anyhow::Result;
use formats::{FORMATS, replay};
use host::Account;
use model::problem;

use super::frames::{Frames, SourceRoots};
use super::logging::say;
use super::recordings::Recordings;
use crate::browser;

#[derive(clap::Args)]
#[command(after_help = "More files can be dropped on the page. Ctrl-C ends it.")]
pub struct Arguments {
    /// Folded stacks, pprof, perf.data or another profiler's file; `-` is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to serve the page [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// Print the address, and start no browser
    #[arg(long)]
    no_open: bool,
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
    let (files, account) = (Arc::new(arguments.read()?), Account::behind_sudo());
    let own_user = rustix::process::geteuid().as_raw();
    let users = account.iter().map(|account| account.uid).chain([own_user]).collect();
    let routes = Viewing {
        files,
        sources: arguments.sources.finder(),
        access: Access { users, ..Access::default() },
    }
    .routes();
    agent::block_on(async {
        let (listener, mut signals) = (bind(&arguments.listen).await?, StopSignals::catch()?);
        let mut address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            log::warn!("`view` answers only you, over loopback; from elsewhere, use `ssh -L`");
        }
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let url = format!("http://{address}");
        say(&format!("listening on {url}"));
        if !arguments.no_open {
            browser::open(url.as_ref(), account, None);
        }
        tokio::select! {
            () = serve(listener, routes, None) => {}
            _ = signals.next() => {}
        }
        Ok(0)
    })
}
