//! Tests that profile or change the whole host, and so run only under `cargo xtask vm`.

use std::fs;
use std::process::Command;

use crate::support::agent::Agent;
use crate::support::folded::MOSTLY;
use crate::support::host::{is_guest, pilotlight};
use crate::support::process::run;
use crate::support::record::{Recording, record};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, start_chain, workload};

/// Keeps `--include-ignored` from running these on a developer's machine.
#[track_caller]
fn require_guest() {
    assert!(is_guest(), "this test runs only in the guest\n  try: cargo xtask vm");
}

#[track_caller]
fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).assert_status(0);
}

/// A kernel setting, changed until this is dropped.
struct Setting {
    path: &'static str,
    before: String,
}

impl Setting {
    fn change(path: &'static str, value: &str) -> Self {
        require_guest();
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self { path, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.path, &self.before).unwrap();
    }
}

#[test]
#[ignore = "runs in the guest"]
fn all_takes_in_processes_old_and_new_and_no_idle_cpu() {
    require_guest();
    let old = start_chain("chain");
    let recording = Recording::start(&["-a"]);
    recording.await_sampling();
    old.await_cpu_time(std::time::Duration::from_secs(1));
    drop(old);
    run(Command::new(workload("chain-static")).arg("1000")).assert_status(0);
    recording.process.signal(libc::SIGINT);

    let profile = recording.finish(0).profile;
    for name in ["chain", "chain-static"] {
        profile.only(|stack| stack.process == name).assert_true_stack(CHAIN);
    }
    assert_eq!(profile.count(|stack| stack.process.starts_with("swapper")), 0, "{profile}");
}

#[test]
#[ignore = "runs in the guest"]
fn agent_profiles_the_whole_host_by_default() {
    require_guest();
    let agent = Agent::start(&[]);
    let _chain = start_chain("chain");
    let profile = agent.await_profile(|profile| profile.count(|stack| stack.has("inner")) >= 30);
    profile.only(|stack| stack.has("inner")).assert_true_stack(CHAIN);
}

#[test]
#[ignore = "runs in the guest"]
fn frames_in_a_kernel_module_are_named() {
    require_guest();
    shell("for module in af_alg algif_hash wp512; do insmod /lib/modules/$module.ko; done");
    let profile = record(&["--", &workload("hasher"), "1500"]).profile;
    profile.assert_share(MOSTLY / 2.0, |stack| {
        let in_module = stack.kernel.iter().any(|frame| frame.starts_with("wp512_"));
        in_module && stack.reaches_libc_entry() && stack.has("hash")
    });
}

#[test]
#[ignore = "runs in the guest"]
fn program_on_overlayfs_in_another_mount_namespace_is_named() {
    require_guest();
    let layers = Scratch::new();
    shell("insmod /lib/modules/overlay.ko");
    let script = format!(
        "cd {}; mkdir upper work root
         mount -t overlay -o lowerdir=/opt/workloads,upperdir=upper,workdir=work overlay root
         root/chain 1500",
        layers.folder()
    );
    let profile = record(&["--", "unshare", "-m", "sh", "-ec", &script]).profile;
    profile.only(|stack| stack.process == "chain").assert_true_stack(CHAIN);
}

#[test]
#[ignore = "runs in the guest"]
fn lowered_sample_rate_is_named_as_the_limit() {
    let _limit = Setting::change("/proc/sys/kernel/perf_event_max_sample_rate", "500");
    let output = run(pilotlight().args(["record", "-F", "997", "-o", "-", "--", "true"]));
    output.assert_status(125).assert_explains("500");
    record(&["-F", "199", "--", &workload("chain"), "1000"]).profile.assert_true_stack(CHAIN);
}

#[test]
#[ignore = "runs in the guest"]
fn hidden_kernel_symbols_cost_only_the_names_of_kernel_frames() {
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let recorded = record(&["--", &workload("reads"), "1000"]);
    recorded.profile.assert_share(MOSTLY, |stack| stack.reaches_libc_entry() && stack.has("pump"));
    assert!(
        !recorded.folded.contains("ffffffff"),
        "kernel addresses got out:\n{}",
        recorded.profile
    );
}

#[test]
#[ignore = "runs in the guest"]
fn offline_cpu_is_passed_over() {
    let _offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    record(&["--", &workload("chain"), "1000"]).profile.assert_true_stack(CHAIN);
}
