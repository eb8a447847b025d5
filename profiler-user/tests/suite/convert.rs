//! `convert`: files from people and from other profilers, merged and written again.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::formats::go_pprof;
use crate::support::host::{NOBODY, binary, forget_sudo, pilotlight};
use crate::support::process::{Finished, run};
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::{source, workload};

const CLEAN: &str = "\
api;main;parse;größe 30
api;main;parse;next_[i] 5
api;main;serve;operator new(unsigned long) 12
api;main;serve;write;do_syscall_64_[k] 1200
";

fn to_folded(inputs: &[&str]) -> Finished {
    run(pilotlight().arg("convert").args(inputs).args(["-o", "-"]))
}

#[track_caller]
fn convert(input: &str, output: &str) {
    run(pilotlight().args(["convert", input, "-o", output])).assert_status(0);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn untidy_folded_files_give_the_clean_result() {
    let utf16 = |order: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{CLEAN}").replace('\n', "\r\n").encode_utf16().flat_map(order).collect()
    };
    let each_line = |change: fn(&str, &str) -> String| -> Vec<u8> {
        let rows = CLEAN.lines().map(|line| line.rsplit_once(' ').unwrap());
        rows.map(|(stack, count)| change(stack, count)).collect::<String>().into()
    };
    let files = Scratch::new();
    for (kind, bytes) in [
        ("clean", CLEAN.into()),
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("BOM", format!("\u{feff}{CLEAN}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("tabs", each_line(|stack, count| format!("{stack}\t{count}\n"))),
        ("padding", each_line(|stack, count| format!("  {stack}   {count} \n"))),
        ("comments", format!("# taken on day 2\n{CLEAN}# total 1247\n").into()),
        ("blank rows", CLEAN.replace('\n', "\n\n \t\n").into()),
        ("repeats", (CLEAN.replace(" 30", " 10") + "api;main;parse;größe 20\n").into()),
        ("no last line break", CLEAN.trim_end().into()),
        ("unsorted", CLEAN.lines().rev().collect::<Vec<_>>().join("\n").into()),
        ("gzip", gzip(CLEAN.as_bytes())),
    ] {
        let output = to_folded(&[&files.write("in.folded", bytes)]);
        assert_eq!(output.stdout, CLEAN, "{kind}: {}", output.stderr);
    }
}

#[test]
fn broken_line_is_named_by_number_and_the_old_output_is_kept() {
    let files = Scratch::new();
    let old = files.write("out.folded", "kept 1\n");
    for broken in ["api;main;parse", "api;main many", "api;main -4", "17"] {
        let input = files.write("in.folded", format!("# note\r\napi;main 1\r\n\r\n{broken}\r\n"));
        let output = run(pilotlight().args(["convert", &input, "-o", &old]));
        output.assert_status(1).assert_explains("line 4").assert_explains("in.folded");
        assert_eq!(files.read("out.folded"), "kept 1\n");
    }
}

#[test]
fn folded_pprof_and_standard_input_add_up() {
    let files = Scratch::new();
    let (folded, pprof) = (files.write("one.folded", "api;main;a 1\n"), files.path("two.pb.gz"));
    convert(&files.write("two.folded", "api;main;a 10\napi;main;b 20\n"), &pprof);
    let script = r#"echo 'api;main;b 300' | "$0" convert "$1" "$2" - -o -"#;
    let output =
        run(forget_sudo(&mut Command::new("sh")).args(["-c", script, binary(), &folded, &pprof]));
    assert_eq!(output.assert_status(0).stdout, "api;main;a 11\napi;main;b 320\n");
}

#[test]
fn folded_survives_a_trip_through_pprof() {
    let files = Scratch::new();
    convert(&files.write("in.folded", CLEAN), &files.path("out.pb.gz"));
    assert_eq!(to_folded(&[&files.path("out.pb.gz")]).assert_status(0).stdout, CLEAN);
    assert!(go_pprof(&files.path("out.pb.gz"), &["-top"]).contains("of 1247 total"));
}

#[test]
fn recorded_pprof_converts_to_the_recorded_folded_text() {
    let files = Scratch::new();
    let pprof = files.path("out.pb.gz");
    let inlined = workload("inlined");
    let recorded = record(&["-o", &pprof, "--", &inlined, "100"]);
    assert_eq!(to_folded(&[&pprof]).assert_status(0).stdout, recorded.folded);
}

#[test]
fn speedscope_has_every_stack_with_its_weight() {
    let files = Scratch::new();
    let input = files.write("in.folded", "api;main;parse 30\napi;main;say \"hi\" 12\n");
    convert(&input, &files.path("out.speedscope.json"));
    let file: Value = serde_json::from_str(&files.read("out.speedscope.json")).unwrap();
    assert_eq!(file["$schema"], "https://www.speedscope.app/file-format-schema.json");

    let profile = &file["profiles"][0];
    assert_eq!(profile["type"], "sampled");
    let name = |index: &Value| {
        file["shared"]["frames"][index.as_u64().unwrap() as usize]["name"].as_str().unwrap()
    };
    let [samples, weights] = ["samples", "weights"].map(|key| profile[key].as_array().unwrap());
    let mut lines: Vec<String> = std::iter::zip(samples, weights)
        .map(|(stack, weight)| {
            let names: Vec<&str> = stack.as_array().unwrap().iter().map(name).collect();
            format!("{} {}", names.join(";"), weight.as_f64().unwrap())
        })
        .collect();
    lines.sort();
    assert_eq!(lines, ["api;main;parse 30", "api;main;say \"hi\" 12"]);
    assert_eq!(profile["endValue"].as_f64(), Some(42.0));
}

/// The cumulative column of a function's row in `go tool pprof -top`.
fn cumulative(file: &str, options: &[&str], function: &str) -> u64 {
    let top = go_pprof(file, &[&["-top"], options].concat());
    let row = top.lines().find(|line| line.ends_with(&format!(" {function}")));
    let cell = row.unwrap_or_else(|| panic!("no {function} in {top}")).split_whitespace().nth(3);
    cell.unwrap().trim_end_matches(char::is_alphabetic).parse().unwrap()
}

#[test]
fn profiles_that_go_wrote_keep_their_stacks_and_values() {
    let files = Scratch::new();
    let program = files.write("profiled.go", source("profiled.go"));
    let [cpu, heap] = ["cpu.prof", "heap.prof"].map(|name| files.path(name));
    run(Command::new("go").args(["run", &program, &cpu, &heap])).assert_status(0);
    let folded_total = |file: &str, frames: &str| -> u64 {
        let output = to_folded(&[file]);
        let lines = output.assert_status(0).stdout.lines().filter(|line| line.contains(frames));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    };

    let samples = cumulative(&cpu, &["-sample_index=samples"], "main.burn");
    assert!(samples > 0);
    assert_eq!(folded_total(&cpu, "runtime.main;main.main;main.burn"), samples);
    let bytes = cumulative(&heap, &["-sample_index=inuse_space", "-unit=B"], "main.hoard");
    assert!(bytes >= 8 << 20);
    assert_eq!(folded_total(&heap, "runtime.main;main.main;main.hoard"), bytes);

    let twice = files.path("twice.pb.gz");
    run(pilotlight().args(["convert", &cpu, &cpu, "-o", &twice])).assert_status(0);
    let [once, twice] = [&cpu, &twice].map(|file| cumulative(file, &["-unit=ms"], "main.burn"));
    assert_eq!(twice, 2 * once);
}

#[test]
fn file_past_the_size_limit_is_refused_packed_or_not() {
    let files = Scratch::new();
    // Reading a terabyte would outlast the test's patience.
    File::create(files.path("sparse.folded")).unwrap().set_len(1 << 40).unwrap();
    let mebibyte = gzip("a;bcd 1\n".repeat(1 << 17).as_bytes());
    let packed = files.write("packed.pb.gz", mebibyte.repeat(4096));
    for input in [&files.path("sparse.folded"), &packed, "/dev/zero"] {
        to_folded(&[input]).assert_status(1).assert_explains(input).assert_explains("256");
    }
}

#[test]
fn file_that_is_no_profile_is_refused_by_name() {
    let files = Scratch::new();
    convert(&files.write("in.folded", CLEAN), &files.path("whole.pb.gz"));
    let whole = fs::read(files.path("whole.pb.gz")).unwrap();
    convert(&files.path("in.folded"), &files.path("graph.svg"));
    for input in [
        files.path("missing.folded"),
        files.folder().to_owned(),
        files.path("graph.svg"),
        files.write("cut.pb.gz", &whole[..whole.len() / 2]),
        files.write("noise.pb.gz", gzip(&[0xff, 0, 0x93, 1].repeat(50))),
        files.write("program", fs::read("/bin/true").unwrap()),
    ] {
        to_folded(&[&input]).assert_status(1).assert_explains(&input);
    }
}

#[test]
fn input_may_be_its_own_output() {
    let files = Scratch::new();
    let file = files.write("both.folded", CLEAN.replace('\n', "\r\n"));
    convert(&file, &file);
    assert_eq!(files.read("both.folded"), CLEAN);
}

#[test]
fn converting_needs_no_privilege() {
    let home = Scratch::owned_by(NOBODY);
    let mut command = Command::new(home.copy_of_pilotlight());
    forget_sudo(&mut command).uid(NOBODY).gid(NOBODY).current_dir(home.folder());
    run(command.args(["convert", &home.write("in.folded", CLEAN), "-o", "out.svg"]))
        .assert_status(0);
    assert!(home.read("out.svg").contains("<title>serve ("));
}
