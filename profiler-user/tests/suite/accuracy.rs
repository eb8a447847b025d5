//! The counts mean CPU time.

mod periodic;
mod weights;

use crate::support::record::{HERTZ, Recorded};
use crate::support::runtime::record_promptly;
use crate::support::workload::workload;

#[track_caller]
fn assert_total_matches_cpu_time(recorded: &Recorded, hertz: f64) {
    let burnt = recorded.output.stdout.trim().parse::<f64>().unwrap() / 1e9;
    let sampled = recorded.profile.total() as f64 / hertz;
    assert!((sampled / burnt - 1.0).abs() <= 0.05, "{sampled} s were sampled, of {burnt}");
}

#[test]
fn functions_that_split_the_cpu_3_to_1_get_samples_3_to_1() {
    let recorded = record_promptly(&[], &[&workload("split"), "30"]);
    let [heavy, light] =
        ["heavy", "light"].map(|name| recorded.profile.count(|stack| stack.is(&["main", name])));
    let ratio = heavy as f64 / light as f64;
    assert!((2.8..=3.2).contains(&ratio), "{heavy} to {light}");
    assert_total_matches_cpu_time(&recorded, HERTZ);
    assert_eq!(recorded.stat("samples"), recorded.samples_kept());
    assert_eq!(recorded.stat("lost"), 0);
}

#[test]
fn frequency_sets_the_samples_for_each_cpu_second() {
    let recorded = record_promptly(&["-F", "499"], &[&workload("split"), "20", "499"]);
    assert_total_matches_cpu_time(&recorded, 499.0);
}
