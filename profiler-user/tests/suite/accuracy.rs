//! The counts mean CPU time.

use crate::support::record::{HERTZ, Recorded, record};
use crate::support::workload::workload;

#[track_caller]
fn assert_total_matches_cpu_time(recorded: &Recorded, hertz: f64) {
    let cpu_ns: f64 = recorded.output.stdout.trim().parse().unwrap();
    let (expected, total) = (cpu_ns / 1e9 * hertz, recorded.profile.total() as f64);
    assert!((total / expected - 1.0).abs() <= 0.05, "{total} samples, for {expected:.0} expected");
}

#[test]
fn functions_that_split_the_cpu_3_to_1_get_samples_3_to_1() {
    let recorded = record(&["--", &workload("split"), "30"]);
    let [heavy, light] =
        ["heavy", "light"].map(|name| recorded.profile.count(|stack| stack.is(&["main", name])));
    let ratio = heavy as f64 / light as f64;
    assert!((2.8..=3.2).contains(&ratio), "{heavy} to {light}");
    assert_total_matches_cpu_time(&recorded, HERTZ);
    assert_eq!(recorded.stat("samples"), recorded.profile.total());
    assert_eq!(recorded.stat("lost"), 0);
}

#[test]
fn frequency_sets_the_samples_for_each_cpu_second() {
    assert_total_matches_cpu_time(&record(&["-F", "499", "--", &workload("split"), "30"]), 499.0);
}
