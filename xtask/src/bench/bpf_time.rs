//! The BPF time of one 38-frame sample: walking tables, against following frame pointers in the
//! same program built with them.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::fdinfo;
use super::process::Process;
use super::report::Figure;
use super::setup::{Bench, FramePointers, HERTZ};

const REPEATS: usize = 5;

/// The rate, the time to learn the workload's code, and the time that is measured.
type Pace = (u32, Duration, Duration);
pub const FAST: Pace = (HERTZ, Duration::from_secs(1), Duration::from_secs(2));
/// For small differences.
pub const FASTEST: Pace = (4999, Duration::from_millis(700), Duration::from_secs(1));
const SLOW: Pace = (19, Duration::from_secs(1), Duration::from_secs(4));

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let _statistics = enable_statistics()?;
    let mut figures = Vec::new();
    for pace @ (hertz, ..) in [FAST, SLOW] {
        let time = |unwind, build| {
            microseconds_per_sample(
                bench,
                &["--unwind", unwind],
                &bench.start_workload(build)?,
                pace,
            )
        };
        let mut repeats = Vec::new();
        for _ in 0..REPEATS {
            repeats.push((time("auto", FramePointers::Omitted)?, time("fp", FramePointers::Kept)?));
        }
        let figure = |name, unit, value: fn(&(f64, f64)) -> f64| {
            Figure::new(&format!("{name} at {hertz} Hz"), unit, repeats.iter().map(value))
        };
        figures.extend([
            figure("--unwind auto", "µs", |(auto, _)| *auto),
            figure("--unwind fp", "µs", |(_, fp)| *fp),
            figure("auto / fp", "times", |(auto, fp)| auto / fp).at_most(1.5),
        ]);
    }
    Ok(figures)
}

pub fn microseconds_per_sample(
    bench: &Bench,
    options: &[&str],
    workload: &Process,
    (hertz, warm_up, span): Pace,
) -> Result<f64> {
    let duration = format!("{}ms", (warm_up + span).as_millis() + 200);
    let record =
        Process::spawn(bench.record(workload, hertz).args(options).args(["-d", &duration]))?;
    let read = || -> Result<_> {
        let pid = record.pid();
        Ok((fdinfo::program_nanoseconds(pid)?, fdinfo::program_runs(pid)?, workload.cpu_seconds()?))
    };
    sleep(warm_up);
    let (nanoseconds_before, runs_before, cpu_before) = read()?;
    sleep(span);
    let (nanoseconds, runs, cpu) = read()?;
    record.finish()?;
    ensure!(runs_before > 0 && runs > runs_before, "pilotlight was not sampling all through");

    // Programs also run for other tasks, and return at once. Dividing by runs would flatter them.
    let samples = ((cpu - cpu_before) * f64::from(hertz)).min((runs - runs_before) as f64);
    Ok((nanoseconds - nanoseconds_before) as f64 / samples / 1000.0)
}

/// The kernel times BPF programs while the descriptor is open, so no setting is left changed.
pub fn enable_statistics() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: libc::c_long = 32;
    const BPF_STATS_RUN_TIME: u32 = 0;
    let attributes = BPF_STATS_RUN_TIME;
    // SAFETY: the pointer and the size describe `attributes`, which outlives the call.
    let descriptor = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &raw const attributes, size_of::<u32>())
    };
    ensure!(descriptor >= 0, "cannot turn on BPF statistics: {}", io::Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}
