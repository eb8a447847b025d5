//! How much faster real programs get when their compilers have our profile, and when they have
//! their own: gofmt, and SQLite under clang.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::process::Process;
use super::report::Figure;
use super::setup::Bench;
use crate::command::Checked;
use crate::{cargo, install, runtimes};

const REPEATS: usize = 9;

/// Each builds `plain`, `ours` and `theirs`, and keeps its compiler's log of the second.
const GO: &str = r#"
    library=$("$GO" env GOROOT)/src
    work="-l $library/go/types $library/net $library/runtime $library/syscall"
    echo "$work" > arguments
    "$GO" build -o plain cmd/gofmt
    "$PILOTLIGHT" record -o ours.pgo -- ./plain $work
    ./plain -cpuprofile theirs.pgo $work
    "$GO" build -a -pgo=ours.pgo -gcflags=all=-d=pgodebug=1 -o ours cmd/gofmt > log 2>&1
    "$GO" build -pgo=theirs.pgo -o theirs cmd/gofmt
"#;
const CLANG: &str = r#"
    : > arguments
    build() { clang -O2 -gline-tables-only -fdebug-info-for-profiling -I"$SQLITE" "$SQLITE/sqlite3.c" "$LEDGER" "$@"; }
    build -o plain & build -fprofile-generate -o counting; wait $!
    "$PILOTLIGHT" record --repeat 3 -o ours.afdo.txt -- ./plain
    LLVM_PROFILE_FILE=theirs.raw ./counting
    llvm-profdata merge -o theirs.counts theirs.raw
    build -fprofile-use=theirs.counts -o theirs & build -fprofile-sample-use=ours.afdo.txt -Rpass=sample-profile -o ours 2> log; wait $!
"#;

pub fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    install::packages(&["clang", "libclang-rt-dev", "llvm"])?;
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .env("PILOTLIGHT", &bench.pilotlight)
            .env("GO", runtimes::go_with_profiles()?)
            .env("GOMAXPROCS", "1");
        shell
            .env("SQLITE", sqlite()?)
            .env("LEDGER", cargo::workspace().join("xtask/src/bench/ledger.c"));
        shell.env_remove("SUDO_UID").env_remove("SUDO_GID").env("CGO_ENABLED", "0");
        Process::run(shell.current_dir(&bench.folder).args(["-ec", script]))
    };
    let mut figures = Vec::new();
    for (program, script, peer, decision) in [
        ("gofmt", GO, "Go's profiler", "hot-budget check allows inlining"),
        ("SQLite", CLANG, "instrumentation", "remark: "),
    ] {
        run(script)?;
        let read = |name| std::fs::read_to_string(bench.folder.join(name));
        let (decisions, arguments) = (read("log")?.matches(decision).count(), read("arguments")?);
        let time = |name| {
            let mut command = Command::new(bench.folder.join(name));
            Process::run(command.args(arguments.split_whitespace()).env("GOMAXPROCS", "1"))
                .map(|usage| usage.cpu_seconds)
        };
        let repeats = (0..REPEATS)
            .map(|_| Ok([time("plain")?, time("ours")?, time("theirs")?]))
            .collect::<Result<Vec<_>>>()?;
        let speed_up = |name: &str, build: usize| {
            Figure::new(
                &format!("{program}: speed with {name}"),
                "times",
                repeats.iter().map(|it| it[0] / it[build]),
            )
        };
        let logged = Figure::one(&format!("{program}: decisions in the log"), "", decisions as f64);
        figures.extend([logged.at_least(1.0), speed_up("our profile", 1), speed_up(peer, 2)]);
    }
    Ok(figures)
}

/// The folder of the source that the store is built with.
fn sqlite() -> Result<PathBuf> {
    let text = cargo::command()
        .args(["metadata", "--format-version", "1", "--filter-platform", "host-tuple"])
        .read()?;
    let metadata: serde_json::Value = serde_json::from_str(&text)?;
    let package = metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["name"] == "libsqlite3-sys");
    let manifest = package
        .and_then(|it| it["manifest_path"].as_str())
        .context("cargo has no source of SQLite")?;
    Ok(Path::new(manifest).with_file_name("sqlite3"))
}
