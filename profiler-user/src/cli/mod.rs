//! The command line, one file a command: parse, wire the stages together, print.

mod agent;
mod launch;
mod logging;
mod output;
mod record;
mod run;
mod sampling;
mod signals;
mod sudo;
mod summary;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::problem;

/// Whole stacks from unmodified programs, at little cost, with no server.
#[derive(Parser)]
#[command(name = "pilotlight", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Say more; -vv adds the BPF programs' own diagnostics
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 900)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Profile until the command ends, -d passes or Ctrl-C, then write the files
    Record(record::Arguments),
    /// Profile for ever: keep history and serve it over HTTP
    Agent(agent::Arguments),
}

mod status {
    pub const FAILURE: u8 = 1;
    pub const USAGE: u8 = 2;
    /// With a command, as `timeout` has them.
    pub const PROFILING_FAILED: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
    pub const SIGNAL_BASE: u8 = 128;
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::start(cli.verbose);
    let (result, has_command) = match cli.command {
        Command::Record(arguments) => (record::run(&arguments), arguments.sampling.has_command()),
        Command::Agent(arguments) => (agent::run(&arguments), arguments.sampling.has_command()),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        logging::say(&format!("error: {}", problem::explain(&error)));
        match error.downcast_ref::<launch::LaunchFailure>() {
            Some(failure) => failure.status,
            None if problem::find(&error).is_some_and(|problem| problem.is_usage) => status::USAGE,
            None if has_command => status::PROFILING_FAILED,
            None => status::FAILURE,
        }
    }))
}

fn block_on(work: impl Future<Output = anyhow::Result<u8>>) -> anyhow::Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(8)
        .build()?;
    let status = runtime.block_on(work);
    // A query or a read that is still going must not hold up the exit.
    runtime.shutdown_background();
    status
}
