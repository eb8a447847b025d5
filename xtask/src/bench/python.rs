//! What Python's frames cost: BPF time against a native stack as deep, CPU against py-spy, and memory.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::languages::{DEPTH, against_native, growth_in_mebibytes};
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, HERTZ};
use crate::runtimes;

const REPEATS: usize = 3;
const SECONDS: &str = "10";

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    // Distinct functions, as frames of one function share their reads.
    let calls = (2..DEPTH).map(|depth| format!("def f{depth}(): f{}()\n", depth - 1));
    let calls: String = calls.collect();
    let script = bench.folder.join("deep.py");
    fs::write(&script, format!("def f1():\n  while True: pass\n{calls}f{}()", DEPTH - 1))?;
    let mut figures = bpf_times(bench, &script)?;
    figures.extend(cpu_and_memory(bench, &script)?);
    Ok(figures)
}

fn bpf_times(bench: &Bench, script: &Path) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for version in runtimes::PYTHONS {
        let python = runtimes::python(version)?.join("bin/python3");
        let start = || Process::spawn(Command::new(&python).arg(script));
        figures.extend(against_native(bench, &format!("Python {version}"), start)?);
    }
    Ok(figures)
}

fn cpu_and_memory(bench: &Bench, script: &Path) -> Result<Vec<Figure>> {
    let tools = runtimes::python_tools()?;
    let python = || Process::spawn(Command::new(tools.join("python")).arg(script));
    let repeat = |_| -> Result<[f64; 3]> {
        let workload = python()?;
        let ours = Process::run(bench.record(&workload, HERTZ).args(["-d", SECONDS]))?;
        let mut py_spy = Command::new(tools.join("py-spy"));
        py_spy.args(["record", "--format", "raw", "--duration", SECONDS]);
        py_spy.args(["--rate", &HERTZ.to_string(), "--pid", &workload.pid().to_string()]);
        py_spy.arg("--output").arg(bench.folder.join("py-spy.txt"));
        let theirs = Process::run(&mut py_spy)?;

        Ok([ours.cpu_seconds, theirs.cpu_seconds, growth_in_mebibytes(bench, python)?])
    };
    let repeats = (0..REPEATS).map(repeat).collect::<Result<Vec<_>>>()?;
    let figure = |name, unit, value: fn(&[f64; 3]) -> f64| {
        Figure::new(name, unit, repeats.iter().map(value))
    };
    Ok(vec![
        figure("pilotlight's CPU", "s", |run| run[0]),
        figure("py-spy's CPU", "s", |run| run[1]),
        figure("pilotlight / py-spy", "times", |run| run[0] / run[1]).at_most(0.1),
        figure("RSS for each further process", "MiB", |run| run[2]).at_most(5.0),
    ])
}
