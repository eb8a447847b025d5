//! Over its budget, the agent gives up detail and never totals.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::agent::{Agent, Metrics};
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::wait;
use crate::support::workload::{CHAIN, start_chain};

fn frequency(metrics: &Metrics) -> f64 {
    metrics.sum("pilotlight_sampling_frequency_hertz", &[])
}

fn is_over(metrics: &Metrics, resource: &str) -> bool {
    metrics.sum("pilotlight_over_budget", &[&format!("resource=\"{resource}\"")]) == 1.0
}

/// Scrapes cost CPU too, so these come slowly.
fn await_slowly(agent: &Agent, condition: impl Fn(&Metrics) -> bool) -> Metrics {
    agent.await_metrics(|metrics| {
        condition(metrics) || {
            std::thread::sleep(Duration::from_secs(1));
            false
        }
    })
}

#[test]
fn frequency_falls_totals_hold_and_the_rate_returns() {
    let chain = start_chain("chain");
    wait::until_stopped(&chain);
    // SAFETY: the call takes no arguments.
    let cpu = unsafe { libc::sched_getcpu() }.to_string();
    run(Command::new("taskset").args(["-pc", &cpu, &chain.pid()])).assert_status(0);
    // The budget must lie far above what an idle agent uses, and far below what these samples cost.
    run(Command::new("renice").args(["-n", "-5", "-p", &chain.pid()])).assert_status(0);
    // At this rate, time that a hypervisor steals adds hardly a sample.
    let options = [
        "-F",
        "4999",
        "--unwind",
        "snapshot",
        "--snapshot-budget",
        "1GiB",
        "--ring-size",
        "8MiB",
        "--max-cpu",
        "30m",
        "--window",
        "1s",
    ];
    let agent = Agent::start(&[&options[..], &["-p", &chain.pid()]].concat());
    let before = chain.cpu_time();
    chain.signal(libc::SIGCONT);
    await_slowly(&agent, |metrics| is_over(metrics, "cpu") && frequency(metrics) < 2400.0);
    chain.await_cpu_time(Duration::from_secs(1));
    wait::until_stopped(&chain);
    await_slowly(&agent, |metrics| !is_over(metrics, "cpu") && frequency(metrics) == 4999.0);

    // Time that was passed over comes with the next sample on the same CPU.
    chain.signal(libc::SIGCONT);
    chain.await_cpu_time(Duration::from_millis(20));
    wait::until_stopped(&chain);
    let calm = agent.settled();
    let charged = (chain.cpu_time() - before).as_secs_f64();
    let reported = calm.sum("pilotlight_cpu_seconds_total", &[]);
    assert!((reported / charged - 1.0).abs() < 0.05, "{reported} s of {charged} s");
    assert!(calm.samples() < 0.9 * charged * 4999.0, "{} samples in {charged} s", calm.samples());
    assert!(agent.stop().stderr.contains("over --max-cpu"));
}

#[test]
fn caches_are_shed_and_stacks_stay_true() {
    let chain = start_chain("chain");
    // With so little memory, few copies of stacks can wait while the agent reads the program.
    let agent = Agent::start(&[
        "-F",
        "49",
        "--max-memory",
        "16MiB",
        "--table-size",
        "16MiB",
        "-p",
        &chain.pid(),
    ]);
    let short =
        agent.await_metrics(|metrics| metrics.sum("pilotlight_cache_sheddings_total", &[]) >= 2.0);
    assert!(is_over(&short, "memory") && frequency(&short) == 49.0);
    agent.await_profile(|profile| profile.total() >= 50).assert_true_stack(CHAIN);
}

#[test]
fn looking_does_not_thin_what_is_looked_at() {
    const CORES: f64 = 0.05;
    let chain = start_chain("chain");
    let agent = Agent::start(&["--max-cpu", "50m", "--window", "1s", "-p", &chain.pid()]);
    agent.await_profile(|profile| profile.total() >= 10);
    // The budget is checked once a second, and the first check includes the start.
    agent.settled();
    agent.settled();
    await_slowly(&agent, |metrics| frequency(metrics) == 19.0);
    let (start, before) = (Instant::now(), agent.process.cpu_time());
    let has_looked_enough = || {
        let used = (agent.process.cpu_time() - before).as_secs_f64();
        // Over the budget by twice the three seconds' worth that may be saved up.
        start.elapsed().as_secs() >= 3 && used > CORES * (start.elapsed().as_secs_f64() + 6.0)
    };
    while !has_looked_enough() {
        assert!(start.elapsed().as_secs() < 60, "the queries cost too little to tell");
        agent.get("/api/v1/profile?format=svg").assert_status(200);
        assert_eq!(frequency(&agent.await_metrics(|_| true)), 19.0);
    }
}

#[test]
fn budget_with_no_unit_is_refused_with_examples() {
    for (option, value, example) in
        [("--max-cpu", "1", "0.5%"), ("--max-cpu", "0%", "50m"), ("--max-memory", "256", "16MiB")]
    {
        let refused = run(pilotlight().args(["agent", "--check-config", option, value]));
        assert!(refused.assert_status(2).stderr.contains(example), "{}", refused.stderr);
    }
}
