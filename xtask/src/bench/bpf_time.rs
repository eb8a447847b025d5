//! The BPF time of one 38-frame sample: walking tables, against following frame pointers in the
//! same program built with them.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::process::Process;
use super::report::Figure;
use super::{Bench, FramePointers, HERTZ, fdinfo};

const REPEATS: usize = 5;
/// Time to load the programs and learn the workload's code.
const WARM_UP: Duration = Duration::from_secs(1);
const SPAN: Duration = Duration::from_secs(2);

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let _statistics = enable_statistics()?;
    let mut repeats = Vec::new();
    for _ in 0..REPEATS {
        let auto = microseconds_per_sample(bench, "auto", FramePointers::Omitted)?;
        let fp = microseconds_per_sample(bench, "fp", FramePointers::Kept)?;
        repeats.push((auto, fp));
    }
    Ok(vec![
        Figure::new("--unwind auto", "µs", repeats.iter().map(|(auto, _)| *auto)),
        Figure::new("--unwind fp", "µs", repeats.iter().map(|(_, fp)| *fp)),
        Figure::new("auto / fp", "times", repeats.iter().map(|(auto, fp)| auto / fp)).at_most(3.0),
    ])
}

fn microseconds_per_sample(bench: &Bench, unwind: &str, build: FramePointers) -> Result<f64> {
    let workload = bench.start_workload(build)?;
    let duration = format!("{}ms", (WARM_UP + SPAN).as_millis() + 500);
    let record =
        Process::spawn(bench.record(&workload).args(["--unwind", unwind, "-d", &duration]))?;
    let read = || -> Result<_> {
        let pid = record.pid();
        Ok((fdinfo::program_nanoseconds(pid)?, fdinfo::program_runs(pid)?, workload.cpu_seconds()?))
    };
    sleep(WARM_UP);
    let (nanoseconds_before, runs_before, cpu_before) = read()?;
    sleep(SPAN);
    let (nanoseconds, runs, cpu) = read()?;
    record.finish()?;
    ensure!(runs_before > 0 && runs > runs_before, "pilotlight was not sampling all through");

    // Programs also run for other tasks, and return at once. Dividing by runs would flatter them.
    let samples = ((cpu - cpu_before) * f64::from(HERTZ)).min((runs - runs_before) as f64);
    Ok((nanoseconds - nanoseconds_before) as f64 / samples / 1000.0)
}

/// The kernel times BPF programs while the descriptor is open, so no setting is left changed.
fn enable_statistics() -> Result<OwnedFd> {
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
