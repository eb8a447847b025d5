//! Each target takes in its threads and children, old and new, and nothing else.
//! The fourth target, the whole host, is in `guest`.

use std::process::Command;
use std::time::Duration;

use crate::support::cgroup::Cgroup;
use crate::support::folded::Profile;
use crate::support::process::Process;
use crate::support::record::{Recording, record};
use crate::support::workload::{CHAIN, ENDLESS, start, start_chain, workload};

/// Records a target that is running, until `clock` has burnt a second more.
fn record_while(clock: &Process, target: &[&str]) -> Profile {
    let recording = Recording::start(target);
    recording.await_sampling();
    clock.await_cpu_time(Duration::from_secs(1));
    recording.process.signal(libc::SIGINT);
    recording.finish(0).profile
}

/// A new thread or child gives 10 samples, so the 20 that a share takes come from several.
#[track_caller]
fn assert_whole_family(profile: &Profile) {
    for child in ["old_child", "new_child"] {
        profile
            .only(|stack| stack.ends_with(&[child]))
            .assert_share(99.0, |stack| stack.is(&["main", child]));
    }
    for thread in ["old_thread", "new_thread"] {
        // A thread's entry point is in libc, two frames down.
        profile.only(|stack| stack.ends_with(&[thread])).assert_share(99.0, |stack| {
            let real_frames = stack.user.iter().filter(|frame| !frame.ends_with("_[i]"));
            !stack.truncated && real_frames.count() == 3
        });
    }
    let named = profile.only(|stack| !stack.user.is_empty());
    named.assert_share(100.0, |stack| stack.process == "family");
}

#[test]
fn command_includes_its_threads_and_children_and_no_bystander() {
    let _bystander = start_chain("chain");
    assert_whole_family(&record(&["--", &workload("family"), "40"]).profile);
}

#[test]
fn command_is_sampled_from_its_exec() {
    // A program's first instruction always faults.
    let options = ["-e", "page-faults", "-c", "1", "--", &workload("chain-static"), "0"];
    let profile = record(&options).profile;
    assert!(profile.count(|stack| !stack.truncated && stack.user == ["_start"]) > 0, "{profile}");
    assert_eq!(
        profile.count(|stack| stack.process != "chain-static" && !stack.user.is_empty()),
        0,
        "{profile}"
    );
}

#[test]
fn process_is_followed_through_exec() {
    let script = format!("exec {} 1000", workload("chain"));
    let profile = record(&["--", "sh", "-c", &script]).profile;
    profile.only(|stack| stack.process == "chain").assert_true_stack(CHAIN);
}

#[test]
fn pid_includes_threads_and_children_old_and_new_and_no_bystander() {
    let _bystander = start_chain("chain");
    let family = start("family", &[ENDLESS]);
    assert_whole_family(&record_while(&family, &["-p", &family.pid()]));
}

#[test]
fn several_pids_are_all_sampled() {
    let (first, second) = (start_chain("chain"), start_chain("chain-static"));
    let profile = record_while(&first, &["-p", &format!("{},{}", first.pid(), second.pid())]);
    for name in ["chain", "chain-static"] {
        profile.only(|stack| stack.process == name).assert_true_stack(CHAIN);
    }
}

#[test]
fn cgroup_includes_threads_and_children_old_and_new_and_no_bystander() {
    let cgroup = Cgroup::new();
    let _bystander = start_chain("chain");
    // It waits to be moved, so that its old child is born inside.
    let script = format!("read -r _; exec {} {ENDLESS}", workload("family"));
    let mut family = Process::spawn(Command::new("sh").args(["-c", &script]));
    cgroup.add(&family);
    family.close_stdin();
    family.await_output("stdout", "ready");
    assert_whole_family(&record_while(&family, &["--cgroup", &cgroup.path]));
}

#[test]
fn cgroup_includes_those_below_it_and_not_its_sibling() {
    let parent = Cgroup::new();
    let (target, sibling) = (parent.child("target"), parent.child("sibling"));
    let below = target.child("below");
    let (inside, outside) = (start_chain("chain"), start_chain("chain-static"));
    below.add(&inside);
    sibling.add(&outside);

    let profile = record_while(&inside, &["--cgroup", &target.path]);
    profile.assert_true_stack(CHAIN);
    profile.assert_share(100.0, |stack| stack.process == "chain");
}

#[test]
fn threads_option_adds_the_name_of_the_thread() {
    let profile = record(&["--threads", "--", &workload("family"), "30"]).profile;
    for (function, thread) in
        [("old_thread", "elder"), ("new_thread", "youngster"), ("new_child", "family")]
    {
        profile
            .only(|stack| stack.ends_with(&[function]))
            .assert_share(99.0, |stack| stack.process == "family" && stack.user[0] == thread);
    }
}
