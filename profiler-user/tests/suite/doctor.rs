//! `pilotlight doctor`. The checks that need a changed host are in `guest`.

use std::process::Command;

use serde_json::Value;

use crate::support::host::{CAPABILITIES, pilotlight, without};
use crate::support::process::run;

const CHECKS: [&str; 11] = [
    "kernel",
    "btf",
    "capabilities",
    "perf_event_paranoid",
    "kptr_restrict",
    "lockdown",
    "limits",
    "counters",
    "tracefs",
    "cgroups",
    "self_test",
];

/// Runs `doctor --json`, and holds its exit status, its verdict and its fixes to its checks.
#[track_caller]
pub fn examine(mut pilotlight: Command) -> Vec<Value> {
    let output = run(pilotlight.args(["doctor", "--json"]));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().map(|check| &check["name"]).eq(&CHECKS), "{report:#}");
    for check in checks {
        let has = |field| check[field].as_str().is_some_and(|text| !text.is_empty());
        assert!(has("found") && (check["status"] == "ok" || has("fix")), "{check}");
    }
    let is_well = checks.iter().all(|check| check["status"] == "ok" || check["status"] == "warn");
    assert_eq!(report["ok"], is_well, "{report:#}");
    output.assert_status(i32::from(!is_well));
    checks.clone()
}

pub fn check<'a>(checks: &'a [Value], name: &str) -> &'a Value {
    checks.iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn healthy_host_passes_with_a_true_stack() {
    let checks = examine(pilotlight());
    for name in ["kernel", "btf", "self_test"] {
        assert_eq!(check(&checks, name)["status"], "ok", "{checks:#?}");
    }
}

#[test]
fn each_missing_capability_is_named() {
    for (name, numbers) in CAPABILITIES {
        let checks = examine(without(numbers));
        let found = check(&checks, "capabilities");
        assert!(found["status"] != "ok" && found.to_string().contains(name), "{name}: {found}");
    }
}

#[test]
fn text_has_a_line_for_each_check_and_a_fix_under_each_failure() {
    let output = run(without(CAPABILITIES[0].1).arg("doctor"));
    let lines: Vec<_> = output.assert_status(1).stdout.lines().map(str::trim).collect();
    let verdict =
        |line: &str| ["ok ", "warn ", "FAIL "].into_iter().position(|word| line.starts_with(word));
    assert_eq!(lines.iter().filter_map(|line| verdict(line)).count(), CHECKS.len(), "{lines:#?}");
    assert!(lines.iter().any(|line| line.starts_with("FAIL") && line.contains("CAP_BPF")));
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| verdict(line) > Some(0)) {
        assert!(lines[index + 1].starts_with("fix: "), "{line}");
    }
}
