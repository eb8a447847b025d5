//! Pushing to a real OpenTelemetry Collector, set up by our example. The stand-in is its back end.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::process::Command;

use crate::push::{Host, assert_has, awkward_window, minutes_ago};
use crate::support::agent::Agent;
use crate::support::history::{ROOMY, query, total};
use crate::support::process::Process;
use crate::support::scratch::Scratch;
use crate::support::stand_in::{StandIn, sum};
use crate::support::wait;
use crate::support::workload::workload;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// No other test takes ports here, so ours stays free while the collector is down.
const ADDRESS: &str = "127.0.0.3";

struct Collector {
    process: Option<Process>,
    url: String,
    back_end: StandIn,
    files: Scratch,
}

impl Collector {
    fn start() -> Self {
        let (back_end, files) = (StandIn::start("ok"), Scratch::new());
        let address = TcpListener::bind((ADDRESS, 0)).unwrap().local_addr().unwrap();
        let more = format!(
            "receivers: {{otlp: {{protocols: {{http: {{endpoint: '{address}'}}}}}}}}\n\
             exporters: {{otlp_http: {{endpoint: '{}', sending_queue: {{enabled: false}}, retry_on_failure: {{enabled: false}}}}}}\n\
             service: {{telemetry: {{metrics: {{level: none}}}}, pipelines: {{profiles: {{exporters: [debug, otlp_http]}}}}}}",
            back_end.url
        );
        files.write("more.yaml", more);
        let mut collector =
            Self { process: None, url: format!("http://{address}"), back_end, files };
        collector.resume();
        collector
    }

    fn resume(&mut self) {
        let program = format!("{ROOT}/target/collector/collector");
        assert!(
            std::path::Path::new(&program).exists(),
            "there is no {program}\n  try: cargo xtask test"
        );
        let configs =
            [format!("{ROOT}/examples/otel-collector.yaml"), self.files.path("more.yaml")];
        let process = Process::spawn(
            Command::new(program)
                .arg("--feature-gates=service.profilesSupport")
                .args(configs.map(|it| format!("--config={it}"))),
        );
        process.await_output("stderr", "Everything is ready");
        self.process = Some(process);
    }
}

#[test]
fn totals_equal_the_history_through_outages_of_the_collector_its_back_end_and_the_agent() {
    let (host, mut collector) = (Host::busy(), Collector::start());
    let url = collector.url.clone();
    let agent = host.agent(&["--otlp", &url]);
    let await_more = |name: &str| {
        let before = agent.await_metrics(|_| true).sum(name, &[]);
        agent.await_metrics(|metrics| metrics.sum(name, &[]) >= before + 2.0);
    };
    await_more("pilotlight_push_windows_total");
    collector.back_end.follow("503");
    await_more("pilotlight_push_failures_total");
    collector.process = None;
    await_more("pilotlight_push_failures_total");
    drop(agent);

    collector.back_end.follow("ok");
    collector.resume();
    let said = host.drain(host.agent(&["--otlp", &url]));
    assert_eq!(sum(&collector.back_end.accepted()), host.history(), "{said}");
}

#[test]
fn every_kind_of_event_arrives_with_its_total_and_its_labels() {
    let (collector, data) = (Collector::start(), Scratch::new());
    let events = "cpu-clock,wall,off-cpu,heap,alloc,page-faults,syscalls:sys_enter_getppid";
    let script = format!(
        "{} once; {} serving 600; {} 100000 100000",
        workload("calls"),
        workload("requests"),
        workload("seep")
    );
    let options = [
        "--otlp",
        &collector.url,
        "--window=200ms",
        "-F",
        "199",
        "-e",
        events,
        "--count=1",
        "--label=zone=n",
        "--",
        "sh",
        "-c",
        &script,
    ];
    let agent = Agent::start_in(data.folder(), &options);
    agent.process.await_output("stdout", "ready");
    agent.process.send_newline();
    let of_type = |kind: &str| {
        Vec::from_iter(
            collector.back_end.accepted().into_iter().filter(|it| it.types[0].starts_with(kind)),
        )
    };
    wait::until("a heap", || !of_type("inuse_space").is_empty());
    agent.await_metrics(|metrics| metrics.sum("pilotlight_push_lag_seconds", &[]) == 0.0);
    agent.process.signal(libc::SIGTERM);
    agent.process.finish();

    for (event, kind, divisor) in [
        ("cpu-clock", "samples", 1),
        ("wall", "wall", 1000),
        ("off-cpu", "off_cpu", 1000),
        ("alloc", "alloc_space", 1),
        ("page-faults", "page_faults", 1),
        ("syscalls:sys_enter_getppid", "syscalls", 1),
    ] {
        let folded = query(data.folder(), &["-e", event, "--show-idle", "-o", "-"]).stdout;
        let arrived = sum(&of_type(kind)).values().sum::<u64>() / divisor;
        // Folded text rounds each stack to a microsecond.
        let rounding = if divisor == 1 { 0 } else { folded.lines().count() as u64 };
        assert!(
            arrived > 0 && arrived.abs_diff(total(&folded)) <= rounding,
            "{event}: {arrived} of\n{folded}"
        );
    }
    let of_requests = Vec::from_iter(
        of_type("samples").into_iter().filter(|it| it.labels["service.name"] == "requests"),
    );
    assert_has(&of_requests[0].labels, &[("zone", "n")]);
    let has_all = |labels: &BTreeMap<String, String>| {
        ["link", "http.route", "tenant", "process.pid", "thread.name"]
            .iter()
            .all(|it| labels.contains_key(*it))
    };
    assert!(of_requests.iter().flat_map(|it| &it.requests).any(has_all), "{of_requests:?}");
    assert!(of_type("wall").iter().all(|it| it.sample_labels.contains_key("reason")));
}

#[test]
fn huge_window_with_odd_texts_and_a_pods_labels_arrives_whole() {
    let (host, collector) = (Host::idle(), Collector::start());
    let options = ["--otlp", &collector.url, "--push-timeout", "2m"];
    host.drain(host.agent_behind(&options, ROOMY, &[awkward_window(minutes_ago(5))]));
    let (waits, cpu): (Vec<_>, Vec<_>) =
        collector.back_end.accepted().into_iter().partition(|it| it.types[0].contains("off_cpu"));
    assert_eq!(sum(&cpu).values().sum::<u64>(), 17_000 + 2400 + 3);
    let of_pod = [
        ("k8s.namespace.name", "shop"),
        ("k8s.pod.name", "api-0"),
        ("k8s.container.name", "app"),
        ("k8s.pod.label.39", "v"),
    ];
    assert_has(&waits[0].labels, &of_pod);
}
