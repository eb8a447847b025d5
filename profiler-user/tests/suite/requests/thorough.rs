//! Published libraries, Go's own profiler as a judge, and the examples of docs/requests.md.

use std::fs;
use std::process::Command;

use super::{SIX_THREE_ONE, assert_within_3_points, go, rows, shares};
use crate::support::runtime::record_promptly;
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, source};

/// The first block in that language.
fn example(language: &str) -> String {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/requests.md")).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.into()
}

/// Downloads and builds can outlast a command's time limit.
fn build_slowly(files: &Scratch, script: &str) {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(files.folder()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn values(command: &[&str], name: &str) -> Vec<String> {
    let rows = rows(&record_promptly(&[], command).pprof());
    shares(&rows, name).into_keys().map(Into::into).collect()
}

#[test]
#[ignore = "takes a minute"]
fn go_agrees_with_its_own_profiler_in_each_link_mode() {
    for flags in
        ["", "-buildmode=pie", "-ldflags=-linkmode=external", "-gcflags='all=-N -l'", "-race"]
    {
        println!("go build {flags}");
        let files = Scratch::new();
        let (program, own) = (go::build(&files, "go", flags), files.path("own.pb.gz"));
        let ms = if flags.is_empty() { "40000" } else { "5000" };
        let ours = rows(&record_promptly(&[], &[&program, ms, &own]).pprof());
        assert_within_3_points(&shares(&ours, "endpoint"), &SIX_THREE_ONE.into());
        if flags.is_empty() {
            assert_within_3_points(&shares(&ours, "endpoint"), &shares(&rows(&own), "endpoint"));
        }
    }
}

#[test]
#[ignore = "downloads crates"]
fn rust_service_on_tokio_has_its_shares_and_the_example_works() {
    let files = Scratch::new();
    let package = "[package]\nname = 'shop'\nedition = '2024'\n[workspace]\n";
    fs::create_dir_all(files.path("src/bin")).unwrap();
    files.write("Cargo.toml", package.to_owned() + &example("toml"));
    files.write("build.rs", "fn main() { custom_labels::build::emit_build_instructions() }");
    files.write("src/main.rs", example("rust"));
    files.write("src/bin/service.rs", source("requests.rs"));
    build_slowly(&files, "cargo build --release --target-dir target");
    assert_eq!(values(&[&files.path("target/release/shop")], "endpoint"), ["/cart", "/search"]);
    let rows = rows(&record_promptly(&[], &[&files.path("target/release/service")]).pprof());
    let working = rows.iter().filter(|row| row.is_under("service::work"));
    assert_within_3_points(&shares(working, "endpoint"), &SIX_THREE_ONE.into());
}

#[test]
#[ignore = "downloads ddtrace"]
fn examples_in_go_c_and_python_work() {
    let files = Scratch::new();
    for (language, file) in [("go", "main.go"), ("c", "shop.c"), ("python", "shop.py")] {
        files.write(file, example(language));
    }
    build_in(files.folder(), "go build -o of-go main.go; $CC -rdynamic -o of-c shop.c");
    build_slowly(&files, "/usr/bin/python3 -m venv python; python/bin/pip install --quiet ddtrace");
    assert_eq!(values(&[&files.path("of-go")], "endpoint"), ["/cart", "/search"]);
    assert_eq!(values(&[&files.path("of-c")], "trace_id"), ["4b000000000000000000000000000000"]);

    let quiet = ["DD_INSTRUMENTATION_TELEMETRY_ENABLED=0", "DD_REMOTE_CONFIGURATION_ENABLED=0"];
    let nowhere = format!("DD_TRACE_AGENT_URL=unix://{}", files.path("none"));
    let command = [
        "env",
        quiet[0],
        quiet[1],
        &nowhere,
        &files.path("python/bin/python"),
        &files.path("shop.py"),
    ];
    let recorded = record_promptly(&[], &command);
    let rows = rows(&recorded.pprof());
    assert!(
        shares(&rows, "trace_id").into_keys().eq(recorded.output.stdout.lines()),
        "{}",
        recorded.output.stdout
    );
}
