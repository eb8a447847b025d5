//! What memory adds to the cost of the agent, on a Go service with a large heap profile.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::agent::Agent;
use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::{cargo, install};

const SETTLING: Duration = Duration::from_secs(30);
/// Several readings, however far apart their cost puts them.
const SPAN: Duration = Duration::from_secs(60);
const REPEATS: usize = 3;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    install::packages(&["golang-go"])?;
    let (program, source) = (
        bench.folder.join("buckets"),
        cargo::workspace().join("profiler-user/tests/workloads/buckets.go"),
    );
    Command::new("go").args(["build", "-o"]).args([&program, &source]).run()?;
    let agents = [
        Agent::start(bench, "with-memory", &[])?,
        Agent::start(bench, "without-memory", &["-e", "cpu-clock,wall"])?,
    ];
    let _services = agents
        .iter()
        .map(|agent| Process::spawn(&mut agent.cgroup.command(&program)))
        .collect::<Result<Vec<_>>>()?;
    sleep(SETTLING);
    let more = || Ok::<_, anyhow::Error>(agents[0].cpu_seconds()? - agents[1].cpu_seconds()?);
    let span = |_| {
        let (start, before) = (Instant::now(), more()?);
        sleep(SPAN);
        Ok(100.0 * (more()? - before) / start.elapsed().as_secs_f64())
    };
    let percents = (0..REPEATS).map(span).collect::<Result<Vec<_>>>()?;
    ensure!(
        agents[0].get("/api/v1/profile?event=heap")?.contains("main.descend"),
        "the agent has no heap"
    );
    Ok(vec![
        Figure::new("65,536 buckets: more CPU, of a core", "%", percents).at_most(0.05),
        Figure::one("more memory", "MiB", agents[0].holdings()?.own - agents[1].holdings()?.own),
    ])
}
