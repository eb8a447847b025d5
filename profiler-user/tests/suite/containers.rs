//! Processes in other mount and PID namespaces. Every mount here is in a namespace of its own.

use std::process::Command;

use crate::support::agent::{Agent, ROOM};
use crate::support::colour::{assert_whole, copy};
use crate::support::folded::Profile;
use crate::support::host::{binary, forget_sudo};
use crate::support::http::encoded;
use crate::support::process::{Process, run};
use crate::support::record::Recording;
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, ENDLESS, workload};

/// Records a script in new mount and PID namespaces, in a tmpfs that hides `folder`.
fn record_in_container(folder: &Scratch, script: &str) -> Profile {
    let script = format!("mount -t tmpfs tmpfs {0}; cd {0}; {script}", folder.folder());
    Recording::in_step(&[], &["unshare", "-mpf", "sh", "-ec", &script]).finish(0).profile
}

#[test]
fn file_in_a_container_is_not_taken_for_the_hosts_of_the_same_path() {
    let folder = Scratch::new();
    copy("blue-program", &folder.path("program"));
    let script = format!("cp {} program; ./program 400", workload("red-program"));
    assert_whole(&record_in_container(&folder, &script), &["red"], 100.0);
}

#[test]
fn programs_that_live_for_milliseconds_on_overlayfs_are_named() {
    // Each runs once. The shell stays, as a container's first process does.
    let script = format!(
        "mkdir lower upper work root
         for n in $(seq 20); do cp {} lower/red-$n; cp {} lower/blue-$n; done
         mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root
         for n in $(seq 20); do root/red-$n 4; root/blue-$n 4; done
         {} 500",
        workload("red-program"),
        workload("blue-program"),
        workload("chain")
    );
    assert_whole(&record_in_container(&Scratch::new(), &script), &["red", "blue"], 98.0);
}

#[test]
fn program_under_another_root_is_named() {
    let script = format!("cp {} chain; chroot . /chain 500", workload("chain-static"));
    let profile = record_in_container(&Scratch::new(), &script);
    profile.only(|stack| stack.process == "chain").assert_true_stack(CHAIN);
}

#[test]
fn process_two_pid_namespaces_down_has_the_pid_that_the_profiler_one_down_sees() {
    let mut one_down = Command::new("unshare");
    forget_sudo(&mut one_down).args(["-pf", "--mount-proc", binary()]);
    // The inner namespace keeps the profiler's /proc.
    let script = format!(
        "read -r pid _ </proc/self/stat; echo inside $$ outside $pid; exec {} {ENDLESS}",
        workload("red-program")
    );
    let options = ["-F", "499", "--window", "200ms", "--", "unshare", "-pf", "sh", "-c", &script];
    let agent = Agent::start_with(one_down, &[&ROOM[..], &options].concat());
    let pid = agent.process.await_output("stdout", "inside 1 outside ");

    let profile = agent.await_profile(|profile| profile.count(|stack| stack.process == "red") > 99);
    assert_whole(&profile, &["red"], 100.0);
    let path = format!("/api/v1/label/pid/values?match={}", encoded(r#"comm="red""#));
    assert_eq!(agent.get(&path).json()["values"], serde_json::json!([pid]));
}

#[test]
fn mount_whose_only_program_has_ended_can_be_unmounted_within_two_windows() {
    let folder = Scratch::new();
    let script = format!(
        "mount -t tmpfs tmpfs {0}; cp {1} {0}/program; echo mounted
         read -r _; {0}/program 400; echo ended; read -r _",
        folder.folder(),
        workload("red-program")
    );
    let container = Process::spawn(Command::new("unshare").args(["-m", "sh", "-ec", &script]));
    container.await_output("stdout", "mounted");
    let options = ["-F", "499", "--window", "2s", "-p", &container.pid()];
    let agent = Agent::start(&[&ROOM[..], &options].concat());
    agent.process.await_sampling();
    container.send_newline();
    container.await_output("stdout", "ended");
    let last_window =
        || agent.await_metrics(|_| true).sum("pilotlight_last_window_timestamp_seconds", &[]);
    let mut window_ends = vec![last_window()];
    agent.await_profile(|profile| profile.count(|stack| stack.has("red_work")) >= 20);

    let unmount = ["-m", "-t", &container.pid(), "umount", folder.folder()];
    wait::until("the mount to be free", || {
        window_ends.push(last_window());
        window_ends.dedup();
        // The last before the program ended, the one that it ended in, and two whole ones.
        let is_due = window_ends.len() >= 4;
        let is_free = run(Command::new("nsenter").args(unmount)).status.success();
        assert!(is_free || !is_due, "the mount is still busy");
        is_free
    });
    assert_whole(&agent.await_profile(|_| true), &["red"], 100.0);
}
