//! The agent at its default events, and levels in history.

use std::process::Command;

use model::{Event, FrameKind, Profile, SampleKey, Value};
use serde_json::Value as Json;

use super::{MIB, assert_near, bytes_of, start_service, work};
use crate::support::agent::Agent;
use crate::support::cgroup::Cgroup;
use crate::support::history::{HOUR, MIDNIGHT, MINUTE, ROOMY, open, query, total, window};
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, workload};
use crate::support::{folded, wait};

#[test]
fn default_agent_has_sizes_of_all_and_heaps_of_go_and_of_those_with_probes() {
    let (files, cgroup) = (Scratch::new(), Cgroup::new());
    build_in(
        files.folder(),
        "go build -o of-go $SOURCES/seep.go; $CC -o pool $SOURCES/pool.c; cp $SOURCES/seep.py .",
    );
    let library = files.path("libpilotlight_heap.so");
    run(pilotlight().args(["sampler", "-o", &library])).assert_status(0);
    let start = |name: &str, command: &mut Command| {
        let service = start_service(command.env("OTEL_SERVICE_NAME", name));
        cgroup.add(&service);
        service
    };
    let services = [
        start("plain", Command::new(workload("seep")).args(["500000", "10000"])),
        start(
            "c",
            Command::new(workload("seep")).args(["500000", "10000"]).env("LD_PRELOAD", &library),
        ),
        start(
            "python",
            Command::new("/usr/bin/python3")
                .args([&files.path("seep.py"), "500000", "10000"])
                .env("LD_PRELOAD", &library),
        ),
        start("go", Command::new(files.path("of-go")).args(["100000", "8192"])),
        start("pool", &mut Command::new(files.path("pool"))),
    ];
    let agent = Agent::start(&["-v", "--cgroup", &cgroup.path, "--window", "1s"]);
    services[1..].iter().for_each(|it| {
        drop(agent.process.await_output("stderr", &format!("process {}: ", it.pid())))
    });
    services.iter().for_each(work);

    let heap_of = |service: &str| {
        let path = format!("/api/v1/profile?event=heap&match=service_name%3D{service}");
        folded::Profile::parse(&agent.get(&path).assert_status(200).text())
    };
    wait::until("Go's reading", || bytes_of(&heap_of("go"), "main.leak") > 18_000_000);
    agent.settled();
    let metrics = agent.settled();
    for (service, function, truth) in [
        ("c", "leak", 100_000_000),
        ("python", "leak", 100_000_000),
        ("go", "main.leak", 20_800_000),
    ] {
        assert_near(bytes_of(&heap_of(service), function), truth, heap_of(service));
    }
    assert_eq!((bytes_of(&heap_of("pool"), "take"), heap_of("plain").total()), (10 * MIB, 0));

    let status = std::fs::read_to_string(format!("/proc/{}/status", services[0].pid())).unwrap();
    let anonymous = status.lines().find_map(|line| {
        line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    let shown = metrics
        .sum("pilotlight_resident_bytes", &[r#"service_name="plain""#, r#"memory="anonymous""#]);
    assert!(
        (shown / 1024.0 / anonymous.unwrap() as f64 - 1.0).abs() < 0.02,
        "{shown} of {anonymous:?} kB"
    );
    assert!(
        metrics.text.contains(r#"pilotlight_oom_kills_total{service_name="plain"} 0"#),
        "{}",
        metrics.text
    );

    let pprof = files.path("heap.pb.gz");
    let said = run(pilotlight().args([
        "query",
        "--agent",
        &agent.url(),
        "-e",
        "heap",
        "--match",
        "service_name=c",
        "-o",
        &pprof,
    ]))
    .stderr;
    assert!(said.contains("of anonymous memory"), "{said}");
    let listing = build_in(files.folder(), "go tool pprof -top heap.pb.gz");
    assert!(listing.contains("Type: inuse_space") && listing.contains("leak"), "{listing}");
}

/// Each window allocates 100 bytes, and holds one more byte than the last. `gone` ends after five minutes.
fn growing_store(folder: &str) {
    let mut store = open(folder, ROOMY);
    for (index, start) in (1..).zip((MIDNIGHT..MIDNIGHT + 2 * HOUR + MINUTE).step_by(10)) {
        let mut profile = window(start, 10, "api;work 1");
        let add = |profile: &mut Profile, event: &str, service: &str, weight| {
            let (event, frame) = (
                profile.intern_event(&Event::of_memory(event)),
                profile.named_frame("grow", FrameKind::Native),
            );
            let (labels, stack) = (
                profile.intern_labels([("service_name", service), ("comm", service)]),
                profile.intern_stack(&[frame]),
            );
            profile.add(SampleKey { event, labels, stack }, Value { samples: weight, weight });
        };
        add(&mut profile, Event::HEAP, "api", index);
        add(&mut profile, Event::ALLOC, "api", 100);
        if index <= 30 {
            add(&mut profile, Event::HEAP, "gone", 5);
        }
        store.insert(&profile).unwrap();
        store.maintain(profile.span.unwrap().end_ns).unwrap();
    }
}

#[test]
fn level_over_a_range_is_its_last_reading_in_every_tier_and_its_diff_is_growth() {
    let files = Scratch::new();
    growing_store(files.folder());
    let ask = |since: i64, until: i64, more: &[&str]| {
        let [since, until] = [since, until].map(|seconds| (MIDNIGHT + seconds).to_string());
        query(files.folder(), &[&["--since", &since, "--until", &until], more].concat())
    };
    for until in [10 * MINUTE + 10, 11 * MINUTE, 20 * MINUTE, HOUR, 2 * HOUR] {
        let [held, allocated] =
            ["heap", "alloc"].map(|event| total(&ask(0, until, &["-e", event, "-o", "-"]).stdout));
        assert_eq!((held, allocated), (until as u64 / 10, 10 * until as u64), "until {until}");
    }
    let ended = ask(0, 2 * HOUR, &["-e", "heap", "--match", "service_name=gone", "-o", "-"]);
    assert!(
        total(&ended.stdout) == 5 && ended.stderr.contains("00:04:50 to 00:05:00"),
        "{}",
        ended.stderr
    );

    let timeline: Json =
        serde_json::from_str(&ask(0, 2 * HOUR, &["-e", "heap", "--timeline", "--json"]).stdout)
            .unwrap();
    let values = Vec::from_iter(
        timeline["series"][0]["values"].as_array().unwrap().iter().map(|it| it.as_f64().unwrap()),
    );
    assert_eq!(values, Vec::from_iter((1..=24).map(|step| f64::from(30 * step))));

    let [before, after] = [(0, 10 * MINUTE), (10 * MINUTE, 2 * HOUR)]
        .map(|(since, until)| format!("{}..{}", MIDNIGHT + since, MIDNIGHT + until));
    let diff = run(pilotlight().args([
        "diff",
        "--data-dir",
        files.folder(),
        "-e",
        "heap",
        &before,
        &after,
    ]));
    assert!(diff.stdout.contains("60 B") && diff.stdout.contains("720 B"), "{}", diff.stdout);
}
