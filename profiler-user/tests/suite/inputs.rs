//! Files from other profilers, each judged by its own tool's totals of that same file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::UNIX_EPOCH;

use model::Profile;
use serde_json::Value;

use crate::formats::go_pprof;
use crate::support::host::pilotlight;
use crate::support::http;
use crate::support::process::{Finished, Process, run};
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, workload};

const BUILD_ID: &str = "600d1d0123456789";

fn convert(arguments: &[&str]) -> Finished {
    let output = run(pilotlight().arg("convert").args(arguments).args(["-o", "-"]));
    output.assert_status(0);
    output
}

/// All that `convert` made of a file.
fn converted(file: &str) -> Profile {
    let pprof = format!("{file}.pb.gz");
    run(pilotlight().args(["convert", file, "-o", &pprof])).assert_status(0);
    formats::input::parse(&fs::read(pprof).unwrap()).unwrap()
}

/// Its samples and their weight.
#[track_caller]
fn total(profile: &Profile, event: &str) -> (u64, u64) {
    let total = profile.total(profile.event_named(event).expect(event));
    (total.samples, total.weight)
}

/// The sum of the folded lines that hold `frames`.
fn count(folded: &str, frames: &str) -> u64 {
    let lines = folded.lines().filter(|line| line.contains(frames));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

/// perf reads its standard input, not perf.data, if that is a pipe.
fn perf(files: &Scratch, arguments: &str) -> String {
    build_in(files.folder(), &format!("HOME=. perf {arguments} < /dev/null"))
}

#[test]
fn perf_script_has_the_totals_of_perf_report_with_any_fields() {
    let files = Scratch::new();
    files.write_executable("my app 2", fs::read(workload("chain-fp")).unwrap());
    let events = "-e cpu-clock/freq=997/ -e page-faults/period=3/";
    perf(&files, &format!("record -q -N --no-bpf-event -g {events} './my app 2' 100"));
    let report = perf(&files, "report --stdio --no-children -g none -s comm -F sample,period,comm");
    // A sample can fall in exec, before the process has its name.
    let rows = report.lines().filter(|line| !line.starts_with('#') && line.contains("my app 2"));
    let numbers = |row: &str| {
        let mut numbers = row.split_whitespace().map(|word| word.parse::<u64>().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    };
    let [clock, faults] = rows.map(numbers).collect::<Vec<_>>()[..] else { panic!("{report}") };

    for options in [
        "",
        "--header --show-task-events --ns -F +pid,+misc",
        "--hide-call-graph",
        "-F comm,period,event,ip,sym",
        "--hide-call-graph -F comm,tid,period,event,ip,sym,dso",
    ] {
        let text = perf(&files, &format!("script --no-inline --comms 'my app 2' {options}"));
        let file = files.write("script.txt", text);
        let profile = converted(&file);
        assert_eq!(["cpu-clock", "page-faults"].map(|it| total(&profile, it)), [clock, faults]);
        let folded = convert(&[&file]).stdout;
        assert_eq!(count(&folded, "my app 2"), clock.0, "{options}:\n{folded}");
        assert!(count(&folded, ";inner") > 0, "{options}:\n{folded}");
    }
}

#[test]
fn cpuprofile_has_each_sample_that_node_took() {
    let files = Scratch::new();
    files.write("busy.js", "function spin() { while (process.cpuUsage().user < 3e5); }\nspin();");
    build_in(files.folder(), "node --cpu-prof --cpu-prof-name=node.cpuprofile busy.js");
    let file: Value = serde_json::from_str(&files.read("node.cpuprofile")).unwrap();
    let list = |key: &str| file[key].as_array().unwrap().iter();
    let name = |node: &Value| node["callFrame"]["functionName"].as_str().unwrap().to_owned();
    let names: BTreeMap<_, _> =
        list("nodes").map(|node| (node["id"].as_u64(), name(node))).collect();
    let mut expected = BTreeMap::<String, u64>::new();
    for id in list("samples") {
        *expected.entry(names[&id.as_u64()].clone()).or_default() += 1;
    }

    let (profile, mut found) = (converted(&files.path("node.cpuprofile")), BTreeMap::new());
    for (stack, value) in profile.stacks_of(profile.event_named("time").unwrap()) {
        let leaf = stack.last().map(|&leaf| profile.frame(leaf));
        let name = leaf.map_or("(root)", |leaf| profile.string(leaf.name));
        let has_script = leaf.is_some_and(|leaf| !profile.string(leaf.file).is_empty());
        let function = if has_script { name.rsplit_once(" (").unwrap().0 } else { name };
        *found.entry(function.replace("<anonymous>", "")).or_default() += value.samples;
    }
    assert!(!found.is_empty());
    assert_eq!(found, expected);
}

/// A folder with the program `app`, which has run with `settings` in its environment.
fn profiled(source: &str, settings: &str) -> Scratch {
    let files = Scratch::new();
    let build = format!("$CC -g -Wl,--build-id=0x{BUILD_ID} $SOURCES/{source} -o app");
    build_in(files.folder(), &format!("{build}; {settings} ./app 200"));
    files
}

fn with_cpu_profile() -> Scratch {
    profiled("chain.c", "CPUPROFILE=cpu.prof LD_PRELOAD=libprofiler.so.0")
}

fn with_heap_profile() -> Scratch {
    profiled("hoard.c", "HEAPPROFILE=app LD_PRELOAD=libtcmalloc.so.4")
}

/// The total that google-pprof or jeprof prints, and the cumulative amount of `function`.
fn by_tool(files: &Scratch, command: &str, function: &str) -> [u64; 2] {
    let text = build_in(files.folder(), &format!("{command} 2> /dev/null"));
    let cell = |line: Option<&str>, column| {
        let cell = line.and_then(|line| line.split_whitespace().nth(column));
        cell.unwrap_or_else(|| panic!("{text}")).parse().unwrap()
    };
    let row = text.lines().find(|line| line.ends_with(&format!(" {function}")));
    [cell(text.lines().find(|line| line.starts_with("Total:")), 1), cell(row, 3)]
}

#[test]
fn gperftools_cpu_profile_has_the_totals_of_google_pprof() {
    let files = with_cpu_profile();
    let expected = by_tool(&files, "google-pprof --text app cpu.prof", "inner");
    let output = convert(&[&files.path("cpu.prof")]);
    let folded = &output.stdout;
    assert_eq!([count(folded, ""), count(folded, "inner")], expected, "{folded}");
    assert!(count(folded, "main;outer;middle;inner") > 0, "{folded}");
    assert!(output.stderr.contains("no build ID proves"), "{}", output.stderr);
}

#[test]
fn gperftools_heap_profile_has_the_totals_of_google_pprof() {
    let files = with_heap_profile();
    for (event, function) in [("inuse_space", "keep_small"), ("alloc_objects", "give_back")] {
        let command = format!("google-pprof --text --show_bytes --{event} app app.0001.heap");
        let folded = convert(&[&files.path("app.0001.heap"), "--event", event]).stdout;
        let found = [count(&folded, ""), count(&folded, &format!("main;{function}"))];
        assert_eq!(found, by_tool(&files, &command, function), "{folded}");
    }
}

#[test]
fn jemalloc_profile_is_unsampled_as_by_jeprof() {
    let options = "prof:true,prof_final:true,prof_accum:true,lg_prof_sample:14";
    let files = profiled("hoard.c", &format!("MALLOC_CONF={options} LD_PRELOAD=libjemalloc.so.2"));
    build_in(files.folder(), "mv jeprof.*.heap app.heap");
    for event in ["inuse_space", "alloc_objects"] {
        let command = format!("jeprof --text --show_bytes --{event} app app.heap");
        let expected = by_tool(&files, &command, "keep_small");
        let folded = convert(&[&files.path("app.heap"), "--event", event]).stdout;
        let found = [count(&folded, ""), count(&folded, "main;keep_small")];
        // Each rounds its sums of fractions on its own.
        let agree = (0..2).all(|index| found[index].abs_diff(expected[index]) <= 1);
        assert!(agree, "{found:?}, not {expected:?}:\n{folded}");
    }
}

#[test]
fn program_that_is_newer_than_its_profile_names_nothing_unless_vouched_for() {
    let files = with_heap_profile();
    let heap = files.path("app.0001.heap");
    File::open(&heap).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let output = convert(&[&heap]);
    assert!(
        !output.stdout.contains("keep_small") && output.stdout.contains("app+0x"),
        "{output:?}"
    );
    assert!(output.stderr.contains("app was replaced") && output.stderr.contains("--symfs /"));
    assert_eq!(count(&convert(&[&heap, "--symfs", "/"]).stdout, "main;keep_small"), 4_000_000);
}

/// As Go's tool writes it from a heap profile, with no names.
fn bare_pprof(files: &Scratch, heap: &str) -> String {
    let pprof = files.path("bare.pb.gz");
    go_pprof(&files.write("given.heap", heap), &["-proto", "-output", &pprof]);
    assert!(!go_pprof(&pprof, &["-raw"]).contains("keep_small"));
    pprof
}

#[test]
fn bare_pprof_with_no_build_id_is_named_only_if_vouched_for() {
    let files = with_heap_profile();
    let pprof = bare_pprof(&files, &files.read("app.0001.heap"));
    let output = convert(&[&pprof]);
    assert!(!output.stdout.contains("keep_small"), "{output:?}");
    assert!(output.stderr.contains("app has no build ID"), "{output:?}");
    let output = convert(&[&pprof, "--symfs", "/"]);
    assert_eq!(count(&output.stdout, "main;keep_small"), 4_000_000, "{output:?}");
    assert!(output.stderr.contains("no build ID proves"), "{output:?}");
}

#[test]
fn bare_pprof_is_named_only_by_the_build_that_ran() {
    let files = with_heap_profile();
    let heap = files.read("app.0001.heap");
    let (rows, maps) = heap.split_once("MAPPED_LIBRARIES:").unwrap();
    let code = maps.lines().find(|line| line.contains("r-xp") && line.ends_with("/app")).unwrap();
    let [range, _, offset, .., path] = code.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{code}");
    };
    // Go's tool takes a build ID from this form of a mapping.
    let mapping = format!("{range} {path} (@{offset}) {BUILD_ID}");
    let pprof = bare_pprof(&files, &format!("{rows}MAPPED_LIBRARIES:\n{mapping}\n"));
    let output = convert(&[&pprof]);
    assert_eq!(count(&output.stdout, "main;keep_small"), 4_000_000, "{output:?}");
    assert!(!output.stderr.contains("build ID"), "{output:?}");

    build_in(files.folder(), "$CC -g -Wl,--build-id=0x0badc0de $SOURCES/hoard.c -o app");
    for options in [&[][..], &["--symfs", "/"]] {
        let output = convert(&[&[&*pprof], options].concat());
        assert!(!output.stdout.contains("keep_small"), "{output:?}");
        assert!(output.stderr.contains("0badc0de"), "{output:?}");
    }
}

#[test]
fn upload_is_read_but_never_named_from_the_paths_in_it() {
    let files = with_heap_profile();
    let arguments = ["view", "--no-open", &files.path("app.0001.heap")];
    let view = Process::spawn(pilotlight().args(arguments));
    let address = view.await_output("stderr", "listening on http://");
    let body = files.read("app.0001.heap");
    http::post(&address, "/api/v1/files?name=sent", "Pilotlight-Upload: 1", &body)
        .assert_status(200);
    let [given, sent] = ["app.0001.heap", "sent"].map(|name| {
        let matcher = http::encoded(&format!("file=\"{name}\""));
        http::get(&address, &format!("/api/v1/tree?match={matcher}")).json()
    });
    assert_eq!(given["total"]["weight"], sent["total"]["weight"]);
    let is_named = |tree: &Value| tree["names"].to_string().contains("keep_small");
    assert_eq!([is_named(&given), is_named(&sent)], [true, false]);
}

#[test]
fn diff_compares_our_speedscope_with_perf_script() {
    let files = Scratch::new();
    let sample = |name| format!("app   931 1.000000:    1000000 cpu-clock:  {:>16} {name}\n", 4011);
    let before = files.write("before.txt", sample("old").repeat(30));
    let after = files.write("after.txt", sample("old").repeat(10) + &sample("new").repeat(20));
    let speedscope = files.path("before.speedscope.json");
    run(pilotlight().args(["convert", &before, "-o", &speedscope])).assert_status(0);
    let output = run(pilotlight().args(["diff", &speedscope, &after, "-o", "-"]));
    assert_eq!(output.assert_status(0).stdout, "app;new 0 20\napp;old 30 10\n");
}
