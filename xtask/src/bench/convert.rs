//! How long a 400 MB `perf record --call-graph dwarf` file of 38-frame samples takes to convert,
//! against `perf script --no-inline`, and whether a file of a quarter the size needs less memory.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers, MEBIBYTE};

const REPEATS: usize = 3;
const LARGE_BYTES: u64 = 400_000_000;
const PATIENCE: Duration = Duration::from_secs(300);

struct Run {
    seconds: f64,
    peak_mebibytes: f64,
}

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    record(bench, "small.data", LARGE_BYTES / 4)?;
    record(bench, "large.data", LARGE_BYTES)?;
    let convert = |name| {
        time(bench, Command::new(&bench.pilotlight).args(["convert", name, "-o", "out.folded"]))
    };
    let script =
        || time(bench, Command::new("perf").args(["script", "--no-inline", "-i", "large.data"]));
    let repeat = |_| Ok([convert("small.data")?, convert("large.data")?, script()?]);
    let repeats = (0..REPEATS).map(repeat).collect::<Result<Vec<_>>>()?;

    let (mut whole, mut all) = (0.0, 0.0);
    for line in std::fs::read_to_string(bench.folder.join("out.folded"))?.lines() {
        let count: f64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
        all += count;
        whole += if line.contains(";_start;") { count } else { 0.0 };
    }
    ensure!(whole >= 0.99 * all && all > 0.0, "only {whole} of {all} stacks are whole");

    let figure = |name, unit, value: fn(&[Run; 3]) -> f64| {
        Figure::new(name, unit, repeats.iter().map(value))
    };
    Ok(vec![
        figure("convert, 400 MB", "s", |[_, ours, _]| ours.seconds),
        figure("perf script --no-inline, 400 MB", "s", |[.., perf]| perf.seconds),
        figure("convert / perf script", "times", |[_, ours, perf]| ours.seconds / perf.seconds)
            .at_most(0.2),
        figure("convert's peak RSS, 100 MB", "MiB", |[small, ..]| small.peak_mebibytes),
        figure("convert's peak RSS, 400 MB", "MiB", |[_, large, _]| large.peak_mebibytes),
        figure("peak RSS, 400 MB / 100 MB", "times", |[small, large, _]| {
            large.peak_mebibytes / small.peak_mebibytes
        })
        .at_most(1.2),
        figure("perf's peak RSS, 400 MB", "MiB", |[.., perf]| perf.peak_mebibytes),
    ])
}

/// perf ends by itself when its target does.
fn record(bench: &Bench, name: &str, bytes: u64) -> Result<()> {
    let (workload, path) = (bench.start_workload(FramePointers::Omitted)?, bench.folder.join(name));
    let perf = Process::spawn(
        Command::new("perf")
            .args(["record", "--no-buildid-cache", "--call-graph", "dwarf", "-e", "cpu-clock"])
            .args(["-F", "4999", "-p", &workload.pid().to_string(), "-o"])
            .arg(&path),
    )?;
    let start = Instant::now();
    while path.metadata().map_or(0, |status| status.len()) < bytes {
        ensure!(start.elapsed() < PATIENCE, "perf record did not write {bytes} bytes in time");
        sleep(Duration::from_millis(20));
    }
    drop(workload);
    perf.finish().map(drop)
}

fn time(bench: &Bench, command: &mut Command) -> Result<Run> {
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").current_dir(&bench.folder);
    let start = Instant::now();
    let usage = Process::run(command)?;
    let peak_mebibytes = usage.peak_resident_bytes as f64 / MEBIBYTE;
    Ok(Run { seconds: start.elapsed().as_secs_f64(), peak_mebibytes })
}
