//! Stacks are whole and true, though the programs have no frame pointers.

use std::fs;

use crate::support::folded::{MOSTLY, Stack};
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::{BARE_BUILD_ID, CHAIN, deep_stack, workload};

fn assert_chain_unwinds(name: &str) {
    let profile = record(&["--", &workload(name), "1500"]).profile;
    profile.assert_true_stack(CHAIN);
    profile.only(|stack| stack.has("main")).assert_share(100.0, |stack| stack.process == name);
}

#[test]
fn position_independent_binary_unwinds_to_start() {
    assert_chain_unwinds("chain");
}

#[test]
fn fixed_address_binary_unwinds_to_start() {
    assert_chain_unwinds("chain-no-pie");
}

#[test]
fn static_binary_unwinds_to_start() {
    assert_chain_unwinds("chain-static");
}

#[test]
fn code_without_cfi_unwinds_by_frame_pointers() {
    assert_chain_unwinds("chain-no-cfi");
}

#[test]
fn stack_of_600_frames_unwinds_to_start() {
    // The ring holds a copy of every stack.
    let recorded = record(&["--ring-size=64MiB", "--", &workload("deep"), "600", "1500"]);
    recorded.profile.assert_true_stack(&deep_stack(600));
}

#[test]
fn stack_beyond_1024_frames_keeps_its_leaf_end_and_is_marked() {
    // The ring holds a copy of every stack.
    let recorded = record(&["--ring-size=128MiB", "--", &workload("deep"), "1100", "1000"]);
    let at_bottom = recorded.profile.only(|stack| stack.has("bottom"));
    let leaf_end = [vec!["descend"; 1023], vec!["bottom"]].concat();
    at_bottom.assert_share(99.9, |stack| stack.truncated && stack.user == leaf_end);
    assert!(recorded.stat("truncated_by_reason/too_deep") >= at_bottom.total() * 99 / 100);
    assert_eq!(recorded.stat("truncated"), recorded.samples_truncated());
}

#[test]
fn kernel_chain_stands_on_the_whole_user_stack() {
    let profile = record(&["--", &workload("reads"), "1000"]).profile;
    let in_read = profile.only(|stack| stack.kernel.iter().any(|frame| frame == "vfs_read"));
    assert!(in_read.total() > profile.total() / 2, "{profile}");
    in_read.only(|stack| !stack.is_outside_program()).assert_share(99.9, |stack| {
        let user_is_whole = matches!(
            stack.above_libc(),
            Some([main, pump, libc @ ..]) if main == "main" && pump == "pump"
                && libc.first().is_some_and(|frame| frame.contains("read"))
        );
        user_is_whole
            && ["entry_SYSCALL_64", "el0t_64_sync", "el0_sync"]
                .iter()
                .any(|entry| stack.kernel[0].starts_with(entry))
    });
}

#[test]
fn signal_handler_stands_on_the_interrupted_stack() {
    let profile = record(&["--", &workload("handler"), "1000"]).profile;
    profile.only(|stack| stack.has("on_signal")).assert_share(99.9, |stack| {
        matches!(
            stack.above_libc(),
            Some([main, interrupted, _trampoline, _on_signal])
                if main == "main" && interrupted == "interrupted"
        )
    });
}

#[test]
fn vdso_unwinds_to_start() {
    let profile = record(&["--", &workload("clock"), "1000"]).profile;
    profile.assert_share(99.0, |stack| !stack.truncated);
    profile.assert_share(MOSTLY, |stack| {
        matches!(stack.above_libc(), Some([main, watch, _, ..]) if main == "main" && watch == "watch_clock")
    });
}

#[test]
fn library_loaded_at_run_time_unwinds_to_start() {
    let profile = record(&["--", &workload("loader"), &workload("plugin.so"), "500"]).profile;
    profile
        .only(|stack| stack.has("plugin_work"))
        .assert_share(99.9, |stack| stack.is(&["main", "plugin_run", "plugin_work"]));
}

/// Each file has a build ID and a function name of its own, so no answer can come from another.
#[test]
fn short_processes_of_unseen_files_are_whole_and_named() {
    let programs = Scratch::new();
    let original = fs::read(workload("chain-sampled")).unwrap();
    for number in 0..100 {
        let mut copy = original.clone();
        replace(&mut copy, BARE_BUILD_ID, format!("build ID {number:04}").as_bytes());
        replace(&mut copy, b"middle", format!("mid{number:03}").as_bytes());
        programs.write_executable(&format!("fresh{number:03}"), copy);
    }
    let script = format!("for program in {}/fresh*; do $program 20; done", programs.folder());
    let profile = record(&["--", "sh", "-c", &script]).profile;

    let fresh = profile.only(|stack| stack.process.starts_with("fresh"));
    let is_true = |stack: &Stack| {
        stack.is(&["main", "outer", &stack.process.replace("fresh", "mid"), "inner"])
    };
    fresh.assert_share(99.0, |stack| {
        let is_unnamed = |frame: &String| frame.starts_with("fresh") || frame.contains("unknown");
        let is_named = !stack.user.iter().any(is_unnamed);
        !stack.truncated && is_named && (is_true(stack) || !stack.has("inner"))
    });
    assert!(fresh.count(is_true) >= 1500, "2 s of burning gave too few samples:\n{fresh}");
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[start..][..old.len()].copy_from_slice(new);
}
