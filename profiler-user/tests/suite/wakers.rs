//! `--wakers`: a lock's holder follows its waiter.

use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::runtime::record_promptly;
use crate::support::till::Tills;

#[test]
fn holder_is_on_90_percent_of_the_waiters_time_for_each_kind_of_lock() {
    let tills = Tills::new();
    for (language, mode) in [
        ("c", "lock"),
        ("java", "lock"),
        ("java", "reentrant"),
        ("python", "lock"),
        ("python", "gil"),
    ] {
        let command = tills.command(language, mode, 2.0);
        let recorded = record_promptly(
            &["-e", "off-cpu", "--wakers"],
            &Vec::from_iter(command.iter().map(String::as_str)),
        );
        let waits = run(pilotlight().args([
            "query",
            &recorded.pprof(),
            "--match",
            "reason=lock",
            "-o",
            "-",
        ]))
        .stdout;
        let (mut all, mut held) = (0, 0);
        for (stack, us) in waits.lines().filter_map(|line| line.rsplit_once(' ')) {
            let ((waiter, wakers), us) =
                (stack.split_once("[woken by]").unwrap_or((stack, "")), us.parse::<u64>().unwrap());
            all += if waiter.contains("debit") { us } else { 0 };
            held +=
                if waiter.contains("debit") && wakers.contains("refresh_rates") { us } else { 0 };
        }
        println!("{language}, {mode}: the holder is on {held} of {all} us");
        assert!(
            all > 500_000 && held >= all * 9 / 10,
            "{language}, {mode}: {held} of {all}\n{waits}"
        );
        let is_pair = |row: &str| {
            row.split_once(" ← ")
                .is_some_and(|it| it.0.contains("debit") && it.1.contains("refresh_rates"))
        };
        assert!(recorded.output.stderr.lines().any(is_pair), "{}", recorded.output.stderr);
    }
}
