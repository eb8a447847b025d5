//! What every language runtime must do, whatever its frames look like.

use super::agent::Agent;
use super::folded::Profile;
use super::host::pilotlight;
use super::process::{Process, run};
use super::scratch::Scratch;

/// What `doctor` says of the process's runtime.
pub fn diagnosis(process: &Process) -> String {
    let found = run(pilotlight().args(["doctor", "-p", &process.pid()])).stdout;
    let line = found.lines().find(|line| line.starts_with("ok    runtime"));
    line.unwrap_or_else(|| panic!("{found}")).to_owned()
}

/// For a process that is busy in `leaf`. Returns what the agent stored of it.
pub fn assert_reaches_everything(process: &Process, runtime: &str, leaf: &str) -> Profile {
    let diagnosis = diagnosis(process);
    assert!(diagnosis.contains(runtime), "{diagnosis}");

    let data = Scratch::new();
    let agent =
        Agent::start_in(data.folder(), &["-F", "199", "--window", "200ms", "-p", &process.pid()]);
    let label = format!(r#"function="{leaf}""#);
    agent.await_metrics(|metrics| {
        metrics.sum("pilotlight_function_cpu_seconds_total", &[&label]) > 0.5
    });
    agent.stop();
    let stored = run(pilotlight().args(["query", "--data-dir", data.folder(), "-o", "-"]));
    Profile::parse(&stored.assert_status(0).stdout)
}
