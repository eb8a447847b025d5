//! What crowds that only wait add to the cost of the default agent.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::agent::Agent;
use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::{cargo, gcc, install};

/// Each thread is read once, and the pace follows the cost with some delay.
const SETTLING: Duration = Duration::from_secs(40);
/// Whole windows, and several looks at the largest crowd.
const SPAN: Duration = Duration::from_secs(20);
const REPEATS: usize = 3;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    install::packages(&["golang-go"])?;
    let (threads, goroutines) = (bench.folder.join("sleepers"), bench.folder.join("parked"));
    gcc::compile("profiler-user/tests/workloads/sleepers.c", &["-pthread"], &threads)?;
    let source = cargo::workspace().join("profiler-user/tests/workloads/parked.go");
    Command::new("go").args(["build", "-o"]).args([&goroutines, &source]).run()?;
    let mut figures = Vec::new();
    // Every pass goes over all the host's threads, so those come last, and alone.
    let [few_goroutines, many_goroutines, few_threads] =
        watch(bench, [(&goroutines, "10"), (&goroutines, "100000"), (&threads, "10")])?;
    let [many_threads] = watch(bench, [(&threads, "10000")])?;
    for (name, few, many) in [
        ("10,000 threads", few_threads, many_threads),
        ("100,000 goroutines", few_goroutines, many_goroutines),
    ] {
        let usual = few.iter().sum::<f64>() / REPEATS as f64;
        figures.push(Figure::new(&format!("10 in place of {name}: CPU, of a core"), "%", few));
        figures.push(
            Figure::new(&format!("{name}: more"), "%", many.iter().map(|it| it - usual))
                .at_most(0.1),
        );
    }
    Ok(figures)
}

/// Each crowd has an agent of its own. Gives that agent's percentage of a core in each span.
fn watch<const N: usize>(bench: &Bench, crowds: [(&Path, &str); N]) -> Result<[Vec<f64>; N]> {
    let mut running = Vec::new();
    for (index, (program, size)) in crowds.into_iter().enumerate() {
        let agent = Agent::start(bench, &format!("sleepers-{index}"), &[])?;
        let crowd = Process::spawn(agent.cgroup.command(program).arg(size).stdin(Stdio::piped()))?;
        running.push((crowd, agent));
    }
    sleep(SETTLING);
    let used = || running.iter().map(|(_, agent)| agent.cpu_seconds()).collect::<Result<Vec<_>>>();
    let mut percents = [const { Vec::new() }; N];
    for _ in 0..REPEATS {
        let (start, before) = (Instant::now(), used()?);
        sleep(SPAN);
        for (index, after) in used()?.into_iter().enumerate() {
            percents[index].push(100.0 * (after - before[index]) / start.elapsed().as_secs_f64());
        }
    }
    Ok(percents)
}
