//! The counts mean CPU time.

mod periodic;
mod weights;

use crate::support::record::{HERTZ, Recorded, record};
use crate::support::steal::Steal;
use crate::support::workload::workload;

#[track_caller]
fn assert_total_matches_cpu_time(recorded: &Recorded, hertz: f64, steal: Steal) {
    let charged = recorded.output.stdout.trim().parse::<f64>().unwrap() / 1e9;
    let sampled = recorded.profile.total() as f64 / hertz;
    assert!(steal.agree(sampled, charged), "{sampled} s were sampled, and {charged} charged");
}

#[test]
fn functions_that_split_the_cpu_3_to_1_get_samples_3_to_1() {
    let steal = Steal::from_now();
    let recorded = record(&["--", &workload("split"), "30"]);
    let [heavy, light] =
        ["heavy", "light"].map(|name| recorded.profile.count(|stack| stack.is(&["main", name])));
    let ratio = heavy as f64 / light as f64;
    assert!((2.8..=3.2).contains(&ratio), "{heavy} to {light}");
    assert_total_matches_cpu_time(&recorded, HERTZ, steal);
    assert_eq!(recorded.stat("samples"), recorded.samples_kept());
    assert_eq!(recorded.stat("lost"), 0);
}

#[test]
fn frequency_sets_the_samples_for_each_cpu_second() {
    let steal = Steal::from_now();
    let recorded = record(&["-F", "499", "--", &workload("split"), "30"]);
    assert_total_matches_cpu_time(&recorded, 499.0, steal);
}
