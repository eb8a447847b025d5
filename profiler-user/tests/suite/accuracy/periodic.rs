//! Sampling falls in step with nothing, and misses no work.

use std::time::Duration;

use crate::support::agent::Agent;
use crate::support::folded::Profile;
use crate::support::http::encoded;
use crate::support::process::Process;
use crate::support::runtime::record_promptly;
use crate::support::wait;
use crate::support::workload::{start, workload};

/// The scheduler's own count, which is exact.
fn cpu_seconds(process: &Process) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{}/schedstat", process.pid())).unwrap();
    text.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}

/// Each job is its period in nanoseconds and its work in microseconds. Returns by how many standard
/// deviations the agent is off for each.
fn errors(jobs: &[[&str; 2]], hertz: f64, length: Duration) -> Vec<f64> {
    let processes: Vec<_> = jobs.iter().map(|job| start("periodic", job)).collect();
    processes.iter().for_each(|process| process.signal(libc::SIGSTOP));
    let pids: Vec<_> = processes.iter().map(Process::pid).collect();
    let agent = Agent::start(&["-F", &hertz.to_string(), "-p", &pids.join(",")]);
    let before: Vec<_> = processes.iter().map(cpu_seconds).collect();
    processes.iter().for_each(|process| process.signal(libc::SIGCONT));
    std::thread::sleep(length);
    processes.iter().for_each(|process| process.signal(libc::SIGSTOP));
    let stopped = jiff::Timestamp::now();
    wait::until("the agent to name what it has sampled", || {
        let until = agent.get("/api/v1/profile").header("pilotlight-until").map(str::parse);
        until.is_some_and(|until: Result<jiff::Timestamp, _>| until.unwrap() > stopped)
    });
    let error = |((process, before), job): ((&Process, f64), _)| {
        let matchers = encoded(&format!("pid=\"{}\"", process.pid()));
        let answer = agent.get(&format!("/api/v1/profile?match={matchers}"));
        let samples = Profile::parse(&answer.text()).total() as f64;
        let expected = (cpu_seconds(process) - before) * hertz;
        let error = (samples - expected) / expected.sqrt();
        println!("{job:?}: {samples} samples of {expected:.1}, {error:+.1} standard deviations");
        error
    };
    processes.iter().zip(before).zip(jobs).map(error).collect()
}

/// A fixed timer gives this job no samples or five times too many: 15 deviations or more. Hits come
/// in bursts, so chance gives a fifth more spread than a Poisson count has. The bound is 42%.
#[test]
fn job_with_the_period_of_the_sampling_clock_gets_its_share() {
    let errors = errors(&[["5025125", "1000"]], 199.0, Duration::from_secs(6));
    assert!(errors[0].abs() < 6.5, "{errors:?}");
}

#[test]
fn every_tenth_event_is_not_always_the_same_of_two_that_take_turns() {
    for event in ["page-faults", "syscalls:sys_enter_madvise"] {
        let profile =
            record_promptly(&["-e", event, "-c", "10"], &[&workload("turns"), "20000"]).profile;
        for name in ["first", "second"] {
            let events = profile.count(|stack| stack.has(name));
            // The standard deviation is 424.
            assert!((17_600..22_400).contains(&events), "{event}: {name} has {events} of 20,000");
        }
    }
}

mod thorough {
    use super::*;

    #[test]
    #[ignore = "takes minutes"]
    fn jobs_of_four_periods_are_within_three_standard_deviations() {
        let jobs = [
            ["10000000", "300"],
            ["100000000", "1500"],
            ["52631578", "1500"],
            ["1000000000", "12000"],
        ];
        let errors = errors(&jobs, 19.0, Duration::from_secs(120));
        assert!(errors.iter().all(|error| error.abs() < 3.0), "{errors:?}");
    }
}

mod guest {
    use super::*;
    use crate::guest::{Setting, require_guest};

    #[test]
    #[ignore = "runs in the guest"]
    fn softirq_on_an_idle_cpu_is_sampled_and_idling_is_not() {
        require_guest();
        // The second CPU then receives all that the first sends, and has fragments to join.
        let _steering = Setting::change("/sys/class/net/lo/queues/rx-0/rps_cpus", "2");
        let _small_packets = Setting::change("/sys/class/net/lo/mtu", "1280");
        let _sender = start("datagrams", &[]);
        // The agent must leave that CPU idle too.
        let mut on_first_cpu = std::process::Command::new("taskset");
        on_first_cpu.args(["-c", "0", crate::support::host::binary()]);
        let agent = Agent::start_with(on_first_cpu, &["-F", "499"]);
        let of_idle =
            |profile: &Profile| profile.only(|stack| stack.process.starts_with("swapper"));
        let idle = of_idle(&agent.await_profile(|profile| of_idle(profile).total() >= 20));
        idle.assert_share(100.0, |stack| {
            stack.kernel.iter().any(|frame| frame.contains("softirq"))
        });
    }
}
