//! What Python's frames cost: BPF time against a native stack as deep, CPU against py-spy, and memory.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::process::{Process, Usage};
use super::report::Figure;
use super::{Bench, FramePointers, HERTZ, MEBIBYTE, bpf_time};
use crate::runtimes;

const REPEATS: usize = 3;
const DEPTH: usize = 30;
const SECONDS: &str = "10";
const PROCESSES: usize = 16;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let (_statistics, tools) = (bpf_time::enable_statistics()?, runtimes::python_tools()?);
    // Distinct functions, as frames of one function share their reads.
    let calls = (2..DEPTH).map(|depth| format!("def f{depth}(): f{}()\n", depth - 1));
    let script = bench.folder.join("deep.py");
    fs::write(
        &script,
        format!("def f1():\n  while True: pass\n{}f{}()", calls.collect::<String>(), DEPTH - 1),
    )?;
    let python = || Process::spawn(Command::new(tools.join("python")).arg(&script));
    let cpu = |usage: Usage| usage.user_seconds + usage.system_seconds;

    let repeat = |_| -> Result<[f64; 5]> {
        let native = Command::new(bench.compile("deep", FramePointers::Omitted)?);
        let native = Process::spawn({ native }.args([&(DEPTH - 5).to_string(), "600000"]))?;
        let native_time = bpf_time::microseconds_per_sample(bench, "auto", native, bpf_time::FAST)?;
        let python_time =
            bpf_time::microseconds_per_sample(bench, "auto", python()?, bpf_time::FAST)?;

        let workload = python()?;
        let ours =
            Process::spawn(bench.record(&workload, HERTZ).args(["-d", SECONDS]))?.finish()?;
        let mut py_spy = Command::new(tools.join("py-spy"));
        py_spy.args([
            "record",
            "--format",
            "raw",
            "--duration",
            SECONDS,
            "--rate",
            &HERTZ.to_string(),
        ]);
        py_spy
            .args(["--pid", &workload.pid().to_string(), "--output"])
            .arg(bench.folder.join("py-spy.txt"));
        let theirs = Process::spawn(&mut py_spy)?.finish()?;

        let others = (0..PROCESSES).map(|_| python()).collect::<Result<Vec<_>>>()?;
        sleep(Duration::from_secs(1));
        let mut record = bench.record(&workload, HERTZ);
        record.args(others.iter().map(|other| format!("--pid={}", other.pid())));
        let all = Process::spawn(record.args(["-d", "3"]))?.finish()?;
        let growth =
            (all.peak_resident_bytes as f64 - ours.peak_resident_bytes as f64) / PROCESSES as f64;
        Ok([python_time, native_time, cpu(ours), cpu(theirs), growth / MEBIBYTE])
    };
    let repeats = (0..REPEATS).map(repeat).collect::<Result<Vec<_>>>()?;
    let figure = |name, unit, value: fn(&[f64; 5]) -> f64| {
        Figure::new(name, unit, repeats.iter().map(value))
    };
    Ok(vec![
        figure("BPF time, 30 Python frames", "µs", |run| run[0]),
        figure("BPF time, 30 native frames", "µs", |run| run[1]),
        figure("Python / native", "times", |run| run[0] / run[1]).at_most(2.0),
        figure("pilotlight's CPU", "s", |run| run[2]),
        figure("py-spy's CPU", "s", |run| run[3]),
        figure("pilotlight / py-spy", "times", |run| run[2] / run[3]).at_most(0.1),
        figure("RSS for each further process", "MiB", |run| run[4]).at_most(5.0),
    ])
}
