//! What `record` writes, as its readers see it.

use std::process::Command;
use std::sync::LazyLock;

use crate::support::folded::Profile;
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::record::{HERTZ, RING, record};
use crate::support::scratch::Scratch;
use crate::support::workload::{CHAIN, source, workload};

/// What `go tool pprof` prints for a file, taking names from the file alone.
pub fn go_pprof(file: &str, options: &[&str]) -> String {
    // Newer versions of Go compile the tool on first use, which can outlast a command's time limit.
    static PPROF: LazyLock<String> = LazyLock::new(|| {
        let found = Command::new("go").args(["tool", "-n", "pprof"]).output().unwrap();
        assert!(found.status.success(), "{found:?}");
        String::from_utf8(found.stdout).unwrap().trim().to_owned()
    });
    let output = run(Command::new(&*PPROF).arg("-symbolize=none").args(options).arg(file));
    output.assert_status(0);
    output.stdout
}

/// The total in the heading of a `-top` listing.
pub fn total(top: &str) -> f64 {
    let (before, _) = top.split_once(" total\n").unwrap_or_else(|| panic!("no total in {top}"));
    before.rsplit(' ').next().unwrap().trim_end_matches("ms").parse().unwrap()
}

#[test]
fn folded_lines_are_sorted_and_distinct() {
    let folded = record(&["--", &workload("family"), "10"]).folded;
    let stacks: Vec<&str> = folded.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert!(stacks.len() >= 4 && folded.ends_with('\n'), "{folded}");
    assert!(stacks.is_sorted_by(|before, after| before < after), "{folded}");
}

#[test]
fn dash_writes_folded_text_to_standard_output() {
    let output =
        run(pilotlight().args(["record", RING, "-o", "-", "--", &workload("chain"), "300"]));
    Profile::parse(&output.assert_status(0).stdout).assert_true_stack(CHAIN);
}

#[test]
fn format_option_overrides_the_ending() {
    let files = Scratch::new();
    let options = ["record", RING, "--format", "folded", "-o", &files.path("profile.svg")];
    run(pilotlight().args(options).args(["--", &workload("chain"), "300"])).assert_status(0);
    Profile::parse(&files.read("profile.svg")).assert_true_stack(CHAIN);
}

#[test]
fn default_output_is_a_flame_graph_with_zoom_and_search() {
    let files = Scratch::new();
    let mut command = pilotlight();
    command.current_dir(files.folder()).args(["record", "--", &workload("mangled-cpp"), "300"]);
    run(&mut command).assert_status(0);
    assert_eq!(files.names(), ["flamegraph.svg"]);

    let svg = files.read("flamegraph.svg");
    for wanted in ["<title>_start (", "<title>shapes::Box&lt;int&gt;::fill", "zoom", "search"] {
        assert!(svg.contains(wanted), "the flame graph lacks {wanted}");
    }
    let parse =
        "import sys, xml.dom.minidom as xml; print(xml.parse(sys.argv[1]).documentElement.tagName)";
    let parsed =
        run(Command::new("/usr/bin/python3").args(["-c", parse, &files.path("flamegraph.svg")]));
    assert_eq!(parsed.assert_status(0).stdout, "svg\n");
}

#[test]
fn summary_names_the_top_function_the_counts_and_the_files() {
    let recorded = record(&["--", &workload("chain"), "300"]);
    let (summary, samples) = (&recorded.output.stderr, recorded.stat("samples").to_string());
    for wanted in ["inner", &samples, "samples", "lost", "truncated", "profile.folded"] {
        assert!(summary.contains(wanted), "no `{wanted}` in:\n{summary}");
    }
    assert!(!summary.contains(['\r', '\x1b']), "terminal codes went to a file: {summary:?}");
    assert_eq!(recorded.output.stdout, "");
}

#[test]
fn go_pprof_shows_the_same_totals() {
    let files = Scratch::new();
    let pprof = files.path("profile.pb.gz");
    let profile = record(&["-o", &pprof, "--", &workload("split"), "8"]).profile;

    let top = go_pprof(&pprof, &["-top", "-sample_index=samples"]);
    assert_eq!(total(&top), profile.total() as f64, "{top}");
    assert!(top.starts_with("File: split"), "{top}");
    for name in ["heavy", "light", "main"] {
        let row = top.lines().find(|line| line.ends_with(&format!(" {name}"))).expect(name);
        let cumulative: u64 = row.split_whitespace().nth(3).unwrap().parse().unwrap();
        assert_eq!(cumulative, profile.count(|stack| stack.has(name)), "{name} in\n{top}");
    }

    let top = go_pprof(&pprof, &["-top", "-sample_index=cpu", "-unit=ms"]);
    let expected_ms = profile.total() as f64 * 1000.0 / HERTZ;
    assert!((total(&top) - expected_ms).abs() < 1.0, "{expected_ms} ms expected:\n{top}");
}

#[test]
fn pprof_has_files_lines_mappings_and_build_ids() {
    let (files, program) = (Scratch::new(), workload("inlined"));
    let pprof = files.path("profile.pprof");
    record(&["-o", &pprof, "--", &program, "300"]);
    let raw = go_pprof(&pprof, &["-raw"]);
    let has_line_with = |first: &str, second: &str| {
        raw.lines().any(|line| line.contains(first) && line.contains(second))
    };

    for function in ["main", "caller", "outer_inline", "inner_inline"] {
        let comment = format!("// in {function}");
        let line =
            1 + source("inlined.c").lines().position(|line| line.ends_with(&comment)).unwrap();
        let place = format!("workloads/inlined.c:{line}");
        assert!(
            has_line_with(&format!(" {function} "), &place),
            "no {function} at {place}:\n{raw}"
        );
    }

    let notes = run(Command::new("readelf").args(["--notes", &program])).stdout;
    let build_id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: ")).unwrap();
    assert!(has_line_with(&program, build_id), "no mapping with {build_id}:\n{raw}");
}
