//! What differs between kernels, and kills, which only a guest may have.

use std::fs;
use std::process::Command;

use super::{MIB, assert_leak, record_work, start_service};
use crate::support::agent::Agent;
use crate::support::cgroup::{Cgroup, mount_point};
use crate::support::history::query;
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::workload;

#[test]
fn running_process_and_command_have_their_leaks_measured() {
    const ROUNDS: u64 = 12_000;
    let service = start_service(Command::new(workload("seep")).args([&ROUNDS.to_string(), "50"]));
    let probed = record_work(&service, &["-e", "heap", "--max-slowdown=1000%"], "malloc is probed");
    assert_leak(&probed.profile, "leak", 200 * ROUNDS);
    assert!(probed.output.stderr.contains("probing malloc took about"), "{}", probed.output.stderr);
    let preloaded = record(&["-e", "heap", "--", &workload("seep"), &ROUNDS.to_string()]);
    preloaded
        .profile
        .only(|stack| stack.has("leak"))
        .assert_share(100.0, |stack| stack.is(&["main", "leak"]));
    assert_leak(&preloaded.profile, "leak", 200 * ROUNDS);
}

#[test]
#[ignore = "runs in the guest"]
fn victim_of_its_cgroups_limit_is_in_history_with_its_size_and_its_leak() {
    fs::write(format!("{}/cgroup.subtree_control", mount_point()), "+memory").unwrap();
    let (files, cgroup) = (Scratch::new(), Cgroup::new());
    fs::write(format!("{}/memory.max", cgroup.path), (48 * MIB).to_string()).unwrap();
    let (library, data) = (files.path("libpilotlight_heap.so"), files.path("data"));
    run(pilotlight().args(["sampler", "-o", &library])).assert_status(0);
    let agent = Agent::start_in(&data, &["-v", "--window", "2s"]);
    let mut command = Command::new(workload("seep"));
    let service = start_service(
        command
            .args(["100000000", "1000"])
            .env("LD_PRELOAD", &library)
            .env("OTEL_SERVICE_NAME", "cart"),
    );
    cgroup.add(&service);
    agent.process.await_output("stderr", "the sampler is probed");
    service.send_newline();

    agent.await_metrics(|it| {
        it.sum("pilotlight_oom_kills_total", &[r#"service_name="cart""#]) == 1.0
    });
    agent.stop();
    let answer = query(&data, &["-e", "oom-kill"]);
    assert!(
        answer.stdout.lines().nth(1).is_some_and(|first| first.ends_with(" leak")),
        "{}",
        answer.stdout
    );
    assert!(answer.stderr.contains("cart was killed for lack of memory"), "{}", answer.stderr);
    let timeline: serde_json::Value =
        serde_json::from_str(&query(&data, &["--timeline", "--json"]).stdout).unwrap();
    let [kill] = &timeline["kills"].as_array().unwrap()[..] else { panic!("{timeline}") };
    assert!((45 * MIB..52 * MIB).contains(&kill["resident_bytes"].as_u64().unwrap()), "{kill}");
}
