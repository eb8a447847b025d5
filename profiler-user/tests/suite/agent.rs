//! The agent's routes, and who may use them.

use std::process::Command;

use crate::formats::go_pprof;
use crate::sudo::under_sudo;
use crate::support::agent::{Agent, ROOM, agent_command};
use crate::support::host::{NOBODY, pilotlight};
use crate::support::http;
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{CHAIN, start_chain};

const HERTZ: f64 = 499.0;

fn agent_on_chain(window: &str) -> (Agent, Process) {
    let chain = start_chain("chain");
    let options = ["-F", &HERTZ.to_string(), "--window", window, "-p", &chain.pid()];
    (Agent::start(&[&options[..], &ROOM].concat()), chain)
}

#[test]
fn profile_includes_the_open_window() {
    let (agent, _chain) = agent_on_chain("10m");
    agent.await_profile(|profile| profile.total() >= 100).assert_true_stack(CHAIN);
}

#[test]
fn profile_keeps_closed_windows() {
    let (agent, chain) = agent_on_chain("200ms");
    // One window holds 100 samples at most.
    let before = agent.await_profile(|profile| profile.total() >= 400).total();
    chain.signal(libc::SIGSTOP);
    let profile = agent.await_profile(|_| true);
    assert!(profile.total() >= before);
    profile.assert_true_stack(CHAIN);
}

#[test]
fn profile_comes_as_svg_and_pprof_too() {
    let (agent, _chain) = agent_on_chain("200ms");
    agent.await_profile(|profile| profile.total() >= 50);

    let svg = agent.get("/api/v1/profile?format=svg");
    assert!(svg.assert_status(200).text().contains("<title>inner ("));
    assert!(svg.header("content-type").unwrap().starts_with("image/svg+xml"));

    let (pprof, files) = (agent.get("/api/v1/profile?format=pprof"), Scratch::new());
    let top = go_pprof(&files.write("agent.pb.gz", &pprof.assert_status(200).body), &["-top"]);
    assert!(top.contains(" inner\n"), "{top}");
}

#[test]
fn bad_request_gets_a_4xx_and_a_json_error() {
    let (agent, _chain) = agent_on_chain("10s");
    for (path, status, named) in [
        ("/api/v1/profile?format=crayon", 400, "crayon"),
        ("/api/v1/profile?since=teatime", 400, "teatime"),
        ("/api/v1/nothing", 404, ""),
    ] {
        let error = agent.get(path).assert_status(status).error();
        assert!(!error.is_empty() && error.contains(named), "{path}: {error}");
    }
}

#[test]
fn metrics_count_samples_and_cpu_time_and_pass_promtool() {
    let (agent, chain) = agent_on_chain("200ms");
    let cpu = "pilotlight_cpu_seconds_total";
    let labels = [r#"mode="user""#, "service_name="];
    agent.await_metrics(|metrics| metrics.sum(cpu, &labels) >= 1.0);
    // A sample is counted at once, and its time only when its window closes.
    wait::until_stopped(&chain);
    let metrics = agent.settled();
    let text = &metrics.text;

    let ratio = metrics.sum(cpu, &[]) * HERTZ / metrics.samples();
    assert!((0.95..=1.05).contains(&ratio), "CPU time and samples disagree:\n{text}");
    assert_eq!(metrics.sum("pilotlight_build_info", &["version="]), 1.0, "{text}");
    assert!(metrics.sum("process_cpu_seconds_total", &[]).fract() > 0.0, "{text}");
    assert!(metrics.sum("process_resident_memory_bytes", &[]) > 0.0, "{text}");
    for name in ["pilotlight_samples_lost_total", "pilotlight_stacks_truncated_total"] {
        assert!(text.contains(&format!("\n{name}{{reason=")), "no {name} in:\n{text}");
    }

    let files = Scratch::new();
    let check = format!("promtool check metrics < {}", files.write("metrics", text));
    run(Command::new("sh").args(["-c", &check])).assert_status(0);
}

#[test]
fn another_local_user_gets_health_and_metrics_but_no_profile() {
    let (agent, _chain) = agent_on_chain("10s");
    for path in ["/healthz", "/readyz", "/metrics"] {
        http::get_as(NOBODY, &agent.address, path).assert_status(200);
    }
    let refusal = http::get_as(NOBODY, &agent.address, "/api/v1/profile");
    assert!(!refusal.assert_status(403).error().is_empty());
}

#[test]
fn user_who_ran_sudo_gets_the_profile() {
    let chain = start_chain("chain");
    let agent = Agent::start_with(under_sudo(), &["-p", &chain.pid()]);
    http::get_as(NOBODY, &agent.address, "/api/v1/profile").assert_status(200);
    http::get_as(NOBODY - 1, &agent.address, "/api/v1/profile").assert_status(403);
}

#[test]
fn sigterm_and_ctrl_c_end_the_agent_with_status_0() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let (agent, _chain) = agent_on_chain("10s");
        agent.process.signal(signal);
        agent.process.finish().assert_status(0);
    }
}

#[test]
fn agent_that_takes_over_loses_at_most_a_window_and_stores_none_twice() {
    let (target, data) = (start_chain("chain"), Scratch::new());
    let options = ["--take-over", "--window=500ms", "-p", &target.pid()];
    let old = Agent::start_in(data.folder(), &options);
    old.settled();
    let new = Process::spawn(&mut agent_command(pilotlight(), data.folder(), &options));
    let address = new.await_output("stderr", "standing by on http://");
    let address = address.split(' ').next().unwrap();
    http::get(address, "/readyz").assert_status(200);
    http::get(address, "/api/v1/profile").assert_status(503);
    old.settled();
    old.stop();
    new.await_output("stderr", "listening on");
    wait::until("windows of its own", || {
        http::get(address, "/metrics").text().contains("pilotlight_cpu_seconds_total{")
    });
    new.signal(libc::SIGTERM);
    new.finish().assert_status(0);

    let database = rusqlite::Connection::open(data.path("history.sqlite")).unwrap();
    let gaps = "SELECT start_ns - lag(end_ns, 1, start_ns) OVER (ORDER BY start_ns) FROM blocks WHERE tier = 0";
    let mut gaps = database.prepare(gaps).unwrap();
    let gaps = Vec::from_iter(gaps.query_map([], |row| row.get::<_, i64>(0)).unwrap().flatten());
    assert!(gaps.iter().all(|&ns| ns >= 0) && gaps.iter().sum::<i64>() <= 550_000_000, "{gaps:?}");
}
