//! The command line, one file a command: parse, wire the stages together, print.

mod agents;
mod annotate;
mod budget_options;
mod config;
mod convert;
mod diff;
mod doctor;
mod event_options;
mod events;
mod files;
mod frames;
mod logging;
mod mcp;
mod narrowing;
mod output;
mod push_options;
mod query;
mod question;
mod record;
mod recordings;
mod sampler;
mod sampling;
mod scope_options;
mod server_options;
mod service;
mod source;
mod stacks;
mod streams;
mod summary;
mod top;
mod view;

use std::process::ExitCode;

use agent::{LaunchFailure, status};
use clap::{CommandFactory, Parser, Subcommand};
use model::{explain, find_problem};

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
    Agent(service::Arguments),
    /// Read history or files: the top functions, callers, a timeline or a profile
    Query(query::Arguments),
    /// Show a function's source lines, with their shares
    Annotate(annotate::Arguments),
    /// Compare two files, two time ranges or two versions
    Diff(diff::Arguments),
    /// Merge and convert profiles
    Convert(convert::Arguments),
    /// Open profiles in the web page
    View(view::Arguments),
    /// Show the hottest functions, live, in the terminal
    Top(top::Arguments),
    /// Print what every thread and task of a process is doing now, without stopping it
    Stacks(stacks::Arguments),
    /// Answer an assistant over the Model Context Protocol, on standard input and output
    Mcp(mcp::Arguments),
    /// Write the library that a service preloads to have its heap profiled
    Sampler(sampler::Arguments),
    /// List the events that this host offers
    Events(events::Arguments),
    /// Say whether this host can be profiled, and how to fix what can't
    Doctor(doctor::Arguments),
    #[command(name = crate::doctor::WORKLOAD_COMMAND, hide = true)]
    SelfTestWorkload,
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
}

pub fn main() -> ExitCode {
    host::memory::tune_allocator();
    let cli = Cli::parse();
    logging::start(cli.verbose);
    let has_command = match &cli.command {
        Command::Record(arguments) => arguments.sampling.has_command(),
        Command::Agent(arguments) => arguments.sampling.has_command(),
        Command::Top(arguments) => arguments.sampling.has_command(),
        _ => false,
    };
    let result = match cli.command {
        Command::Record(arguments) => record::run(&arguments),
        Command::Agent(arguments) => service::run(arguments, Cli::command()),
        Command::Query(arguments) => query::run(&arguments),
        Command::Annotate(arguments) => annotate::run(&arguments),
        Command::Mcp(arguments) => mcp::run(arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Stacks(arguments) => stacks::run(&arguments),
        Command::Sampler(arguments) => sampler::run(&arguments),
        Command::Events(arguments) => events::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::SelfTestWorkload => Ok(u8::from(crate::doctor::workload() == 0)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pilotlight", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .map(|()| 0)
            .map_err(Into::into),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        logging::say(&format!("error: {}", explain(&error)));
        match error.downcast_ref::<LaunchFailure>() {
            Some(failure) => failure.status,
            None if find_problem(&error).is_some_and(|problem| problem.is_usage) => status::USAGE,
            None if has_command => status::PROFILING_FAILED,
            None => status::FAILURE,
        }
    }))
}
