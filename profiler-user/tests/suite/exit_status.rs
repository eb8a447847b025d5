//! How `record` ends, and that it writes its profile all the same.

use std::time::Duration;

use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::record::{Recording, record};
use crate::support::workload::{CHAIN, ENDLESS, start_chain, workload};

#[test]
fn status_is_that_of_the_command() {
    for (ending, status) in
        [("exit 0", 0), ("exit 7", 7), ("kill -TERM $$", 143), ("kill -KILL $$", 137)]
    {
        let script = format!("{} 100; {ending}", workload("chain"));
        let profile = Recording::start(&["--", "sh", "-c", &script]).finish(status).profile;
        assert!(profile.count(|stack| stack.is(CHAIN)) >= 50, "{ending}:\n{profile}");
    }
}

#[test]
fn duration_ends_the_command_with_sigterm_and_status_0() {
    let script = "trap 'echo terminated; exit 9' TERM; while :; do :; done";
    let recorded = record(&["-d", "1", "--", "sh", "-c", script]);
    assert_eq!(recorded.output.stdout, "terminated\n");
    assert!(recorded.profile.total() > 0);
}

#[test]
fn duration_leaves_a_running_process_alone() {
    let chain = start_chain("chain");
    record(&["-d", "700ms", "-p", &chain.pid()]).profile.assert_true_stack(CHAIN);
    assert!(!chain.has_ended());
}

#[test]
fn ctrl_c_ends_the_command_and_writes_what_was_taken() {
    let recording = Recording::start(&["--", &workload("chain"), "300", ENDLESS]);
    recording.process.await_output("stdout", "ready");
    recording.process.signal_group(libc::SIGINT);
    let profile = recording.finish(128 + libc::SIGINT).profile;
    assert!(profile.count(|stack| stack.is(CHAIN)) >= 250, "{profile}");
}

#[test]
fn ctrl_c_or_sigterm_on_a_running_process_writes_what_was_taken() {
    let chain = start_chain("chain");
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let recording = Recording::start(&["-p", &chain.pid()]);
        recording.await_sampling();
        chain.await_cpu_time(Duration::from_millis(500));
        recording.process.signal_group(signal);
        recording.finish(0).profile.assert_true_stack(CHAIN);
        assert!(!chain.has_ended());
    }
}

#[test]
fn recording_ends_with_its_process() {
    let chain = start_chain("chain");
    let recording = Recording::start(&["-p", &chain.pid()]);
    recording.await_sampling();
    chain.await_cpu_time(Duration::from_millis(500));
    drop(chain);
    recording.finish(0).profile.assert_true_stack(CHAIN);
}

#[test]
fn record_without_a_target_is_a_usage_error_that_shows_the_four() {
    let output = run(pilotlight().arg("record"));
    for target in ["COMMAND", "-p", "--cgroup", "-a"] {
        assert!(output.assert_status(2).stderr.contains(target), "{}", output.stderr);
    }
}

#[test]
fn malformed_option_is_a_usage_error() {
    for options in
        [["-F", "0"], ["-F", "fast"], ["-d", "soon"], ["--unwind", "magic"], ["-p", "1x"]]
    {
        let output =
            run(pilotlight().args(["record", "-o", "-"]).args(options).args(["--", "true"]));
        assert!(output.assert_status(2).stderr.contains(options[1]), "{}", output.stderr);
    }
}
