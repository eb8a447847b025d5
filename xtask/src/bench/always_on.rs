//! What the agent costs on busy hosts: at its defaults, and under half of what it needs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::agent::Agent;
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers};
use super::workloads::Workload;
use super::{bpf_time, mixed_host};

const REPEATS: usize = 3;
/// The agent's CPU counts from the end of its first, in which it starts. Its memory counts from launch.
const WINDOW: Duration = Duration::from_secs(10);
const SERVICES: usize = 300;

#[derive(Clone, Copy)]
enum Host {
    Mixed,
    Steady,
    Build,
    Storm,
    Crowded,
}

/// Of one life of an agent.
struct Cost {
    host_percent: f64,
    peak_mebibytes: f64,
    throttled_seconds: f64,
    /// The CPU time that it reports, over what the kernel charged.
    totals: f64,
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn watch(bench: &Bench, host: Host, options: &[&str]) -> Result<Cost> {
    let script = |workload: Workload| workload.script(bench, FramePointers::Omitted);
    let on_each_core =
        |script: String| format!("for _ in $(seq {}); do ({script}) & done; wait", cores());
    let script = match host {
        Host::Mixed => None,
        Host::Steady => Some(on_each_core(script(Workload::Steady)?)),
        Host::Build => Some(script(Workload::Build)?),
        Host::Storm => Some(on_each_core(script(Workload::Storm)?)),
        Host::Crowded => {
            // At the agent's own priority they would starve it, which would flatter its cost.
            let service =
                format!("OTEL_SERVICE_NAME=service-$n nice -n 19 {}", script(Workload::Steady)?);
            Some(format!("for n in $(seq {SERVICES}); do {service} & done; wait"))
        }
    };
    let agent = Agent::start(bench, "always-on", options)?;
    let shell = || {
        let mut shell = agent.cgroup.command("sh");
        shell.current_dir(&bench.folder);
        shell
    };
    let span = |length: Duration| -> Result<[f64; 2]> {
        let first_peak = agent.peak_mebibytes(WINDOW)?;
        let (start, cpu_before) = (Instant::now(), agent.cpu_seconds()?);
        let peak = agent.peak_mebibytes(length)?.max(first_peak);
        let cpu = (agent.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
        Ok([100.0 * cpu / cores() as f64, peak])
    };
    let [host_percent, peak_mebibytes] = match script {
        None => mixed_host::beside(shell, || span(mixed_host::SERVICE_LIFE))?,
        Some(script) => {
            let _work =
                Process::spawn(shell().args(["-ec", &format!("while :; do {script}; done")]))?;
            span(2 * WINDOW)?
        }
    };
    agent.cgroup.end_all()?;
    sleep(Duration::from_secs(1));
    Ok(Cost {
        host_percent,
        peak_mebibytes,
        throttled_seconds: agent.metric("pilotlight_over_budget_seconds_total")?,
        totals: agent.reported_cpu_seconds()? / agent.cgroup.cpu_seconds()?,
    })
}

fn repeated(bench: &Bench, host: Host, options: &[&str]) -> Result<Vec<Cost>> {
    let _statistics = bpf_time::enable_statistics()?;
    (0..REPEATS).map(|_| watch(bench, host, options)).collect()
}

/// The goals are a percentage of the host, and MiB.
fn at_defaults(bench: &Bench, name: &str, host: Host, goals: [f64; 2]) -> Result<Vec<Figure>> {
    let costs = repeated(bench, host, &[])?;
    let figure = |what: &str, unit, value: fn(&Cost) -> f64| {
        Figure::new(&format!("{name}: {what}"), unit, costs.iter().map(value))
    };
    Ok(vec![
        figure("CPU, of the host", "%", |cost| cost.host_percent).at_most(goals[0]),
        figure("peak memory", "MiB", |cost| cost.peak_mebibytes).at_most(goals[1]),
        figure("throttled", "s", |cost| cost.throttled_seconds).at_most(0.0),
    ])
}

pub fn mixed(bench: &Bench) -> Result<Vec<Figure>> {
    mixed_host::build(&bench.folder)?;
    at_defaults(bench, "mixed host", Host::Mixed, [0.3, 64.0])
}

pub fn steady_and_build(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = at_defaults(bench, "steady service", Host::Steady, [0.1, 32.0])?;
    figures.extend(at_defaults(bench, "cargo build", Host::Build, [0.5, 64.0])?);
    Ok(figures)
}

pub fn storm_and_crowd(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = at_defaults(bench, "short processes", Host::Storm, [1.0, 64.0])?;
    figures.extend(at_defaults(bench, "300 services", Host::Crowded, [1.0, 64.0])?);
    Ok(figures)
}

pub fn under_budget(bench: &Bench) -> Result<Vec<Figure>> {
    let options = |cpu, memory| ["-F", "499", "--max-cpu", cpu, "--max-memory", memory];
    let _statistics = bpf_time::enable_statistics()?;
    let free = watch(bench, Host::Build, &options("100%", "256MiB"))?;
    let (cpu, memory) = (free.host_percent / 2.0, free.peak_mebibytes / 2.0);
    let limits = [format!("{cpu}%"), format!("{memory}MiB")];
    let short_of_cpu = repeated(bench, Host::Build, &options(&limits[0], "256MiB"))?;
    let short_of_memory = repeated(bench, Host::Build, &options("100%", &limits[1]))?;
    let errors = short_of_cpu.iter().chain(&short_of_memory);
    let errors = errors.map(|cost| 100.0 * (cost.totals - 1.0).abs());
    let cpu_used = short_of_cpu.iter().map(|cost| cost.host_percent / cpu);
    let memory_used = short_of_memory.iter().map(|cost| cost.peak_mebibytes / memory);
    Ok(vec![
        Figure::one("--max-cpu, half of the need", "%", cpu),
        Figure::new("CPU used / budget", "times", cpu_used).at_most(1.2),
        Figure::one("--max-memory, half of the need", "MiB", memory),
        Figure::new("peak memory / budget", "times", memory_used).at_most(1.0),
        Figure::new("error of CPU totals", "%", errors).at_most(5.0),
    ])
}
