//! What failed once is tried again, and what hangs holds up nothing else.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::support::agent::{Agent, ROOM};
use crate::support::folded::{Profile, Stack};
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, ENDLESS, build_in, start_chain, workload};

fn agent_with(target: &[&str]) -> Agent {
    let agent = Agent::start(&[&ROOM[..], &["-F", "199", "--window", "200ms"], target].concat());
    agent.process.await_sampling();
    agent
}

fn agent_on(pids: &str) -> Agent {
    agent_with(&["-p", pids])
}

/// Runs `work` while the agent can open nothing.
fn without_descriptors(agent: &Agent, work: impl FnOnce()) {
    let limit = |soft: &str| {
        let arguments = ["--pid", &agent.process.pid(), &format!("--nofile={soft}:")];
        run(Command::new("prlimit").args(arguments)).assert_status(0);
    };
    limit("0");
    work();
    limit("1000");
}

/// Waits until the samples that come are as they should be.
#[track_caller]
fn await_recovery(agent: &Agent, is_good: impl Fn(&Stack) -> bool) {
    let before = agent.await_profile(|profile| profile.count(&is_good) >= 50);
    let after = agent.await_profile(|profile| profile.total() >= before.total() + 100);
    let bad = |profile: &Profile| profile.count(|stack| !is_good(stack));
    assert!(bad(&after) <= bad(&before) + 2, "{after}");
}

#[test]
fn interpreter_that_starts_while_the_agent_has_no_descriptors_gets_its_frames_afterwards() {
    let chains = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/chains.py");
    let script = format!("read line; exec /usr/bin/python3 {chains} plain {ENDLESS}");
    let service = Process::spawn(Command::new("sh").args(["-c", &script]));
    let agent = agent_on(&service.pid());
    without_descriptors(&agent, || {
        service.send_newline();
        service.await_cpu_time(Duration::from_millis(500));
    });
    await_recovery(&agent, |stack| stack.reaches_libc_entry() && stack.has("burn (chains.py)"));
}

#[test]
fn service_that_starts_while_the_agent_has_no_descriptors_is_named_afterwards() {
    let script = format!("read line; exec {} 0 {ENDLESS}", workload("chain"));
    let service = Process::spawn(Command::new("sh").args(["-c", &script]));
    let agent = agent_on(&service.pid());
    without_descriptors(&agent, || {
        service.send_newline();
        service.await_cpu_time(Duration::from_secs(1));
    });
    let is_named =
        |stack: &Stack| stack.is(CHAIN) && !stack.kernel.iter().any(|frame| frame == "[kernel]");
    // The kernel's names are tried again at times of their own, and few samples need them.
    agent.await_profile(|profile| profile.count(|it| is_named(it) && !it.kernel.is_empty()) > 0);
    await_recovery(&agent, is_named);
    let versions = agent.get("/api/v1/label/service_version/values").text();
    let notes = run(Command::new("readelf").args(["--notes", &workload("chain")])).stdout;
    let (_, build_id) = notes.split_once("Build ID: ").unwrap();
    assert!(versions.contains(&build_id[..12]), "{versions}");
}

#[test]
fn process_that_is_first_seen_while_the_agent_has_no_descriptors_is_read_afterwards() {
    let (cgroup, service) = (crate::support::cgroup::Cgroup::new(), start_chain("chain"));
    let agent = agent_with(&["--cgroup", &cgroup.path]);
    without_descriptors(&agent, || {
        cgroup.add(&service);
        service.await_cpu_time(Duration::from_secs(1));
    });
    await_recovery(&agent, |stack| stack.is(CHAIN));
}

#[test]
fn debug_file_that_comes_late_gives_its_names() {
    let files = Scratch::new();
    build_in(
        files.folder(),
        "$CC -g $SOURCES/chain.c -o late; objcopy --only-keep-debug late late.debug; strip late
         objcopy --add-gnu-debuglink=late.debug late; mv late.debug away",
    );
    let service = Process::spawn(Command::new(files.path("late")).args(["0", ENDLESS]));
    let agent = agent_on(&service.pid());
    let before = agent.await_profile(|profile| profile.total() >= 50);
    assert_eq!(before.count(|stack| stack.has("inner")), 0);
    fs::rename(files.path("away"), files.path("late.debug")).unwrap();
    await_recovery(&agent, |stack| stack.is(CHAIN));
}

/// File systems that hang are mounted only there.
mod guest {
    use super::*;
    use crate::support::host::is_guest;
    use crate::support::workload::start;

    fn shell(script: &str) {
        run(Command::new("sh").args(["-ec", script])).assert_status(0);
    }

    fn mount_fuse(folder: &str) -> Process {
        assert!(is_guest());
        shell(&format!("mkdir -p {folder}"));
        start("hanging", &[folder, &workload("chain")])
    }

    fn slow_agent_on(pids: &str) -> Agent {
        Agent::start(&[&ROOM[..], &["-F", "99", "--window", "500ms", "-p", pids]].concat())
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn hung_debug_folder_costs_no_program_its_own_names() {
        let daemon = mount_fuse("/usr/lib/debug");
        daemon.signal(libc::SIGSTOP);
        let (first, second) = (workload("chain-bare"), workload("chain-no-pie"));
        let script = format!("{first} 0 {ENDLESS} & read line; exec {second} 0 {ENDLESS}");
        let programs = Process::spawn(Command::new("sh").args(["-c", &script]));
        let agent = slow_agent_on(&programs.pid());
        let warning = agent.process.await_output("stderr", "warning: ");
        programs.send_newline();
        let is_second = |stack: &Stack| stack.process == "chain-no-pie";
        let profile = agent.await_profile(|profile| profile.count(is_second) >= 50);
        drop(daemon);
        shell("umount -l /usr/lib/debug");
        profile.only(is_second).assert_share(75.0, |stack| stack.is(CHAIN));
        assert!(warning.starts_with("/usr/lib/debug does not answer"), "{warning}");
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    #[ignore = "runs in the guest"]
    fn one_process_s_hung_tmp_costs_no_other_its_perf_map() {
        let (jit, daemon) = (workload("jit"), mount_fuse("/opt/hung"));
        let script = format!("mount -o bind /opt/hung /tmp; exec {jit} {ENDLESS}");
        let victim = Process::spawn(Command::new("unshare").args(["-m", "sh", "-ec", &script]));
        victim.await_output("stdout", "ready");
        daemon.signal(libc::SIGSTOP);
        let other = start("jit", &[ENDLESS]);
        let agent = slow_agent_on(&format!("{},{}", victim.pid(), other.pid()));
        agent.process.await_output("stderr", "does not answer");
        let map = format!("/tmp/perf-{}.map", other.pid());
        fs::write(&map, "10000000 400 named\n").unwrap();
        agent.await_profile(|profile| profile.count(|stack| stack.has("named_[j]")) >= 20);
        drop((daemon, victim));
        shell(&format!("rm {map}; umount -l /opt/hung"));
    }
}
