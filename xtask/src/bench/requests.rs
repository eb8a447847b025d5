//! What the labels of requests cost: BPF time against the same program with none read, and a week
//! of history in which every sample has a new trace.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::bpf_time;
use super::history::{Week, agent_peaks};
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers, MEBIBYTE};
use crate::command::Checked;
use crate::{cargo, gcc, install};

const REPEATS: usize = 9;
const WORKLOADS: &str = "profiler-user/tests/workloads";

pub fn of_samples(bench: &Bench) -> Result<Vec<Figure>> {
    install::packages(&["golang-go"])?;
    let _statistics = bpf_time::enable_statistics()?;
    let [of_c, of_go, of_old_go] =
        ["requests", "requests-go", "requests-old-go"].map(|name| bench.folder.join(name));
    gcc::compile(
        &format!("{WORKLOADS}/requests.c"),
        &["-pthread", "-rdynamic", "-DBUILT_IN"],
        &of_c,
    )?;
    for (go, program) in [("go", &of_go), ("/usr/bin/go", &of_old_go)] {
        let source = cargo::workspace().join(WORKLOADS).join("requests.go");
        Command::new(go)
            .env_remove("GOROOT")
            .args(["build", "-o"])
            .arg(program)
            .arg(source)
            .run()?;
    }
    let deep = bench.compile("deep", FramePointers::Omitted)?;
    let programs: [(&str, &Path, &[&str], f64); 4] = [
        ("C with both kinds of context", &of_c, &["steady", "600000"], 1.0),
        ("Go with three labels", &of_go, &["600000"], 1.0),
        ("Debian's Go with three labels", &of_old_go, &["600000"], 1.0),
        ("a process without labels", &deep, &["25", "600000"], 0.1),
    ];
    let mut figures = Vec::new();
    for (name, program, arguments, goal) in programs {
        let process = Process::spawn(Command::new(program).args(arguments))?;
        let time = |options: &[&str]| {
            bpf_time::microseconds_per_sample(bench, options, &process, bpf_time::FASTEST)
        };
        let pair = |turn: usize| {
            let mut times = [0.0; 2];
            // Each goes first in turn.
            for index in [turn % 2, 1 - turn % 2] {
                times[index] = time([&[][..], &["--drop-label=*"]][index])?;
            }
            Ok((times[0], times[1]))
        };
        let pairs = (0..REPEATS).map(pair).collect::<Result<Vec<_>>>()?;
        figures.extend([
            Figure::new(&format!("BPF time, {name}"), "µs", pairs.iter().map(|(read, _)| *read)),
            Figure::new(
                "  more than with none read",
                "µs",
                pairs.iter().map(|(read, unread)| read - unread),
            )
            .at_most(goal),
        ]);
    }
    Ok(figures)
}

pub fn of_week(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for cores in [64, 2] {
        let (week, one) = (Week::replay(bench, &format!("--traced={cores}"))?, Figure::one);
        let find = |index: usize| -> Result<f64> {
            let (trace, start) =
                (week.figures["traces"][index].as_str().unwrap_or_default(), Instant::now());
            let mut query = bench.command();
            let folded = query
                .args(["query", "-o", "-", "--match", &format!("trace_id={trace}"), "--data-dir"])
                .arg(&week.folder)
                .read()?;
            ensure!(
                folded.lines().count() == 1,
                "the trace {trace} has one sample, and gave: {folded}"
            );
            Ok(start.elapsed().as_secs_f64() * 1e3)
        };
        let times = (0..REPEATS).map(find).collect::<Result<Vec<_>>>()?;
        figures.extend([
            one(
                &format!("{cores} cores: the week on disk"),
                "MiB",
                week.number("/disk_bytes") / MEBIBYTE,
            )
            .at_most(1024.0),
            one("  kept as windows", "h", week.number("/tier_hours/0")),
            one("  kept as minutes", "h", week.number("/tier_hours/1")).at_least(24.0),
            one("  kept as hours", "h", week.number("/tier_hours/3")).at_least(168.0),
            one("  a day's samples that lack some callers", "%", week.pruned_percent(bench)?[0]),
            one("  CPU to draw and store an hour", "s", week.number("/hour_cpu_seconds")),
            one(
                "  writer's peak memory, last hour",
                "MiB",
                week.number("/writer_bytes/1") / MEBIBYTE,
            ),
            one("  series of the CPU metric, by tenant", "", week.number("/series"))
                .at_most(2.0 * (100.0 + 2.0 * 16.0)),
            Figure::new("  finding a trace", "ms", times).at_most(200.0),
            one("  agent's peak RSS under queries", "MiB", agent_peaks(bench, &week, 2)?[1])
                .at_most(100.0),
        ]);
    }
    Ok(figures)
}
