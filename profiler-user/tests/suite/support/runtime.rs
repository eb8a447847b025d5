//! What every language runtime must do, whatever its frames look like, and recordings that keep up
//! with a live process on a busy machine.

use std::fs;

use super::agent::Agent;
use super::folded::Profile;
use super::host::pilotlight;
use super::process::{Process, run};
use super::record::{Recorded, Recording, record};
use super::scratch::Scratch;
use super::wait;

/// The default ring holds a tenth of a second of copied stacks, and a machine can stall for longer.
pub const ROOMY_RING: [&str; 2] = ["--ring-size", "32MiB"];
/// A profiler that other tests starve comes too late for code that is moved, freed or replaced.
pub const PROFILER_NICE: i32 = -10;
/// Goes before a command that a profiler with priority starts, to take that from it.
pub const WITHOUT_PRIORITY: [&str; 3] = ["nice", "-n", "10"];

/// 0 stands for this thread.
pub fn set_nice(thread: u32, nice: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread, nice) };
}

/// The processes that `start` starts run before those of other tests.
pub fn with_priority<T>(start: impl FnOnce() -> T) -> T {
    set_nice(0, PROFILER_NICE);
    let started = start();
    set_nice(0, 0);
    started
}

/// Records a command, with priority and room for the profiler.
pub fn record_promptly(options: &[&str], command: &[&str]) -> Recorded {
    with_priority(|| record(&[options, &ROOMY_RING, &["--"], &WITHOUT_PRIORITY, command].concat()))
}

/// The same for a running process. Returns once its samples have its runtime's frames.
pub fn attach(process: &Process, options: &[&str]) -> Recording {
    let pid = process.pid();
    let recording =
        with_priority(|| Recording::start(&[options, &ROOMY_RING, &["-p", &pid]].concat()));
    await_attached(&recording.process);
    recording
}

/// Ends a recording as Ctrl-C does.
#[track_caller]
pub fn interrupt(recording: Recording) -> Recorded {
    recording.process.signal(libc::SIGINT);
    recording.finish(0)
}

/// The unwinding thread starts once the processes that were running have been read.
fn await_attached(profiler: &Process) {
    wait::until("the profiler to read its targets", || {
        assert!(!profiler.has_ended(), "the profiler ended early");
        let threads = fs::read_dir(format!("/proc/{}/task", profiler.pid())).unwrap();
        threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok())
            .any(|name| name == "unwind\n")
    });
}

/// What `doctor` says of the process's runtime.
pub fn diagnosis(process: &Process) -> String {
    let found = run(pilotlight().args(["doctor", "-p", &process.pid()])).stdout;
    let line = found.lines().find(|line| line.starts_with("ok    runtime"));
    line.unwrap_or_else(|| panic!("{found}")).to_owned()
}

/// For a process that is busy in `leaf`. Returns what the agent stored of it.
pub fn assert_reaches_everything(process: &Process, runtime: &str, leaf: &str) -> Profile {
    let diagnosis = diagnosis(process);
    assert!(diagnosis.contains(runtime), "{diagnosis}");

    let data = Scratch::new();
    let options =
        ["-F", "997", "--snapshot-budget", "64MiB", "--window", "200ms", "-p", &process.pid()];
    // Until the agent has read the process, its samples would have native frames only.
    wait::until_stopped(process);
    let agent =
        with_priority(|| Agent::start_in(data.folder(), &[&options[..], &ROOMY_RING].concat()));
    await_attached(&agent.process);
    process.signal(libc::SIGCONT);
    let label = format!(r#"function="{leaf}""#);
    agent.await_metrics(|metrics| {
        metrics.sum("pilotlight_function_cpu_seconds_total", &[&label]) > 0.5
    });
    agent.stop();
    let stored = run(pilotlight().args(["query", "--data-dir", data.folder(), "-o", "-"]));
    Profile::parse(&stored.assert_status(0).stdout)
}

/// Debian's, and those that `cargo xtask test` adds.
pub fn pythons() -> Vec<String> {
    let listed = std::env::var("SUITE_PYTHONS").unwrap_or("/usr/bin/python3".into());
    listed.split(':').map(Into::into).collect()
}
