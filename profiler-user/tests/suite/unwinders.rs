//! The ways to unwind, and what happens when their tables, budget or ring run out.

use std::collections::BTreeSet;

use crate::support::agent::{Agent, Metrics, ROOM};
use crate::support::folded::MOSTLY;
use crate::support::host::kernel_can_walk;
use crate::support::record::{Recorded, Recording, record};
use crate::support::wait;
use crate::support::workload::{CHAIN, start_chain, workload};

#[test]
fn steady_program_is_unwound_in_the_kernel_once_it_is_known() {
    let chain = start_chain("chain");
    let options = ["-F", "997", "--window", "200ms", "-p", &chain.pid()];
    let agent = Agent::start(&[&ROOM[..], &options].concat());
    let in_kernel =
        |metrics: &Metrics| metrics.sum("pilotlight_samples_total", &[r#"unwound="kernel""#]);
    let first = agent.await_metrics(|metrics| in_kernel(metrics) > 0.0 || !kernel_can_walk());
    let last = agent.await_metrics(|metrics| metrics.samples() >= first.samples() + 997.0);

    let [before, after] = [&first, &last].map(in_kernel);
    let share = (after - before) / (last.samples() - first.samples());
    if kernel_can_walk() {
        let [before, after] =
            [&first, &last].map(|metrics| metrics.sum("pilotlight_snapshot_bytes_total", &[]));
        let pages_a_sample = (after - before) / 4096.0 / (last.samples() - first.samples());
        assert!(pages_a_sample < 0.5, "a stack that the kernel walked was copied too");
        assert!(share >= 0.95, "only {share} of the samples finished in the kernel");
    } else {
        assert_eq!(share, 0.0);
    }
}

#[test]
fn auto_and_snapshot_give_the_same_stacks() {
    let plugin = workload("plugin.so");
    let cases: [(&str, &[&str]); 5] = [
        ("chain", &["600"]),
        ("chain-no-cfi", &["600"]),
        ("deep", &["100", "600"]),
        ("handler", &["600"]),
        ("loader", &[&plugin, "400"]),
    ];
    for (name, arguments) in cases {
        let program = workload(name);
        let [auto, snapshot] = ["auto", "snapshot"]
            .map(|unwind| record(&[&["--unwind", unwind, "--", &program], arguments].concat()));
        assert!(!burning_stacks(&auto).is_empty(), "{name}:\n{}", auto.profile);
        assert_eq!(burning_stacks(&auto), burning_stacks(&snapshot), "{name}");
        assert_eq!(snapshot.stat("pieces_loaded"), 0, "{name}");
        assert_eq!(auto.stat("pieces_loaded") > 0, kernel_can_walk(), "{name}");
    }
}

/// The distinct user stacks that end where a workload burns. Others come and go by chance.
fn burning_stacks(recorded: &Recorded) -> BTreeSet<(bool, &[String])> {
    let leaves = ["inner", "bottom", "on_signal", "plugin_work", "healthy"];
    let stacks = recorded.profile.stacks.iter();
    stacks
        .filter(|stack| leaves.iter().any(|leaf| stack.has(leaf)))
        .map(|stack| (stack.truncated, stack.user.as_slice()))
        .collect()
}

#[test]
fn fp_follows_frame_pointers_and_loads_no_tables() {
    let recorded = record(&["--unwind", "fp", "--", &workload("chain-fp"), "1000"]);
    recorded.profile.assert_share(MOSTLY, |stack| stack.ends_with(CHAIN));
    assert_eq!(recorded.stat("pieces_loaded"), 0);
}

/// Without this, the other tests could pass on workloads that kept their frame pointers.
#[test]
fn fp_cannot_unwind_the_workloads() {
    let profile = record(&["--unwind", "fp", "--", &workload("chain"), "500"]).profile;
    profile.only(|stack| stack.has("inner")).assert_share(100.0, |stack| !stack.ends_with(CHAIN));
}

#[test]
fn full_tables_evict_and_lose_no_stack() {
    let recorded = record(&["--table-size", "16KiB", "--", &workload("wide"), "2000"]);
    assert_eq!(recorded.stat("pieces_evicted") > 0, kernel_can_walk());
    assert_eq!(recorded.stat("lost"), 0);
    recorded.profile.assert_share(MOSTLY, |stack| stack.has("spin"));
    recorded.profile.only(|stack| stack.has("spin")).assert_share(99.9, |stack| {
        matches!(stack.above_libc(), Some([main, stage, _spin]) if main == "main" && stage.starts_with("stage_"))
    });
}

#[test]
fn flood_of_snapshots_meets_its_budget_and_is_counted() {
    let options = ["--unwind", "snapshot", "--snapshot-budget", "256KiB"];
    let recorded = record(&[&options[..], &["--", &workload("deep"), "600", "1000"]].concat());
    let profile = &recorded.profile;
    assert!(
        recorded.stat("truncated_by_reason/snapshot_budget") > profile.total() / 2,
        "{profile}"
    );
    assert_eq!(recorded.stat("truncated"), recorded.samples_truncated());
    assert_eq!(recorded.stat("lost"), 0);
    profile.assert_share(MOSTLY, |stack| stack.ends_with(&["bottom"]));
    assert!(
        profile.count(|stack| stack.above_libc().is_some()) > 0,
        "none got through:\n{profile}"
    );
}

#[test]
fn samples_that_overflow_the_ring_are_counted_as_lost() {
    let script = format!("echo ready; read -r _; {} 200 1000; echo burnt", workload("deep"));
    let options = ["--unwind", "snapshot", "--ring-size", "256KiB"];
    let mut recording = Recording::start(&[&options[..], &["--", "sh", "-c", &script]].concat());
    recording.process.await_output("stdout", "ready");
    wait::until_stopped(&recording.process);
    recording.process.close_stdin();
    recording.process.await_output("stdout", "burnt");
    recording.process.signal(libc::SIGCONT);

    let recorded = recording.finish(0);
    let (kept, lost) = (recorded.samples_kept(), recorded.stat("lost"));
    assert_eq!(kept + lost, recorded.stat("taken"));
    assert!(lost > kept && kept + lost >= 750, "1 s gave {kept} samples and {lost} lost ones");
}
