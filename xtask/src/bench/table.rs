//! Each workload under each profiler, at 997 Hz: whole stacks, BPF time, CPU, memory and slow-down.
//! A profiler attaches to a waiting shell, so the work's own CPU time is not counted as its.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers, HERTZ, MEBIBYTE};
use super::workloads::Workload;
use super::{bpf_time, fdinfo};

const REPEATS: usize = 3;
const ATTACH_TIME: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Profiler {
    Auto,
    Fp,
    PerfFp,
    PerfDwarf,
}

const PROFILERS: [(Profiler, &str); 4] = [
    (Profiler::Auto, "pilotlight"),
    (Profiler::Fp, "`--unwind fp`"),
    (Profiler::PerfFp, "`perf -g`"),
    (Profiler::PerfDwarf, "perf, DWARF"),
];

#[derive(Default)]
struct Cost {
    whole_percent: f64,
    bpf_microseconds: f64,
    cpu_seconds: f64,
    mebibytes: f64,
    slow_down_percent: f64,
    first_sample_ms: f64,
}

type Column = fn(&Cost) -> f64;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let _statistics = bpf_time::enable_statistics()?;
    let columns: [(&str, usize, Column); 5] = [
        ("Whole, %", 1, |cost| cost.whole_percent),
        ("BPF a sample, µs", 1, |cost| cost.bpf_microseconds),
        ("CPU, s", 2, |cost| cost.cpu_seconds),
        ("RSS and maps, MiB", 0, |cost| cost.mebibytes),
        ("Slow-down, %", 0, |cost| cost.slow_down_percent),
    ];
    println!("| Workload | Profiler | {} |", columns.map(|(name, ..)| name).join(" | "));
    let mut goals = Vec::new();
    for workload in Workload::ALL {
        let repeats = (0..REPEATS).map(|_| repeat(bench, workload)).collect::<Result<Vec<_>>>()?;
        for (index, (profiler, name)) in PROFILERS.into_iter().enumerate() {
            let cells = columns.map(|(heading, digits, column)| match profiler {
                Profiler::PerfFp | Profiler::PerfDwarf if heading.starts_with("BPF") => {
                    String::new()
                }
                _ => Figure::new("", "", repeats.iter().map(|costs| column(&costs[index])))
                    .cell(digits),
            });
            println!("| {} | {name} | {} |", workload.name(), cells.join(" | "));
        }

        let figure = |name: &str, unit, value: &dyn Fn(&[Cost]) -> f64| {
            let values = repeats.iter().map(|costs| value(costs));
            Figure::new(&format!("{}: {name}", workload.name()), unit, values)
        };
        goals.push(figure("whole stacks", "%", &|costs| costs[0].whole_percent).at_least(99.5));
        if matches!(workload, Workload::Steady | Workload::Build) {
            let of_dwarf = if workload == Workload::Steady { 0.1 } else { 0.2 };
            for (peer, name, most) in
                [(2, "CPU / perf -g", 1.0), (3, "CPU / perf's DWARF", of_dwarf)]
            {
                let ratio = |costs: &[Cost]| costs[0].cpu_seconds / costs[peer].cpu_seconds;
                goals.push(figure(name, "times", &ratio).at_most(most));
            }
        }
        if workload == Workload::Steady {
            goals.push(figure("RSS plus maps", "MiB", &|costs| costs[0].mebibytes).at_most(64.0));
            let first_sample = figure("first sample", "ms", &|costs| costs[0].first_sample_ms);
            goals.push(first_sample.at_most(100.0));
        }
    }
    Ok(goals)
}

fn repeat(bench: &Bench, workload: Workload) -> Result<Vec<Cost>> {
    let alone = Waiting::start(&workload.script(bench, FramePointers::Omitted)?)?.run()?;
    let cost = |(profiler, _)| {
        let needs_them = matches!(profiler, Profiler::Fp | Profiler::PerfFp);
        let build = if needs_them { FramePointers::Kept } else { FramePointers::Omitted };
        let work = Waiting::start(&workload.script(bench, build)?)?;
        let (cost, seconds) = match profiler {
            Profiler::Auto => pilotlight(bench, work, "auto"),
            Profiler::Fp => pilotlight(bench, work, "fp"),
            Profiler::PerfFp => perf(bench, work, "fp"),
            Profiler::PerfDwarf => perf(bench, work, "dwarf"),
        }?;
        Ok(Cost { slow_down_percent: 100.0 * (seconds / alone - 1.0), ..cost })
    };
    PROFILERS.into_iter().map(cost).collect()
}

/// A shell that starts its work when its input closes.
struct Waiting(Process);

impl Waiting {
    fn start(script: &str) -> Result<Self> {
        let script = format!("read -r _ || true; {script}");
        Process::spawn(Command::new("sh").args(["-ec", &script]).stdin(Stdio::piped())).map(Self)
    }

    /// Returns how many seconds the work took.
    fn run(mut self) -> Result<f64> {
        let start = Instant::now();
        self.0.close_input();
        self.0.finish().map(|_| start.elapsed().as_secs_f64())
    }
}

fn pilotlight(bench: &Bench, work: Waiting, unwind: &str) -> Result<(Cost, f64)> {
    // A second target keeps it alive, so that the kernel can be asked about its programs.
    let keeper = Waiting::start("true")?;
    let mut command = bench.record(&work.0, HERTZ);
    command.args(["--unwind", unwind, "--stats", "stats.json", "-p", &keeper.0.pid().to_string()]);
    let record = Process::spawn(&mut command)?;
    sleep(ATTACH_TIME);
    let seconds = work.run()?;
    let bpf_ns = fdinfo::program_nanoseconds(record.pid())?;
    let map_bytes = fdinfo::map_bytes(record.pid())?;
    keeper.run()?;
    let usage = record.finish()?;

    let stats: Value = serde_json::from_slice(&fs::read(bench.folder.join("stats.json"))?)?;
    let number = |name: &str| stats[name].as_f64().with_context(|| format!("no {name} in {stats}"));
    let samples = number("samples")? + number("lost")?;
    let whole = match unwind {
        "auto" => number("samples")? - number("truncated")?,
        _ => rooted_in_folded(&bench.folder.join("profile.folded"))?,
    };
    let cost = Cost {
        whole_percent: 100.0 * whole / samples,
        bpf_microseconds: bpf_ns as f64 / 1000.0 / samples,
        cpu_seconds: usage.cpu_seconds,
        mebibytes: (usage.peak_resident_bytes + map_bytes) as f64 / MEBIBYTE,
        first_sample_ms: if unwind == "auto" { first_sample_ms(bench)? } else { 0.0 },
        ..Cost::default()
    };
    Ok((cost, seconds))
}

/// From launch, on a program that is already busy.
fn first_sample_ms(bench: &Bench) -> Result<f64> {
    let busy = bench.start_workload(FramePointers::Omitted)?;
    Process::run(bench.record(&busy, HERTZ).args(["-d", "20ms", "--stats", "stats.json"]))?;
    let stats: Value = serde_json::from_slice(&fs::read(bench.folder.join("stats.json"))?)?;
    stats["first_sample_ms"].as_f64().context("pilotlight took no samples")
}

fn perf(bench: &Bench, work: Waiting, call_graph: &str) -> Result<(Cost, f64)> {
    let mut command = Command::new("perf");
    command.current_dir(&bench.folder).args(["record", "--no-buildid-cache", "-e", "cpu-clock"]);
    command.args(["--call-graph", call_graph, "-F", &HERTZ.to_string(), "-o", "perf.data"]);
    let record = Process::spawn(command.args(["-p", &work.0.pid().to_string()]))?;
    sleep(ATTACH_TIME);
    let seconds = work.run()?;
    let record = record.finish()?;
    // Inlined frames would take it many times longer.
    let script = "exec perf script --no-inline -i perf.data >perf.txt";
    let script = Process::run(Command::new("sh").current_dir(&bench.folder).args(["-c", script]))?;

    let (mut whole, mut samples, mut root) = (0.0, 0.0, String::new());
    for line in BufReader::new(File::open(bench.folder.join("perf.txt"))?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line.is_empty() {
            samples += 1.0;
            whole += f64::from(root.split([' ', '+', '/', '(']).any(is_root));
        }
        root = line;
    }
    let peak_bytes = record.peak_resident_bytes.max(script.peak_resident_bytes);
    let cost = Cost {
        whole_percent: 100.0 * whole / samples,
        cpu_seconds: record.cpu_seconds + script.cpu_seconds,
        mebibytes: peak_bytes as f64 / MEBIBYTE,
        ..Cost::default()
    };
    Ok((cost, seconds))
}

/// The peers do not say whether a stack is whole, so any that ends in libc or the loader, or has
/// no user part, is taken to be.
fn is_root(word: &str) -> bool {
    let of_libc = ["__libc_start", "start_thread", "clone", "__clone", "libc.so"];
    let others = ["_start", "ld-linux", "_dl_", "[kernel"];
    of_libc.iter().chain(&others).any(|start| word.starts_with(start)) || word.ends_with("_[k]")
}

fn rooted_in_folded(path: &Path) -> Result<f64> {
    let text = fs::read_to_string(path)?;
    let rooted = text.lines().filter_map(|line| {
        let (stack, count) = line.rsplit_once(' ')?;
        let root = stack.split(';').skip(1).find(|frame| *frame != "[truncated]")?;
        is_root(root).then(|| count.parse::<f64>().ok())?
    });
    Ok(rooted.sum())
}
