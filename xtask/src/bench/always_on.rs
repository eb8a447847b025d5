//! What the agent costs with every core busy: at its defaults, and under half of what it needs.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::agent::Agent;
use super::bpf_time;
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers};
use super::workloads::Workload;

const REPEATS: usize = 3;
/// One window, so that each span holds the closing and storing of one.
const SPAN: Duration = Duration::from_secs(10);

struct Span {
    host_percent: f64,
    mebibytes: f64,
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Spans after a first one, in which the agent starts and learns; and the ratio of the CPU time
/// that it reports to what the kernel charged.
fn watch(bench: &Bench, workload: Workload, options: &[&str]) -> Result<(Vec<Span>, f64)> {
    let agent = Agent::start(bench, "always-on", options)?;
    let script = workload.script(bench, FramePointers::Omitted)?;
    let script = match workload {
        Workload::Steady => format!("for _ in $(seq {}); do {script} & done; wait", cores()),
        _ => script,
    };
    let mut command = agent.watched(Path::new("sh"));
    let work = Process::spawn(command.args(["-ec", &format!("while :; do {script}; done")]))?;
    sleep(SPAN);
    let span = |_| {
        let (start, cpu_before) = (Instant::now(), agent.cpu_seconds()?);
        let mut mebibytes = 0.0;
        for _ in 0..20 {
            sleep(SPAN / 20);
            mebibytes += agent.holdings().map(|held| held.resident + held.maps)? / 20.0;
        }
        let cpu = (agent.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
        Ok(Span { host_percent: 100.0 * cpu / cores() as f64, mebibytes })
    };
    let spans = (0..REPEATS).map(span).collect::<Result<_>>()?;
    drop(work);
    agent.end_watched()?;
    sleep(Duration::from_secs(1));
    Ok((spans, agent.reported_cpu_seconds()? / agent.charged_cpu_seconds()?))
}

pub fn at_defaults(bench: &Bench) -> Result<Vec<Figure>> {
    let _statistics = bpf_time::enable_statistics()?;
    let mut figures = Vec::new();
    for (workload, most_cpu, most_memory) in
        [(Workload::Steady, 0.1, 32.0), (Workload::Build, 0.5, 64.0)]
    {
        let ((spans, _), name) = (watch(bench, workload, &[])?, workload.name());
        let cpu = spans.iter().map(|span| span.host_percent);
        figures.push(Figure::new(&format!("{name}: CPU, of the host"), "%", cpu).at_most(most_cpu));
        let memory = spans.iter().map(|span| span.mebibytes);
        let memory = Figure::new(&format!("{name}: RSS plus maps"), "MiB", memory);
        figures.push(memory.at_most(most_memory));
    }
    Ok(figures)
}

pub fn under_budget(bench: &Bench) -> Result<Vec<Figure>> {
    let _statistics = bpf_time::enable_statistics()?;
    let run = |cpu: &str, memory: &str| {
        watch(bench, Workload::Build, &["-F", "499", "--max-cpu", cpu, "--max-memory", memory])
    };
    let (free, _) = run("100%", "256MiB")?;
    let half = |value: fn(&Span) -> f64| free.iter().map(value).sum::<f64>() / REPEATS as f64 / 2.0;
    let (cpu, memory) = (half(|span| span.host_percent), half(|span| span.mebibytes));
    let (short_of_cpu, totals) = run(&format!("{cpu}%"), "256MiB")?;
    let (short_of_memory, more_totals) = run("100%", &format!("{memory}MiB"))?;
    let errors = [totals, more_totals].map(|ratio| 100.0 * (ratio - 1.0).abs());
    let cpu_used = short_of_cpu.iter().map(|span| span.host_percent / cpu);
    let memory_used = short_of_memory.iter().map(|span| span.mebibytes / memory);
    Ok(vec![
        Figure::one("--max-cpu, half of the need", "%", cpu),
        Figure::new("CPU used / budget", "times", cpu_used).at_most(1.2),
        Figure::one("--max-memory, half of the need", "MiB", memory),
        Figure::new("memory used / budget", "times", memory_used).at_most(1.2),
        Figure::new("error of CPU totals", "%", errors).at_most(5.0),
    ])
}
