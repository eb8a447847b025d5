//! Memory. The `seep` workloads leak small blocks beside twenty times as much garbage.

mod collectors;
mod guest;
mod history;
mod peers;
mod sampler;

use std::process::Command;

use crate::support::folded::{Profile, Stack};
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::record::{Recorded, Recording};

const MIB: u64 = 1 << 20;

#[track_caller]
fn assert_near(found: u64, truth: u64, what: impl std::fmt::Display) {
    assert!(found.abs_diff(truth) <= truth / 10, "{found} bytes, and not {truth}: {what}");
}

/// The bytes of the stacks that end in this function, or in what is inlined into it.
fn bytes_of(profile: &Profile, function: &str) -> u64 {
    let is_it = |stack: &Stack| {
        let leaf = stack.user.iter().rfind(|frame| !frame.ends_with("_[i]"));
        !stack.truncated && leaf.is_some_and(|leaf| leaf.split(' ').next() == Some(function))
    };
    profile.count(is_it)
}

#[track_caller]
fn assert_leak(heap: &Profile, function: &str, truth: u64) {
    assert_near(bytes_of(heap, function), truth, heap);
    assert!(bytes_of(heap, function) >= heap.total() / 10 * 9, "{heap}");
}

impl Recorded {
    /// Folded text holds only the first event.
    fn event(&self, name: &str) -> Profile {
        let mut query = pilotlight();
        let output = run(query.args(["query", &self.pprof(), "-e", name, "-o", "-"]));
        Profile::parse(&output.assert_status(0).stdout)
    }
}

fn start_service(command: &mut Command) -> Process {
    let service = Process::spawn(command);
    service.await_output("stdout", "ready");
    service
}

fn work(service: &Process) {
    service.send_newline();
    service.await_output("stdout", "done");
}

/// Records a service from when `sign` is logged, before its work, until after that.
fn record_work(service: &Process, options: &[&str], sign: &str) -> Recorded {
    let recording = Recording::start(&[&["-v", "-p", &service.pid()], options].concat());
    recording.process.await_output("stderr", sign);
    work(service);
    recording.process.signal(libc::SIGINT);
    recording.finish(0)
}
