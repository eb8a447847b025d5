//! Processes and their files as they come, change and go. No frame ever gets another's name.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::support::agent::{Agent, ROOM};
use crate::support::colour::{assert_never_wrong, assert_whole, copy, record_steps, steps};
use crate::support::folded::{MOSTLY, Profile, Stack};
use crate::support::host::{binary, forget_sudo};
use crate::support::process::{Process, run};
use crate::support::record::{RING, Recording, record};
use crate::support::runtime::with_priority;
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, ENDLESS, start, workload};

fn spawn_steps(program: &str, script: &str) -> Process {
    Process::spawn(Command::new(program).args(&steps(script)[1..]))
}

/// Starts `steps`, and waits until it is at `pause start`.
fn start_steps(script: &str) -> Process {
    let process = spawn_steps(&workload("steps"), script);
    process.await_output("stdout", "at start");
    process
}

fn watch(pids: &str) -> Agent {
    let options = ["-F", "997", "--window", "200ms", "-p", pids];
    let agent = with_priority(|| Agent::start(&[&ROOM[..], &options].concat()));
    agent.process.await_sampling();
    agent
}

/// Records `steps` with a profiler that keeps up with it.
fn follow_steps(options: &[&str], script: &str) -> Recording {
    Recording::in_step(options, &steps(script).iter().map(String::as_str).collect::<Vec<_>>())
}

#[track_caller]
fn assert_agent_sees(agent: &Agent, colours: &[&str]) {
    let profile = agent.await_profile(|profile| {
        colours.iter().all(|colour| profile.count(|stack| stack.process == *colour) >= 100)
    });
    assert_whole(&profile, colours, 100.0);
}

#[test]
fn libraries_that_take_turns_at_one_address_never_lend_their_names() {
    // Turns shorter than the kernel's tables take to fill, and turns long enough to use them.
    for (ms, rounds) in [(2, 100), (150, 3)] {
        let script =
            format!("open @red.so burn {ms} close open @blue.so burn {ms} close again {rounds}");
        assert_whole(&follow_steps(&[], &script).finish(0).profile, &["red", "blue"], 90.0);
    }
}

#[test]
fn library_loaded_long_after_the_start_is_named_from_its_first_sample() {
    let process = start_steps(
        "pause start open @red.so burn 300 pause idle open @blue.so burn 300 pause end",
    );
    let agent = watch(&process.pid());
    process.send_newline();
    assert_agent_sees(&agent, &["red"]);
    process.await_output("stdout", "at idle");
    process.send_newline();
    assert_agent_sees(&agent, &["red", "blue"]);
}

#[test]
fn program_that_a_shell_becomes_is_named_from_its_first_sample() {
    let script = format!("{} 100; exec {} 100", workload("red-program"), workload("blue-program"));
    assert_whole(&record(&["--", "sh", "-c", &script]).profile, &["red", "blue"], 100.0);
}

#[test]
fn old_registers_are_never_read_as_the_new_programs() {
    let profile = record(&["-F", "9973", "--", &workload("execs"), "4000"]).profile;
    let loading = profile.only(|stack| stack.kernel.iter().any(|name| name == "load_elf_binary"));
    assert!(loading.total() >= 1000, "{profile}");
    assert_eq!(loading.count(|stack| stack.truncated || !stack.user.is_empty()), 0, "{loading}");
}

#[test]
fn programs_that_take_turns_at_one_pid_and_address_never_lend_their_names() {
    let files = Scratch::new();
    let mut command = Command::new("unshare");
    command.args(["-pf", "--mount-proc", binary(), "record", RING, "-o"]);
    command.args([&files.path("profile.folded"), "--"]);
    command.args(steps("spawn @red-program 10 spawn @blue-program 10 again 20"));
    run(forget_sudo(&mut command)).assert_status(0);
    let profile = Profile::parse(&files.read("profile.folded"));
    assert_whole(&profile, &["red", "blue"], 98.0);
}

#[test]
fn deleted_program_and_library_keep_their_names() {
    let files = Scratch::new();
    let [program, library] = ["program", "library.so"].map(|name| files.path(name));
    copy("steps", &program);
    copy("red.so", &library);
    let script =
        format!("open {library} unlink {library} unlink {program} pause start burn 300 pause end");
    let process = spawn_steps(&program, &script);
    process.await_output("stdout", "at start");
    let agent = watch(&process.pid());
    process.send_newline();
    assert_agent_sees(&agent, &["red"]);
}

#[test]
fn program_that_deletes_itself_at_once_keeps_its_names() {
    let files = Scratch::new();
    let program = files.path("program");
    copy("steps", &program);
    let library = workload("red.so");
    let command = [&program, "unlink", &program, "open", &library, "burn", "500"];
    assert_whole(&Recording::in_step(&[], &command).finish(0).profile, &["red"], 100.0);
}

#[test]
fn program_in_a_memfd_is_named() {
    let profile = follow_steps(&[], "memfd @red-program 500").finish(0).profile;
    assert_whole(&profile, &["red"], 100.0);
}

#[test]
fn each_process_gets_the_names_of_the_library_that_it_runs() {
    let files = Scratch::new();
    let [library, upgrade] = ["library.so", "upgrade.so"].map(|name| files.path(name));
    let script = format!("open {library} pause start burn 300 pause end");
    copy("red.so", &library);
    let old = start_steps(&script);
    copy("blue.so", &upgrade);
    fs::rename(&upgrade, &library).unwrap();
    let new = start_steps(&script);

    let agent = watch(&format!("{},{}", old.pid(), new.pid()));
    old.send_newline();
    new.send_newline();
    assert_agent_sees(&agent, &["red", "blue"]);
}

#[test]
fn renamed_library_keeps_its_names() {
    let files = Scratch::new();
    let library = files.path("library.so");
    copy("red.so", &library);
    let recording = follow_steps(&[], &format!("open {library} pause start burn 300"));
    recording.process.await_output("stdout", "at start");
    fs::rename(&library, files.path("moved.so")).unwrap();
    copy("blue.so", &library);
    recording.process.send_newline();
    assert_whole(&recording.finish(0).profile, &["red"], 100.0);
}

#[test]
fn library_truncated_or_rewritten_after_we_opened_it_harms_no_other() {
    for is_rewritten in [false, true] {
        let files = Scratch::new();
        let library = files.path("library.so");
        copy("red.so", &library);
        let second = if is_rewritten { &library } else { "@blue.so" };
        let script = format!("open {library} burn 200 close pause closed open {second} burn 200");
        // The kernel's tables would cut the first stacks at a reused address short.
        let recording = follow_steps(&["--unwind", "snapshot"], &script);
        recording.process.await_output("stdout", "at closed");
        fs::write(&library, "").unwrap();
        if is_rewritten {
            copy("blue.so", &library);
        }
        recording.process.send_newline();
        let profile = recording.finish(0).profile;
        assert_whole(&profile, &["blue"], 100.0);
        assert!(profile.count(|stack| stack.process == "red") >= 20, "{profile}");
    }
}

#[test]
fn what_takes_the_path_of_an_ended_program_is_not_taken_for_it() {
    let blue = workload("blue-program");
    for usurp in [format!("cp {blue}"), format!("ln -s {blue}"), "mkfifo".to_owned()] {
        let files = Scratch::new();
        let path = files.path("program");
        copy("red-program", &path);
        let script =
            format!("echo ready; read -r _; {path} 100; rm {path}; {usurp} {path}; echo done");
        let recording = Recording::start(&["--", "sh", "-ec", &script]);
        recording.process.await_output("stdout", "ready");
        wait::until_stopped(&recording.process);
        recording.process.send_newline();
        recording.process.await_output("stdout", "done");
        recording.process.signal(libc::SIGCONT);
        let profile = recording.finish(0).profile;
        assert_never_wrong(&profile);
        assert!(profile.count(|stack| stack.process == "red") >= 20, "{usurp}:\n{profile}");
    }
}

#[test]
fn thread_that_outlives_its_leader_keeps_whole_stacks() {
    let is_whole = |stack: &Stack| {
        !stack.truncated && stack.user.len() >= 4 && stack.ends_with(&["survive", "toil"])
    };
    let followed = record_steps(&[], "leave 500").finish(0).profile;
    followed.assert_share(MOSTLY, is_whole);
    followed.only(|stack| stack.has("toil")).assert_share(100.0, is_whole);

    let leaderless = start("steps", &["leave", ENDLESS]);
    let found = watch(&leaderless.pid()).await_profile(|profile| profile.total() >= 200);
    found.assert_share(99.0, is_whole);
}

#[test]
fn process_of_60_000_mappings_has_whole_stacks_and_costs_others_nothing() {
    let old = start_steps("crowd open @red.so pause start burn 400 pause end");
    let new = start_steps("pause start crowd open @blue.so burn 400 pause end");
    let other = start("chain", &["0", ENDLESS]);
    let agent = watch(&[&old, &new, &other].map(Process::pid).join(","));
    old.send_newline();
    new.send_newline();
    assert_agent_sees(&agent, &["red", "blue"]);
    let of_other = |stack: &Stack| stack.process == "chain";
    let profile = agent.await_profile(|profile| profile.count(of_other) >= 100);
    profile.only(of_other).assert_true_stack(CHAIN);
    assert_eq!(agent.await_metrics(|_| true).sum("pilotlight_samples_lost_total", &[]), 0.0);
}

#[test]
fn none_of_100_000_distinct_stacks_is_merged_or_dropped() {
    let options = ["-e", "page-faults", "-c", "1", "--unwind", "fp", "--ring-size", "64MiB"];
    let recorded = record(&[&options[..], &["--", &workload("maze"), "100000"]].concat());
    let mut paths = BTreeSet::new();
    for stack in recorded.profile.stacks.iter().filter(|stack| stack.ends_with(&["arrive"])) {
        let turns =
            stack.user.iter().rev().filter(|frame| ["left", "right"].contains(&frame.as_str()));
        paths.insert(turns.fold(0, |path, turn| path << 1 | u32::from(turn == "right")));
    }
    assert_eq!(recorded.stat("lost"), 0);
    assert!(paths.iter().copied().eq(0..100_000), "{} paths were seen", paths.len());
}
