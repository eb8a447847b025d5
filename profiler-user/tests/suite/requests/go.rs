//! Go's pprof labels, in stripped programs of each version.

use super::{SIX_THREE_ONE, assert_only_for, assert_within_3_points, rows, shares};
use crate::awkward::go::gos;
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

pub fn build(files: &Scratch, go: &str, flags: &str) -> String {
    build_in(
        files.folder(),
        &format!("env -u GOROOT {go} build {flags} -o requests $SOURCES/requests.go"),
    );
    files.path("requests")
}

#[test]
fn endpoints_that_share_their_code_have_their_shares_running_or_parked() {
    for go in gos() {
        println!("{go}");
        let files = Scratch::new();
        let program = build(&files, &go, "-ldflags='-s -w'");
        let rows =
            rows(&record_promptly(&["-e", "cpu-clock", "-e", "wall"], &[&program, "4000"]).pprof());
        let under = |event, function| {
            rows.iter().filter(move |row| row.event == event && row.is_under(function))
        };
        assert_within_3_points(
            &shares(under("cpu-clock", "main.handle"), "endpoint"),
            &SIX_THREE_ONE.into(),
        );
        assert_within_3_points(
            &shares(under("wall", "main.awaitStock"), "endpoint"),
            &SIX_THREE_ONE.into(),
        );

        let weight = |is_whole: bool| -> u64 {
            let has_all = |row: &&super::Row| {
                (row.labels.contains_key("span_id") && row.request.contains("region=north"))
                    == is_whole
            };
            under("cpu-clock", "main.handle").filter(has_all).map(|row| row.weight).sum()
        };
        assert!(weight(false) * 20 < weight(true), "{} ns lack a label", weight(false));

        let mut many = Vec::from_iter((1..14).map(|index| (format!("key{index}"), index)));
        many.sort();
        let many: String =
            many.iter().map(|(name, index)| format!("{name}=value{index} ")).collect();
        assert_only_for(
            &rows,
            "wall",
            "main.awaitPipe",
            &format!("{many}trace_id={:0>32}", "abcd"),
        );
    }
}
