//! Profiles for compilers, which are the judges of them.

use std::process::Command;

use crate::support::agent::Agent;
use crate::support::cart::marked_line;
use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

/// Writes `output` from the history that an agent has stored of the program `cart`.
fn from_history(files: &Scratch, argument: &str, output: &str) {
    let data = Scratch::new();
    let process = Process::spawn(Command::new(files.path("cart")).arg(argument));
    let agent = Agent::start_in(data.folder(), &["-F", "997", "-p", &process.pid()]);
    agent.await_profile(|profile| {
        profile.count(|stack| stack.user.iter().any(|name| name.contains("price_cart"))) >= 500
    });
    agent.stop();
    run(pilotlight().args(["query", "--data-dir", data.folder(), "-o", &files.path(output)]))
        .assert_status(0);
}

#[test]
fn go_makes_the_hot_call_direct() {
    let (files, go) = (Scratch::new(), std::env::var("SUITE_NEW_GO").unwrap_or("go".into()));
    let build = |flags: &str| {
        build_in(
            files.folder(),
            &format!("CGO_ENABLED=0 {go} build {flags} -o cart $SOURCES/cart.go 2>&1"),
        )
    };
    build("-ldflags='-s -w'");
    from_history(&files, "300", "default.pgo");
    // As `-pgo` does, but for this package alone, which spares building the standard library again.
    let log = build(&format!("-gcflags='-m -pgoprofile={}'", files.path("default.pgo")));
    let place = format!("cart.go:{}:", marked_line("cart.go", "hot").0);
    assert!(
        log.lines().any(|line| line.contains(&place)
            && line.contains("PGO devirtualizing interface call chosen.apply to ")),
        "{log}"
    );
}

#[test]
fn rustc_applies_the_samples_to_the_inlined_line_that_had_them() {
    let files = Scratch::new();
    let build = |flags: &str| {
        let rustc =
            "RUSTC_BOOTSTRAP=1 rustc --edition=2024 -O -Cdebuginfo=1 -Zdebug-info-for-profiling";
        build_in(files.folder(), &format!("{rustc} {flags} -o cart $SOURCES/cart.rs 2>&1"))
    };
    build("");
    from_history(&files, "100000", "cart.afdo.txt");
    let (log, profile) = (
        build("-Zprofile-sample-use=cart.afdo.txt -Cremark=sample-profile-impl"),
        files.read("cart.afdo.txt"),
    );
    // `tax` has one line, so all its samples are there.
    let samples = profile
        .lines()
        .find_map(|line| line.split_once("3tax")?.1.rsplit(':').next())
        .expect(&profile);
    let applied = format!("Applied {samples} samples");
    assert!(
        log.lines().any(|line| line.contains("cart.rs:5:") && line.contains(&applied)),
        "{profile}\n{log}"
    );
}

#[test]
fn profile_that_no_compiler_could_use_is_refused() {
    let files = Scratch::new();
    let folded = files.write("a.folded", "main;work 3\n");
    for (name, cause) in [("a.pgo", "no Go functions"), ("a.afdo.txt", "no native functions")] {
        run(pilotlight().args(["convert", &folded, "-o", &files.path(name)]))
            .assert_status(1)
            .assert_explains(cause);
    }
    assert_eq!(files.names(), ["a.folded"]);
}
