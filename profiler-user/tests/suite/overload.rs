//! Lost records, a full ring and full tables: stacks stay true or are marked, all recovers by
//! itself, and every sample is accounted for.

use std::fs;

use crate::support::colour::{assert_never_wrong, assert_whole, record_steps};
use crate::support::folded::MOSTLY;
use crate::support::host::kernel_can_walk;
use crate::support::record::{Recorded, Recording};
use crate::support::runtime::{PROFILER_NICE, record_promptly, set_nice};
use crate::support::wait;
use crate::support::workload::workload;

/// Holds pilotlight still while its workload goes from `pause stop` to `pause go`. After that,
/// no other test holds up its recovery.
fn stall(recording: Recording) -> Recorded {
    let process = &recording.process;
    process.await_output("stdout", "at stop");
    wait::until_stopped(process);
    for thread in fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten() {
        set_nice(thread.file_name().to_str().unwrap().parse().unwrap(), PROFILER_NICE);
    }
    process.send_newline();
    process.await_output("stdout", "at go");
    process.signal(libc::SIGCONT);
    process.send_newline();
    recording.finish(0)
}

#[track_caller]
fn assert_accounted_for(recorded: &Recorded) {
    assert_eq!(recorded.stat("samples"), recorded.samples_kept());
    assert_eq!(recorded.stat("taken"), recorded.stat("samples") + recorded.stat("lost"));
}

#[test]
fn library_swapped_while_records_were_lost_never_gets_the_old_names() {
    let script = "open @red.so burn 300 pause stop storm 30000 close open @blue.so burn 100 \
                  pause go burn 1200";
    let recorded = stall(record_steps(&[], script));
    assert!(recorded.stat("side_band_gaps") > 0);
    assert_accounted_for(&recorded);
    assert_whole(&recorded.profile, &["blue"], 50.0);
}

#[test]
fn libraries_swapped_to_and_fro_while_records_were_lost_never_lend_their_names() {
    let script = "open @red.so burn 300 pause stop storm 30000 close open @blue.so burn 100 \
                  close open @red.so pause go burn 1200";
    let recorded = stall(record_steps(&[], script));
    assert!(recorded.stat("side_band_gaps") > 0);
    assert_accounted_for(&recorded);
    assert_whole(&recorded.profile, &["red"], 50.0);
    assert!(recorded.profile.count(|stack| stack.process == "blue") >= 20, "{}", recorded.profile);
}

#[test]
fn exec_while_records_were_lost_never_gets_the_old_names() {
    let [steps, red, blue] = ["steps", "red-program", "blue-program"].map(workload);
    let script = format!(
        "{red} 200; {steps} pause stop storm 30000; {red} 50; {blue} 50; {steps} pause go
         exec {blue} 1000"
    );
    let recorded = stall(Recording::start(&["--", "sh", "-ec", &script]));
    assert!(recorded.stat("side_band_gaps") > 0);
    assert_accounted_for(&recorded);
    assert_whole(&recorded.profile, &["blue"], 50.0);
}

#[test]
fn full_ring_loses_samples_counts_them_and_recovers() {
    let script = "open @red.so pause stop burn 500 close pause go open @blue.so burn 700";
    let recorded = stall(record_steps(&["--unwind", "snapshot", "--ring-size", "256KiB"], script));
    assert!(recorded.stat("lost") >= 100);
    assert_accounted_for(&recorded);
    // Until the ring has drained, samples come without their stacks.
    assert_whole(&recorded.profile, &["blue"], 50.0);
}

#[test]
fn ring_too_small_for_a_stack_gives_marked_ones_with_true_leaves() {
    let recording = record_steps(
        &["--ring-size", "4KiB"],
        "open @red.so pause stop burn 300 pause go burn 700",
    );
    let recorded = stall(recording);
    assert!(recorded.stat("lost") > 0);
    assert_accounted_for(&recorded);
    assert_never_wrong(&recorded.profile);
    recorded.profile.assert_share(MOSTLY, |stack| stack.ends_with(&["red_work"]));
}

#[test]
fn tables_that_another_process_keeps_full_cost_no_stack() {
    let [wide, steps, red, blue] = ["wide", "steps", "red.so", "blue.so"].map(workload);
    let turns = format!("open {red} burn 100 close open {blue} burn 100 close again 3");
    let script = format!("{wide} 700 & {steps} {turns}; wait");
    let recorded = record_promptly(&["--table-size", "16KiB"], &["sh", "-ec", &script]);
    assert_eq!(recorded.stat("pieces_evicted") > 0, kernel_can_walk());
    assert_accounted_for(&recorded);
    assert_whole(&recorded.profile, &["red", "blue"], 90.0);
}
