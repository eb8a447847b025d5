//! Time off the CPU, against what the workloads measure themselves.

use std::time::Instant;

use crate::formats::{go_pprof, total};
use crate::registers::{names, record_samples};
use crate::support::agent::{Agent, agent_command};
use crate::support::folded::{Profile, Stack};
use crate::support::history::query;
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::record::{Recorded, record};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{start, start_chain, workload};

const HIBERNATING: &[&str] = &["main", "hibernate"];

fn record_naps(options: &[&str], mode: &str) -> Recorded {
    record(&[&["-e", "off-cpu"], options, &["--", &workload("naps"), mode]].concat())
}

fn is_preempted(stack: &Stack) -> bool {
    stack.kernel.last().is_some_and(|leaf| leaf == "[preempted]")
}

/// The microseconds for which `naps` says that a function did not run.
pub fn own_measure(recorded: &Recorded, function: &str) -> u64 {
    let mut lines = recorded.output.stdout.lines();
    lines.find_map(|line| line.strip_prefix(function)).unwrap().trim().parse().unwrap()
}

#[track_caller]
fn assert_within_5_percent(recorded: &Recorded, function: &str) {
    let (expected, profile) = (own_measure(recorded, function), &recorded.profile);
    let found = profile.count(|stack| stack.is(&["main", function]));
    assert!(found.abs_diff(expected) <= expected / 20, "{function}: {expected} us\n{profile}");
}

#[test]
fn sleeps_come_out_within_5_percent_with_whole_stacks() {
    let recorded = record_naps(&[], "timed");
    for (function, asked_us) in [("long_nap", 900_000), ("short_naps", 300_000)] {
        assert_within_5_percent(&recorded, function);
        let asleep = recorded.profile.count(|stack| {
            let in_sleep = stack.kernel.iter().any(|frame| frame.contains("nanosleep"));
            stack.has(function) && in_sleep && !is_preempted(stack)
        });
        assert!(asleep >= asked_us * 95 / 100, "{}", recorded.profile);
    }
    let is_ours = |frame: &String| frame.starts_with("bpf_") || frame.starts_with("__bpf_");
    recorded.profile.assert_share(100.0, |stack| !stack.kernel.iter().any(is_ours));
}

#[test]
fn preempted_time_is_told_from_blocked_time() {
    let files = Scratch::new();
    let pprof = files.path("profile.pb.gz");
    // On a busy machine, brief preemptions add up.
    let recorded = record_naps(&["-o", &pprof, "--off-cpu-min", "1us"], "rival");
    assert_within_5_percent(&recorded, "toil");
    recorded.profile.only(|stack| stack.has("toil")).assert_share(95.0, is_preempted);
    let blocked = recorded.profile.count(|stack| stack.has("short_naps") && !is_preempted(stack));
    assert!(blocked >= 285_000, "{}", recorded.profile);

    for (state, function) in [("preempted", " toil\n"), ("blocked", " short_naps\n")] {
        let top = go_pprof(&pprof, &["-top", &format!("-tagfocus=state={state}")]);
        assert!(top.contains(function), "{top}");
        assert_eq!(top.contains("[preempted]"), state == "preempted", "{top}");
    }
}

#[test]
fn waits_under_the_minimum_are_left_out() {
    let options = ["-e", "off-cpu", "--off-cpu-min", "800ms", "--", &workload("naps"), "timed"];
    let (samples, _) = record_samples(&options);
    assert!(samples.iter().any(|sample| names(sample, "user").contains(&"long_nap")));
    for sample in samples {
        assert!(sample["period"].as_u64().unwrap() >= 800_000_000, "{sample}");
    }
}

#[test]
fn long_wait_after_a_burst_of_short_ones_is_counted_exactly() {
    let recorded = record_naps(&[], "restless");
    assert_within_5_percent(&recorded, "long_nap");
}

/// The agent takes only four of a thread's waits in a row, so each long one has to get its stack late.
fn assert_agent_keeps_long_waits(bursts: u64) {
    let data = Scratch::new();
    let options = ["-e", "off-cpu", "--", &workload("naps"), "bursts", &bursts.to_string()];
    let said = run(&mut agent_command(pilotlight(), data.folder(), &options));
    let line =
        said.assert_status(0).stdout.lines().find_map(|line| line.strip_prefix("half_second "));
    let expected: u64 = line.unwrap().parse().unwrap();
    let profile = Profile::parse(&query(data.folder(), &["-o", "-"]).stdout);
    let found = profile.count(|stack| stack.is(&["main", "half_second"]));
    println!("off-cpu: {found} of {expected} us");
    assert!(found.abs_diff(expected) <= expected / 20, "{expected} us\n{profile}");
}

#[test]
fn agent_keeps_the_stack_of_each_long_wait_after_short_ones() {
    assert_agent_keeps_long_waits(6);
}

#[test]
fn agent_shows_a_sleep_after_a_burst_while_it_lasts() {
    let agent =
        Agent::start(&["-e", "off-cpu", "--window", "500ms", "--", &workload("naps"), "relapse"]);
    agent.await_profile(|profile| profile.count(|stack| stack.is(HIBERNATING)) > 500_000);
}

#[test]
fn thread_still_asleep_at_the_end_is_counted() {
    let (files, started) = (Scratch::new(), Instant::now());
    // The command ends while its child sleeps on.
    let script =
        "$0 forever >$1 & until grep -q pause /proc/$!/stack; do sleep 0.05; done; sleep 0.5";
    let command = ["sh", "-c", script, &workload("naps"), &files.path("ready")];
    let profile = record(&[&["-e", "off-cpu", "--"], &command[..]].concat()).profile;
    let asleep = profile.count(|stack| stack.is(HIBERNATING) && !stack.kernel.is_empty());
    assert!((500_000..started.elapsed().as_micros() as u64).contains(&asleep), "{profile}");
}

/// Starts a process that sleeps in `HIBERNATING` until it is dropped.
fn start_sleeper() -> Process {
    let naps = start("naps", &["forever"]);
    let state = format!("/proc/{}/syscall", naps.pid());
    // The number of `pause` on x86-64, the only processor that `naps` is built for.
    let pause = "34 ".to_owned();
    wait::until("it to sleep", || std::fs::read_to_string(&state).unwrap().starts_with(&pause));
    naps
}

#[test]
fn thread_asleep_before_the_start_is_counted_from_the_start() {
    let (naps, started) = (start_sleeper(), Instant::now());
    let profile = record(&["-e", "off-cpu", "-d", "500ms", "-p", &naps.pid()]).profile;
    profile.assert_share(100.0, |stack| stack.is(HIBERNATING) && !stack.kernel.is_empty());
    let expected = 475_000..started.elapsed().as_micros() as u64;
    assert!(expected.contains(&profile.total()), "not in {expected:?}:\n{profile}");
}

#[test]
fn agent_stores_off_cpu_time_beside_cpu_time() {
    let (data, naps) = (Scratch::new(), start_sleeper());
    let chain = start_chain("chain");
    let (started, pids) = (Instant::now(), format!("{},{}", naps.pid(), chain.pid()));
    let options = ["-e", "cpu-clock", "-e", "off-cpu", "-F", "199", "--window", "1s", "-p", &pids];
    let agent = Agent::start_in(data.folder(), &options);
    let asleep = |folded: &str| Profile::parse(folded).count(|stack| stack.is(HIBERNATING));
    let served = wait::until_some("a wait that goes on to be served", || {
        let answer = agent.get("/api/v1/profile?event=off-cpu");
        Some(asleep(&answer.assert_status(200).text())).filter(|&us| us >= 1_000_000)
    });
    agent.await_profile(|profile| profile.count(|stack| stack.has("inner")) > 0);
    agent.stop();

    let stored = |options: &[&str]| {
        let output = query(data.folder(), &[options, &["-o", "-"]].concat());
        output.assert_status(0).stdout.clone()
    };
    let blocked = asleep(&stored(&["--event", "off-cpu", "--match", "state=\"blocked\""]));
    assert!((served..started.elapsed().as_micros() as u64).contains(&blocked), "{blocked} us");
    assert_eq!(asleep(&stored(&["--event", "off-cpu", "--match", "state=\"preempted\""])), 0);
    let on_cpu = stored(&[]);
    assert!(on_cpu.contains(";inner") && asleep(&on_cpu) == 0, "{on_cpu}");
}

#[test]
fn stacks_taken_of_a_pipe_ping_pong_have_a_ceiling() {
    let (data, files) = (Scratch::new(), Scratch::new());
    let (pingpong, pprof) = (workload("pingpong"), files.path("profile.pb.gz"));
    let command = ["sh", "-c", "echo | $0 1 50000", &pingpong];
    let options = [&["-e", "off-cpu", "--off-cpu-min", "1us", "--"], &command[..]].concat();
    let started = Instant::now();
    run(&mut agent_command(pilotlight(), data.folder(), &options)).assert_status(0);
    // There are 100,000 waits. A busy machine draws them out, and more are then taken.
    let ceiling = 1000.0 * (1.0 + started.elapsed().as_secs_f64());

    query(data.folder(), &["--event", "off-cpu", "-o", &pprof]).assert_status(0);
    let top = go_pprof(&pprof, &["-top", "-sample_index=samples"]);
    assert!(top.contains(" ping\n") && total(&top) < ceiling, "the ceiling is {ceiling}:\n{top}");
}

mod guest {
    use super::*;
    use crate::guest::require_guest;

    #[test]
    #[ignore = "runs in the guest"]
    fn sleeps_come_out_within_5_percent_on_this_kernel() {
        require_guest();
        let recorded = record_naps(&[], "timed");
        assert_within_5_percent(&recorded, "long_nap");
        assert_within_5_percent(&recorded, "short_naps");
    }

    #[test]
    #[ignore = "runs in the guest"]
    fn long_waits_keep_their_stacks_on_this_kernel() {
        require_guest();
        assert_agent_keeps_long_waits(4);
    }
}

mod thorough {
    #[test]
    #[ignore = "takes 20 seconds"]
    fn agent_keeps_forty_long_waits() {
        super::assert_agent_keeps_long_waits(40);
    }
}
