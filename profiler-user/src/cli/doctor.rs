//! `pilotlight doctor`

use std::ffi::OsString;
use std::fmt::Write;
use std::sync::Arc;

use agent::{Config, Run, status};
use anyhow::Result;
use clap::{Args, FromArgMatches};
use engine::Outlets;

use super::output;
use super::sampling::Sampling;
use crate::doctor::{self, Check, Status};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Also say what this process runs, and what its stacks will show
    #[arg(short, long, value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let of_process = arguments.pid.map(doctor::examine_process).transpose()?;
    let mut checks = doctor::examine();
    checks.push(self_test().map_or_else(
        |error| Check::of_error("self_test", Status::Fail, &error),
        |found| Check::ok("self_test", found),
    ));
    checks.extend(of_process.into_iter().flatten());
    let is_ok = checks.iter().all(|check| check.status != Status::Fail);
    let json = || format!("{:#}", serde_json::json!({ "ok": is_ok, "checks": checks }));
    output::print(&if arguments.json { json() } else { report(&checks, is_ok) })?;
    Ok(if is_ok { 0 } else { status::FAILURE })
}

/// Records a second of our own workload, as `record` would.
fn self_test() -> Result<String> {
    let options =
        ["doctor", "--as-root", "--max-debug-info", "0", "-F", "199", "--"].map(OsString::from);
    let command = [std::env::current_exe()?.into(), doctor::WORKLOAD_COMMAND.into()];
    let parser = Sampling::augment_args(clap::Command::new("doctor"));
    let matches = parser.try_get_matches_from(options.into_iter().chain(command))?;
    let sampling = Sampling::from_arg_matches(&matches)?;
    agent::block_on(async {
        let run =
            Run::start(sampling.over(Config::recording())?, Outlets::default(), Arc::default())?;
        let (profile, ender) = run.until_end(None, || true).await?;
        ender.status().await;
        doctor::check_profile(&profile)
    })
}

fn report(checks: &[Check], is_ok: bool) -> String {
    let mut text = String::new();
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Warn => "warn",
            Status::Fail => "FAIL",
        };
        let found = model::text::printable(&check.found);
        let _ = writeln!(text, "{status:<5} {:<20} {found}", check.name);
        if let Some(fix) = &check.fix {
            let _ = writeln!(text, "{:<26} fix: {fix}", "");
        }
    }
    let verdict = if is_ok { "can be profiled" } else { "cannot be profiled yet" };
    format!("{text}\nThis host {verdict}.")
}
