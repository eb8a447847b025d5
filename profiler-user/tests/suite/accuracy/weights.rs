//! Every answer follows the weights, keeps its totals, and says what it rests on.

use std::time::Duration;

use agent::Limits;
use model::{Profile, Value};

use crate::support::agent::Agent;
use crate::support::history::{MIDNIGHT, ROOMY, open, query, rows, total, window};
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::{start_chain, workload};

const WINDOW: [&str; 4] = ["--since", "2024-03-01T00:00:00Z", "--until", "2024-03-01T00:00:10Z"];

#[test]
fn folded_text_of_an_event_whose_period_varies_holds_the_periods() {
    let files = Scratch::new();
    let samples = files.path("samples.jsonl");
    let recorded =
        record(&["-e", "page-faults", "-o", &samples, "--", &workload("maze"), "100000"]);
    let period = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["period"].as_u64();
    let lines = files.read("samples.jsonl");
    let faults: u64 = lines.lines().filter_map(period).sum();
    assert!(faults > 2 * recorded.stat("samples"), "the period never rose");
    assert_eq!(recorded.profile.total(), faults);
}

/// `thinned` took one sample in 20.
fn thinned_window() -> Profile {
    let mut profile = window(MIDNIGHT, 10, "api;main;steady 100\napi;main;thinned 0");
    let (key, _) = profile.samples().last().unwrap();
    profile.add(key, Value { samples: 15, weight: 3_000_000_000 });
    profile
}

#[test]
fn thinned_samples_keep_their_weight_and_the_answer_gives_their_rate() {
    let data = Scratch::new();
    open(data.folder(), ROOMY).append(&thinned_window()).unwrap();
    let svg = data.path("out.svg");
    let output = query(data.folder(), &[&WINDOW[..], &["-o", "-", "-o", &svg]].concat());
    assert_eq!(output.assert_status(0).stdout, "api;main;steady 100\napi;main;thinned 300\n");
    let timeline = query(data.folder(), &[&WINDOW[..], &["--timeline"]].concat());
    for said in [&output.stderr, &timeline.stderr, &data.read("out.svg")] {
        assert!(said.contains("cpu-clock at 28.8 Hz on average, not 100"), "{said}");
    }
    assert!(output.stderr.contains("warning: this rests on 115 samples"), "{}", output.stderr);
}

#[test]
fn top_limits_functions_and_not_groups_and_says_what_is_left_out() {
    let data = Scratch::new();
    let lines =
        (1..=5).flat_map(|service| (1..=4).map(move |n| format!("s{service};main;f{n} {n}0\n")));
    open(data.folder(), ROOMY).append(&window(MIDNIGHT, 10, &lines.collect::<String>())).unwrap();
    let options = ["--group-by", "service_name", "--top", "2"];
    let table = query(data.folder(), &[&WINDOW[..], &options].concat()).stdout;
    for (part, count) in [("service_name=", 5), (" f4", 5), (" f2", 0), ("(2 more)", 5)] {
        assert_eq!(table.matches(part).count(), count, "{part}: {table}");
    }
}

#[test]
fn window_that_is_pruned_for_a_small_disk_keeps_its_processes() {
    let data = Scratch::new();
    let name = |number: u64| format!("f{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let lines: String =
        (0..20_000).map(|number| format!("api;main;{} 1\n", name(number))).collect();
    let limits = Limits { max_bytes: 1 << 20, ..ROOMY };
    open(data.folder(), limits).append(&window(MIDNIGHT, 10, &lines)).unwrap();
    for matchers in [r#"comm="api""#, r#"pid="7""#] {
        let output =
            query(data.folder(), &[&WINDOW[..], &["--match", matchers, "-o", "-"]].concat());
        assert!(rows(&output.stdout).any(|(stack, _)| stack.ends_with("[pruned]")));
        assert_eq!(total(&output.stdout), 20_000, "{matchers}");
        assert!(output.stderr.contains("cut at [pruned]"), "{}", output.stderr);
    }
}

#[test]
fn agent_that_is_short_of_memory_splits_user_and_system_time_as_the_kernel_does() {
    let maze = Process::spawn(std::process::Command::new(workload("maze")).arg("1000000000"));
    let options = ["-F", "4999", "--max-memory", "16MiB", "--window", "5s", "-p", &maze.pid()];
    let agent = Agent::start(&options);
    maze.await_cpu_time(Duration::from_secs(4));
    let seconds = |metrics: &crate::support::agent::Metrics, mode: &str| {
        metrics.sum("pilotlight_cpu_seconds_total", &[&format!("mode=\"{mode}\"")])
    };
    let metrics = agent.await_metrics(|it| seconds(it, "user") + seconds(it, "system") > 3.0);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", maze.pid())).unwrap();
    let [user, system] =
        [13, 14].map(|field| stat.split(' ').nth(field).unwrap().parse::<f64>().unwrap());
    let [sampled_user, sampled_system] = ["user", "system"].map(|mode| seconds(&metrics, mode));
    let (sampled, charged) =
        (sampled_system / (sampled_user + sampled_system), system / (user + system));
    assert!(
        (sampled - charged).abs() < 0.1,
        "system is {sampled} of the samples, and {charged} in truth"
    );
    assert!(!metrics.text.contains("[pruned]"), "{}", metrics.text);
}

#[test]
fn folded_text_is_not_added_to_a_profile_that_knows_its_event() {
    let files = Scratch::new();
    let (cpu, waits) =
        (files.path("cpu.pb.gz"), files.write("waits.folded", "api;sleep 5000000\n"));
    let recorded = record(&["-o", &cpu, "--", &workload("chain"), "100"]);
    let output = run(pilotlight().args(["convert", &cpu, &waits, "-o", "-"]));
    assert_eq!(output.assert_status(0).stdout, recorded.folded);
    assert!(output.stderr.contains("hold one event"), "{}", output.stderr);
}

#[test]
fn label_values_past_the_limit_are_counted() {
    let (data, chain) = (Scratch::new(), start_chain("chain"));
    let lines: String = (0..10_007).map(|number| format!("s{number};main 1\n")).collect();
    open(data.folder(), ROOMY).append(&window(MIDNIGHT, 10, &lines)).unwrap();
    let agent = Agent::start_in(data.folder(), &["--retention", "36500d", "-p", &chain.pid()]);
    let path = format!("/api/v1/label/comm/values?since={MIDNIGHT}&until={}", MIDNIGHT + 10);
    let answer = agent.get(&path).json();
    assert_eq!(answer["values"].as_array().unwrap().len(), 10_000);
    assert!(
        answer["warnings"][0].as_str().unwrap().starts_with("7 more"),
        "{}",
        answer["warnings"]
    );
}
