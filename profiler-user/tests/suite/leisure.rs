//! At a low rate the agent wakes seldom and learns late. Its stacks must be as good all the same.

use std::process::Command;

use crate::support::agent::{Agent, ROOM};
use crate::support::folded::Profile;
use crate::support::host::kernel_can_walk;
use crate::support::process::Process;
use crate::support::runtime::with_priority;
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, deep_stack, start_chain, workload};

/// The highest rate that counts as low.
fn watch(process: &Process) -> Agent {
    with_priority(|| Agent::start(&[&ROOM[..], &["-F", "50", "-p", &process.pid()]].concat()))
}

/// The first 100 samples of the processes of that name, while a shell repeats `step`.
fn of_loop(step: &str, name: &str) -> Profile {
    let scratch = Scratch::new();
    let script = format!("n=0; while :; do n=$((n + 1)); {step}; done");
    let shell =
        Process::spawn(Command::new("sh").args(["-c", &script]).current_dir(scratch.folder()));
    let own = |profile: &Profile| profile.only(|stack| stack.process.starts_with(name));
    own(&watch(&shell).await_profile(|profile| own(profile).total() >= 100))
}

#[test]
fn code_that_recurs_is_walked_in_the_kernel() {
    let chain = start_chain("chain");
    let agent = watch(&chain);
    agent.await_profile(|profile| profile.total() >= 60).assert_true_stack(CHAIN);
    let metrics = agent.settled();
    let [in_kernel, in_user] = ["kernel", "user"]
        .map(|place| metrics.sum("pilotlight_samples_total", &[&format!("unwound=\"{place}\"")]));
    assert_eq!(in_kernel > in_user, kernel_can_walk(), "{in_kernel} against {in_user}");
}

#[test]
fn short_programs_whose_files_are_removed_are_named() {
    let step = format!("cp {} brief$n; ./brief$n 3 40; rm brief$n", workload("deep"));
    of_loop(&step, "brief").assert_share(85.0, |stack| stack.is(&deep_stack(3)));
}

#[test]
fn short_scripts_show_their_functions_from_their_first_sample() {
    // Each gets about one sample.
    let script = "import time\nwhile time.process_time() < 0.025: sum(range(999))";
    let profile = of_loop(&format!("/usr/bin/python3 -S -c '{script}'"), "python3");
    profile.assert_share(90.0, |stack| !stack.has("_PyEval_EvalFrameDefault"));
    profile.assert_share(25.0, |stack| stack.has("<module> (<string>)"));
}
