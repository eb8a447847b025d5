//! What ten seconds of 38-frame samples cost outside the profiled program: CPU time against
//! `perf record --call-graph dwarf` plus `perf script`, memory, and the wait for the first sample.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::process::{Process, Usage};
use super::report::Figure;
use super::{Bench, FramePointers, HERTZ, fdinfo};

const REPEATS: usize = 3;
const SECONDS: u64 = 10;
const MEBIBYTE: f64 = 1024.0 * 1024.0;

struct Repeat {
    ours: Usage,
    map_bytes: u64,
    first_sample_ms: f64,
    perf: [Usage; 2],
}

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let repeats = (0..REPEATS).map(|_| repeat(bench)).collect::<Result<Vec<_>>>()?;
    let figure = |name, unit, value: &dyn Fn(&Repeat) -> f64| {
        Figure::new(name, unit, repeats.iter().map(value))
    };
    let cpu = |usage: &Usage| usage.user_seconds + usage.system_seconds;
    let perf_cpu = |run: &Repeat| run.perf.iter().map(cpu).sum::<f64>();
    let perf_user = |run: &Repeat| run.perf.iter().map(|usage| usage.user_seconds).sum::<f64>();
    let resident = |run: &Repeat| run.ours.peak_resident_bytes as f64 / MEBIBYTE;
    let maps = |run: &Repeat| run.map_bytes as f64 / MEBIBYTE;
    Ok(vec![
        figure("pilotlight's CPU, user and system", "s", &|run| cpu(&run.ours)),
        figure("perf's CPU, user and system", "s", &perf_cpu),
        figure("pilotlight / perf", "times", &|run| cpu(&run.ours) / perf_cpu(run))
            .at_most(1.0 / 3.0),
        figure("pilotlight / perf, user mode alone", "times", &|run| {
            run.ours.user_seconds / perf_user(run)
        }),
        figure("peak RSS", "MiB", &resident),
        figure("BPF maps", "MiB", &maps),
        figure("peak RSS plus BPF maps", "MiB", &|run| resident(run) + maps(run)).at_most(64.0),
        figure("launch to first sample", "ms", &|run| run.first_sample_ms).at_most(300.0),
    ])
}

/// Both attach to a running workload, so that its CPU time is not counted as theirs.
fn repeat(bench: &Bench) -> Result<Repeat> {
    let workload = bench.start_workload(FramePointers::Omitted)?;
    let seconds = SECONDS.to_string();

    let record =
        Process::spawn(bench.record(&workload).args(["-d", &seconds, "--stats", "stats.json"]))?;
    sleep(Duration::from_secs(SECONDS - 1));
    let map_bytes = fdinfo::map_bytes(record.pid())?;
    let ours = record.finish()?;
    let stats: Value = serde_json::from_slice(&fs::read(bench.folder.join("stats.json"))?)?;
    let first_sample_ms =
        stats["first_sample_ms"].as_f64().context("pilotlight took no samples")?;

    let perf = || {
        let mut perf = Command::new("perf");
        perf.current_dir(&bench.folder);
        perf
    };
    let perf_record = Process::spawn(
        perf()
            .args(["record", "--no-buildid-cache", "--call-graph", "dwarf", "-e", "cpu-clock"])
            .args(["-F", &HERTZ.to_string(), "-p", &workload.pid().to_string()])
            .args(["-o", "perf.data", "--", "sleep", &seconds]),
    )?
    .finish()?;
    drop(workload);
    let perf_script = Process::spawn(perf().args(["script", "-i", "perf.data"]))?.finish()?;
    Ok(Repeat { ours, map_bytes, first_sample_ms, perf: [perf_record, perf_script] })
}
