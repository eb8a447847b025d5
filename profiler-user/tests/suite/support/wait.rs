//! Waiting for conditions.

use std::fs;
use std::time::{Duration, Instant};

use super::process::Process;

/// Only a hang reaches this, even in an emulated guest on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn until_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    until_some(what, || condition().then_some(()));
}

/// Sends SIGSTOP, which each thread obeys only when it next runs.
#[track_caller]
pub fn until_stopped(process: &Process) {
    process.signal(libc::SIGSTOP);
    until("a process to stop", || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
        threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok())
            .all(|status| status.contains("\nState:\tT"))
    });
}
