//! No process costs another its profile, or takes the agent past its budgets.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::agent::{Agent, Metrics};
use crate::support::folded::{Profile, Stack};
use crate::support::process::Process;
use crate::support::workload::{CHAIN, start_chain, workload};

/// The default on a host with two cores.
const CORES: f64 = 0.02;
const HERTZ: f64 = 19.0;
/// The agent decides once a second, and takes a few steps.
const SETTLING: Duration = Duration::from_secs(6);
/// A process is held back only once it owes 0.3 s. One that has not got there by now costs too little to matter.
const ON_CREDIT: Duration = Duration::from_secs(45);
const MIB: f64 = (1 << 20) as f64;

/// A shell with a `/tmp` of its own, which runs `script` once it gets a line.
fn waiting_shell(script: &str) -> Process {
    let [pest, steps, program] = ["pest", "steps", "chain-static"].map(workload);
    let script = format!(
        "exec 3< {pest} 4< {steps} 5< {program}; mount -t tmpfs none /tmp; cd /tmp
         cat <&3 > pest; cat <&4 > steps; cat <&5 > program; chmod +x *
         echo waiting; read line; {script}"
    );
    let shell = Process::spawn(Command::new("unshare").args(["--mount", "sh", "-ec", &script]));
    shell.await_output("stdout", "waiting");
    shell
}

/// By the kernel's account of its pages, and the agent's of its maps. Pages of files can be
/// reclaimed, so they do not count.
fn peak_mib(agent: &Agent, metrics: &Metrics) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.process.pid())).unwrap();
    let [peak_kib, of_files_kib] = ["VmHWM:", "RssFile:"].map(|name| {
        let size = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        size.trim().trim_end_matches(" kB").parse::<f64>().unwrap()
    });
    (1024.0 * (peak_kib - of_files_kib) + metrics.sum("pilotlight_bpf_map_bytes", &[])) / MIB
}

/// With that of its BPF programs.
fn cpu_seconds(agent: &Agent) -> f64 {
    let metrics = agent.await_metrics(|_| true);
    // The ticks of /proc would be too coarse: the budget is only a few of them.
    let (mut clock, mut used) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the variable that it is given.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(agent.process.pid().parse().unwrap(), &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut used), 0);
    }
    used.tv_sec as f64
        + used.tv_nsec as f64 / 1e9
        + metrics.sum("pilotlight_bpf_seconds_total", &[])
}

#[track_caller]
fn assert_harmless(script: &str, measured: Duration) {
    let (service, pest) = (start_chain("chain"), waiting_shell(script));
    let pids = format!("{},{}", service.pid(), pest.pid());
    let agent = Agent::start(&["--max-cpu", "20m", "--window", "2s", "-p", &pids]);
    service.await_cpu_time(Duration::from_millis(500));
    pest.send_newline();
    pest.await_output("stdout", "ready");
    // The budget is a rate, so these stretches are of time.
    let pest_began = Instant::now();
    std::thread::sleep(SETTLING);
    while pest_began.elapsed() < ON_CREDIT && !agent.process.stderr().contains("can pay for") {
        std::thread::sleep(Duration::from_millis(100));
    }
    let (start, cpu_before) = (Instant::now(), cpu_seconds(&agent));
    std::thread::sleep(measured);
    let cpu_share = (cpu_seconds(&agent) - cpu_before) / start.elapsed().as_secs_f64() / CORES;

    drop(pest);
    service.signal(libc::SIGSTOP);
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let end = now();
    let metrics = agent.await_metrics(|metrics| {
        metrics.sum("pilotlight_last_window_timestamp_seconds", &[]) > end
    });
    // A sample that was skipped leaves its time to the next one.
    let due = metrics.sum("pilotlight_cpu_seconds_total", &[]) * HERTZ
        + metrics.sum("pilotlight_samples_lost_total", &[]);
    let profile = agent.await_profile(|_| true).only(|stack| stack.process == "chain");
    let whole = profile.count(|stack| stack.is(CHAIN)) as f64 / profile.total() as f64;
    let (kept, peak_mib) = (metrics.samples() / due * whole, peak_mib(&agent, &metrics));
    println!("{script}: {kept:.3} kept, {cpu_share:.2} of the CPU budget, {peak_mib:.0} MiB");
    assert!(kept >= 0.95, "the service kept {kept} of its samples:\n{profile}");
    assert!(cpu_share <= 1.2, "the agent used {cpu_share} of its CPU budget");
    assert!(peak_mib <= 256.0, "the agent used {peak_mib} MiB");
}

#[test]
fn sparse_perf_map_and_mapping_storm_cost_a_service_nothing() {
    assert_harmless("./pest sparse > log & exec ./pest mappings", Duration::from_secs(8));
}

/// Each process is named from its own map, within that much memory.
fn assert_large_maps_fit(processes: usize, max_mib: f64) {
    let pests = waiting_shell(&format!(
        "for one in $(seq {processes}); do nice ./pest large >> log & done
         until [ $(wc -l < log) = {processes} ]; do sleep 0.1; done; echo ready; wait"
    ));
    pests.send_newline();
    pests.await_output("stdout", "ready");
    let limit = format!("{max_mib}MiB");
    let agent = Agent::start(&["-F", "99", "--max-memory", &limit, "-p", &pests.pid()]);
    let is_named = |stack: &Stack| stack.ends_with(&["needle_[j]"]);
    agent.await_profile(|profile| profile.count(is_named) >= 10 * processes as u64);
    let profile = Profile::parse(&agent.get("/api/v1/profile").text());
    profile.assert_share(95.0, is_named);
    let peak_mib = peak_mib(&agent, &agent.await_metrics(|_| true));
    println!("{processes} perf maps of 12 MB: {peak_mib:.0} MiB");
    assert!(peak_mib <= max_mib, "the agent used {peak_mib} MiB");
}

#[test]
fn large_perf_maps_give_their_names_within_the_memory_budget() {
    assert_large_maps_fit(6, 80.0);
}

mod thorough {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn two_dozen_large_perf_maps_fit_the_default_budget() {
        assert_large_maps_fit(24, 256.0);
    }

    #[test]
    #[ignore = "slow"]
    fn no_kind_of_pest_costs_a_service_its_samples() {
        for script in [
            "exec ./pest sparse",
            "exec ./pest rewritten",
            "exec ./pest maze",
            "exec ./pest mappings",
            "echo ready; while :; do ./steps memfd program 20; done",
            "echo ready; while :; do ./steps; done",
        ] {
            assert_harmless(script, Duration::from_secs(20));
        }
    }
}
