//! `pilotlight stacks`

use std::sync::Arc;
use std::time::Duration;

use agent::{Config, Run};
use anyhow::Result;
use capture::Target;
use engine::{Asked, Outlets, parse_event};
use model::{Counts, Event, Hiding, Pid, problem};

use super::frames::TableFrames;
use super::logging::say;
use super::{output, summary};
use crate::{report, sudo};

/// The clock needs a moment to catch the threads that run.
const LEAST_TIME: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(mut_arg("show_idle", |option| option.hide(true)))]
pub struct Arguments {
    /// The processes to look at, with their children
    #[arg(short, long, required = true, value_name = "PID,...", value_delimiter = ',', value_parser = clap::value_parser!(Pid).range(1..=i32::MAX.into()))]
    pid: Vec<Pid>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    frames: TableFrames,
    /// Run pilotlight again through sudo
    #[arg(long)]
    sudo: bool,
    #[arg(long, hide = true)]
    caller_environment: Option<std::path::PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    if arguments.sudo
        && arguments.caller_environment.is_none()
        && !rustix::process::geteuid().is_root()
    {
        return sudo::run_again();
    }
    let target = Target::Processes(arguments.pid.clone());
    let mut config =
        Config { target: target.clone(), duration: Some(LEAST_TIME), ..Config::recording() };
    config.engine.events.extend(parse_event(
        Event::WALL,
        Asked { frequency: config.usual_frequency, count: None, precise: 0 },
    ));
    config.engine.tuning.is_census = true;
    let counts = Arc::new(Counts::default());
    agent::block_on(async {
        let (census, _) = Run::start(config, Outlets::default(), counts.clone())?
            .until_end(None, || true)
            .await?;
        if census.is_empty() {
            return Err(problem(
                format!("{target} showed no thread"),
                "check that it still runs, and is no kernel thread",
            ));
        }
        let shown =
            census.hiding(Hiding { under_waits: false, idle: false, ..arguments.frames.hiding() });
        output::print(&if arguments.json {
            format!("{:#}", report::threads_json(&shown))
        } else {
            report::threads_text(&shown)
        })?;
        census.wait_notes(Default::default()).iter().for_each(|note| log::warn!("{note}"));
        if counts.total_lost() > 0 {
            say(&summary::counts_in_full(&counts));
        }
        Ok(0)
    })
}
