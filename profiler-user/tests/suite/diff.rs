//! `diff`: what changed between two files or two ranges, and the gate for CI.

mod gate;

use serde_json::Value;

use crate::formats::go_pprof;
use crate::support::agent::Agent;
use crate::support::history::{HOUR, MIDNIGHT, MINUTE, ROOMY, open, window};
use crate::support::host::pilotlight;
use crate::support::http;
use crate::support::process::{Finished, run};
use crate::support::runtime::{ROOMY_RING, WITHOUT_PRIORITY, with_priority};
use crate::support::scratch::Scratch;
use crate::support::workload::{start_chain, workload};

const REGRESSION: i32 = 3;
const ASKS: i32 = 2;

fn diff(arguments: &[&str]) -> Finished {
    run(pilotlight().arg("diff").args(arguments))
}

/// Returns the pprof file. Stacks that a late profiler cut short would be a change between two runs.
#[track_caller]
fn record_runs(files: &Scratch, name: &str, options: &[&str], command: &[&str]) -> String {
    let file = files.path(&format!("{name}.pb.gz"));
    let arguments =
        [&["record", "-o", &file], options, &ROOMY_RING, &["--"], &WITHOUT_PRIORITY, command];
    with_priority(|| run(pilotlight().args(arguments.concat()))).assert_status(0);
    file
}

/// A service in which only `parse` and `rare` vary, sampled `times` as long.
fn service(parse: u64, rare: u64, times: u64) -> String {
    let counts = [("parse", parse), ("rare", rare), ("plan", 3000), ("read", 2000), ("log", 1000)];
    counts.map(|(name, count)| format!("api;main;{name} {}\n", count * times)).concat()
}

fn diff_of(before: &str, after: &str, options: &[&str]) -> Finished {
    let files = Scratch::new();
    let (before, after) = (files.write("a.folded", before), files.write("b.folded", after));
    diff(&[&[before.as_str(), &after], options].concat())
}

#[track_caller]
fn json(output: &Finished) -> Value {
    serde_json::from_str(&output.assert_status(0).stdout).unwrap()
}

#[track_caller]
fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    let functions = report["functions"].as_array().unwrap();
    functions.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("{name}: {report}"))
}

#[track_caller]
fn assert_percent(report: &Value, name: &str, expected: f64) {
    let percent = function(report, name)["percent"].as_f64().unwrap();
    assert!((percent - expected).abs() < 1.0, "{name} should change {expected}%: {report}");
}

#[test]
fn reruns_pass_the_gate_20_times_in_20_and_a_regression_of_20_percent_fails_it() {
    let (files, program) = (Scratch::new(), workload("stages"));
    let record = |name: &str, parse_ms: &str, other_ms: &str, hertz: &str| {
        record_runs(&files, name, &["-F", hertz], &[&program, parse_ms, other_ms, hertz])
    };
    // At a higher rate, a virtual machine's interrupts can leave a short stage far more samples than it counts.
    let runs: Vec<String> =
        (0..=20).map(|number| record(&number.to_string(), "300", "50", "997")).collect();
    for pair in runs.windows(2) {
        let output = diff(&[&pair[0], &pair[1], "--fail-above", "10"]);
        assert!(output.status.success(), "{}{}", output.stdout, output.stderr);
    }

    // Runs as short as those cannot show 20%.
    let (usual, slower) =
        (record("usual", "1200", "200", "4999"), record("slower", "1440", "200", "4999"));
    let output = diff(&[&usual, &slower, "--fail-above", "10"]);
    assert_eq!(output.status.code(), Some(REGRESSION), "{}", output.stdout);
    assert!(output.stderr.contains("parse"), "{}", output.stderr);
}

#[test]
fn gate_fails_only_for_a_rise_past_the_threshold_and_beyond_noise() {
    let before = service(4000, 2, 1);
    for (case, after, options, status) in [
        ("the same", service(4000, 2, 1), &[][..], 0),
        ("three times as long, or as slow", service(4000, 2, 3), &[], ASKS),
        ("three times as long", service(4000, 2, 3), &["--normalize", "typical"], 0),
        ("a rise of 20%", service(4800, 2, 1), &[], REGRESSION),
        ("that rise in a longer run", service(4800, 2, 3), &[], REGRESSION),
        ("a rise of 8%", service(4320, 2, 100), &["--normalize", "typical"], 0),
        ("a fall, which raises the others' shares", service(1000, 2, 1), &[], 0),
        ("two samples that became six", service(4000, 6, 1), &[], 0),
        ("a new function", before.clone() + "api;main;audit 900\n", &[], REGRESSION),
        ("interrupts", format!("{before}api;main;log;asm_common_interrupt_[k] 900"), &[], 0),
        ("a little more kernel", format!("{before}api;main;parse;schedule_[k] 200"), &[], 0),
        ("a new system call", format!("{before}api;main;log;ksys_write_[k] 300"), &[], REGRESSION),
        ("a rise in focus", service(4800, 2, 1), &["--focus", "^parse$"], REGRESSION),
        ("a rise out of focus", service(4800, 2, 1), &["--focus", "^plan$"], 0),
        ("all slower, unscaled", service(4000, 2, 2), &["--normalize", "none"], REGRESSION),
    ] {
        let output = diff_of(&before, &after, &[&["--fail-above", "10"], options].concat());
        assert_eq!(output.status.code(), Some(status), "{case}: {output:?}");
    }
}

#[test]
fn gate_does_not_pass_when_it_has_nothing_to_judge() {
    let some = service(4000, 2, 1);
    for (before, after, focus) in [("", &*some, "."), (&some, "", "."), (&some, &some, "absent")] {
        let output = diff_of(before, after, &["--fail-above", "10", "--focus", focus]);
        output.assert_status(1);
    }
}

#[test]
fn noise_ranks_below_real_change() {
    let (before, after) = (service(4000, 1, 1), service(4800, 5, 1));
    let report = json(&diff_of(&before, &after, &["--json"]));
    assert_eq!(report["functions"][0]["name"], "parse", "{report}");
    assert_percent(&report, "parse", 20.0);
    assert_eq!(function(&report, "parse")["significant"], true);
    assert_eq!(function(&report, "rare")["significant"], false);

    let table = diff_of(&before, &after, &[]).stdout;
    let place = |name| table.find(name).unwrap_or(usize::MAX);
    assert!(place("parse") < place("rare"), "{table}");
}

#[test]
fn large_function_that_doubles_among_many_small_ones_comes_first_with_the_true_totals() {
    let small: String = (0..50).map(|number| format!("api;main;small_{number} 142\n")).collect();
    let [before, after] = [2900, 5800].map(|count| format!("{small}api;main;large {count}\n"));
    let report = json(&diff_of(&before, &after, &["--json"]));
    assert_eq!(report["functions"][0]["name"], "large", "{report}");
    assert_percent(&report, "large", 100.0);
    let table = diff_of(&before, &after, &[]).stdout;
    assert!(table.starts_with("total: 10,000 → 12,900 (+29.0%)\n"), "{table}");
    let scaled = diff_of(&before, &after, &["--normalize", "share"]).stdout;
    assert!(scaled.starts_with("total: 10,000 → 12,900; +0.0% with before scaled"), "{scaled}");
}

#[test]
fn handler_that_grew_only_in_its_callees_is_listed_before_its_callers() {
    let side = |count: u64| {
        let callees =
            (0..40).map(|number| format!("api;main;serve;handler;step_{number} {count}\n"));
        callees.collect::<String>() + "api;main;serve;other 9000\n"
    };
    let report = json(&diff_of(&side(2), &side(82), &["--json"]));
    assert_eq!(function(&report, "handler")["significant"], true);
    let table = diff_of(&side(2), &side(82), &[]).stdout;
    let (_, in_callees) = table.split_once("in callees:").unwrap_or_else(|| panic!("{table}"));
    assert!(in_callees.lines().nth(2).unwrap().ends_with(" handler"), "{table}");
}

#[test]
fn function_that_an_old_side_only_pruned_is_not_new() {
    let before = "api;main;serve;[pruned] 3000\napi;main;plan 7000\n";
    for (rare, status) in [(3000, 0), (6000, REGRESSION)] {
        let after = format!("api;main;serve;rare {rare}\napi;main;plan 7000\n");
        diff_of(before, &after, &["--fail-above", "10"]).assert_status(status);
    }
}

#[test]
fn text_of_a_diff_is_refused_as_one() {
    let (files, [before, after]) = (Scratch::new(), [4000, 4800].map(|parse| service(parse, 2, 1)));
    let written = files.write("diff.folded", diff_of(&before, &after, &["-o", "-"]).stdout);
    let output = run(pilotlight().args(["convert", &written, "-o", "-"]));
    output.assert_status(1).assert_explains("difference of two profiles");
}

#[test]
fn svg_is_red_for_more_and_blue_for_less_and_pprof_holds_the_signed_change() {
    let files = Scratch::new();
    let [svg, pprof] = ["diff.svg", "diff.pb.gz"].map(|name| files.path(name));
    let options = ["--normalize", "none", "-o", &svg, "-o", &pprof];
    diff_of(&service(4000, 900, 1), &service(4800, 300, 1), &options).assert_status(0);

    let svg = files.read("diff.svg");
    let red_less_blue = |name: &str| {
        let (_, rest) = svg.split_once(&format!("<title>{name} (")).unwrap();
        let color = rest.split_once("fill=\"rgb(").unwrap().1.split_once(')').unwrap().0;
        let parts: Vec<i32> = color.split(',').map(|part| part.trim().parse().unwrap()).collect();
        parts[0] - parts[2]
    };
    assert_eq!(["parse", "rare", "plan"].map(|name| red_less_blue(name).signum()), [1, -1, 0]);

    let top = go_pprof(&pprof, &["-top", "-sample_index=samples"]);
    for (name, change) in [(" parse", "800"), (" rare", "-600")] {
        let row = top.lines().find(|line| line.ends_with(name));
        assert_eq!(row.and_then(|row| row.split_whitespace().next()), Some(change), "{top}");
    }
}

/// An hour, and then 20 minutes in which `parse` costs double. `canary` always runs it so.
fn history_with_a_regression() -> Scratch {
    let data = Scratch::new();
    let mut store = open(data.folder(), ROOMY);
    for minute in 0..80 {
        let api = service(if minute < 60 { 500 } else { 1000 }, 1, 1);
        let canary = service(1000, 1, 1).replace("api;", "canary;");
        store.append(&window(MIDNIGHT + minute * MINUTE, MINUTE, &(api + &canary))).unwrap();
    }
    data
}

#[test]
fn ranges_of_unequal_length_and_two_services_compare_by_rate() {
    let data = history_with_a_regression();
    let (hour, rest) = (
        "2024-03-01T00:00:00Z..2024-03-01T01:00:00Z",
        "2024-03-01T01:00:00Z..2024-03-01T01:20:00Z",
    );
    let (api, canary) = (r#"service_name="api""#, r#"service_name="canary""#);
    for (after, after_match, percent) in
        [(rest, api, 100.0), (hour, canary, 100.0), (hour, api, 0.)]
    {
        let matchers = ["--before-match", api, "--after-match", after_match];
        let options = [hour, after, "--json", "--data-dir", data.folder()];
        let report = json(&diff(&[&options[..], &matchers].concat()));
        assert_percent(&report, "parse", percent);
        assert_percent(&report, "plan", 0.0);
    }
}

#[test]
fn ranges_that_meet_inside_a_window_do_not_share_it_and_an_absent_service_is_new() {
    let data = Scratch::new();
    let mut store = open(data.folder(), ROOMY);
    for start in (0..60).step_by(10) {
        let spike = if start >= 30 { "api;main;spike 500\nnew;main;serve 500" } else { "" };
        store
            .append(&window(MIDNIGHT + start, 10, &format!("api;main;serve 100\n{spike}")))
            .unwrap();
    }
    drop(store);
    let chain = start_chain("chain");
    let agent = Agent::start_in(data.folder(), &["--retention", "36500d", "-p", &chain.pid()]);
    let [start, border, end] = [18, 33, 48].map(|second| MIDNIGHT + second);
    let ranges = [format!("{start}..{border}"), format!("{border}..{end}")];
    for (matchers, name) in [(r#"service_name="api""#, "spike"), (r#"service_name="new""#, "serve")]
    {
        let path = format!(
            "/api/v1/diff?baseline_since={start}&baseline_until={border}&since={border}&until={end}&match={}",
            http::encoded(matchers)
        );
        let options =
            [&ranges[0], &ranges[1], "--json", "--match", matchers, "--agent", &agent.url()];
        for report in [agent.get(&path).assert_status(200).json(), json(&diff(&options))] {
            let row = function(&report, name);
            assert!(row["percent"].is_null() && row["significant"] == true, "{report}");
        }
    }
}

#[test]
fn three_samples_that_the_budget_made_heavy_are_no_proof_of_change() {
    let data = Scratch::new();
    let mut thinned = window(MIDNIGHT, 10, "api;main;steady 500\napi;main;rare 0");
    let (key, _) = thinned.samples().last().unwrap();
    thinned.add(key, model::Value { samples: 3, weight: 600_000_000 });
    let mut store = open(data.folder(), ROOMY);
    store.append(&thinned).unwrap();
    store.append(&window(MIDNIGHT + 10, 10, "api;main;steady 500\napi;main;rare 2")).unwrap();
    let [before, after] =
        [0, 10].map(|start| format!("{}..{}", MIDNIGHT + start, MIDNIGHT + start + 10));
    let report = json(&diff(&[&before, &after, "--json", "--data-dir", data.folder()]));
    assert_eq!(function(&report, "rare")["significant"], false, "{report}");
}

#[test]
fn agent_compares_ranges_for_scripts_and_for_diff() {
    let (data, chain) = (history_with_a_regression(), start_chain("chain"));
    let agent = Agent::start_in(data.folder(), &["--retention", "36500d", "-p", &chain.pid()]);
    let (start, change, end) = (MIDNIGHT, MIDNIGHT + HOUR, MIDNIGHT + 80 * MINUTE);
    let api = r#"service_name="api""#;
    let path = format!(
        "/api/v1/diff?baseline_since={start}&baseline_until={change}&since={change}&until={end}\
         &match={}",
        http::encoded(api)
    );
    assert_percent(&agent.get(&path).json(), "parse", 100.0);
    assert!(agent.get(&format!("{path}&format=svg")).text().contains("<title>parse ("));

    let (before, after) = (format!("{start}..{change}"), format!("{change}..{end}"));
    let matchers = ["--before-match", api, "--after-match", api];
    let options = [&before, &after, "--agent", &agent.url(), "--fail-above", "50"];
    diff(&[&options[..], &matchers].concat()).assert_status(REGRESSION);
}

#[test]
fn side_that_is_neither_a_file_nor_a_range_is_named() {
    let files = Scratch::new();
    let file = files.write("a.folded", service(1, 1, 1));
    for side in ["befor.folded", "2h..teatime", "../gone.pb.gz"] {
        let output = diff(&[side, &file, "--data-dir", files.folder()]);
        assert!(!output.status.success());
        output.assert_explains(side.trim_start_matches("2h.."));
    }
}
