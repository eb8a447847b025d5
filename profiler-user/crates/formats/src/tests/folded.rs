use proptest::prelude::*;

use super::{assert_refused, folded, read, totals};

#[test]
fn fractions_are_kept_in_millionths_and_are_no_samples() {
    let profile = read("a;b 31.25\na;c 2\na;b 1e-3\na;d 12.345\n");
    assert_eq!(folded(&profile), "a;b 31251000\na;c 2000000\na;d 12345000\n");
    assert_eq!(totals(&profile), [("millionths", 0, 45_596_000)]);
    assert!(profile.warnings[0].contains("millionths"));
}

#[test]
fn whole_counts_stay_samples_however_they_are_spelled() {
    let profile = read("a 1.0\nb 2.\nc 3e2\nd 9007199254740993\n");
    assert_eq!(folded(&profile), "a 1\nb 2\nc 300\nd 9007199254740993\n");
    assert_eq!(totals(&profile)[0].0, "samples");
}

#[test]
fn count_that_is_unclear_or_no_count_is_refused_by_its_line() {
    assert_refused("a;b 30\na;c 1.200\n", "line 2 ends with 1.200");
    for count in ["1,5", "1.200.000", "-0.5", "nan", "inf", "1e30"] {
        assert_refused(format!("a;b 1\na;c {count}\n"), "line 2");
    }
    assert_refused("a;b 0.5\na;c 100000000000000\n", "too large");
    assert_refused("a;b 1.5 2.5\na;c 3 4\n", "difference");
}

#[test]
fn counts_in_a_column_are_not_taken_for_perf_s_addresses() {
    assert_eq!(folded(&read(format!("main{:>30}\nadd{:>31}\n", 12, 7))), "add 7\nmain 12\n");
}

proptest! {
    #[test]
    fn fractions_add_up_exactly(hundredths in prop::collection::vec(0..100_000_000u64, 1..20)) {
        let line = |count: &u64| format!("a;b{} {}.{:02}\n", count % 3, count / 100, count % 100);
        let text = hundredths.iter().map(line).collect::<String>() + "a 0.01\n";
        prop_assert_eq!(totals(&read(text))[0].2, (hundredths.iter().sum::<u64>() + 1) * 10_000);
    }
}
