//! Go's own samples, and the slow paths of Go's, Java's and Node's collectors.

use std::process::Command;

use super::{assert_leak, assert_near, bytes_of, record_work, start_service};
use crate::awkward::go::gos;
use crate::node::nodes;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

#[test]
fn go_has_its_leak_and_its_garbage_read_from_a_stripped_program_or_else_probed() {
    const ROUNDS: u64 = 100_000;
    let files = Scratch::new();
    for (index, go) in gos().iter().enumerate() {
        let mode = if index >= 2 && index % 2 == 0 { "pie" } else { "exe" };
        build_in(
            files.folder(),
            &format!("{go} build -buildmode={mode} -ldflags='-s -w' -o seep $SOURCES/seep.go"),
        );
        let start = |rate: &str| {
            start_service(Command::new(files.path("seep")).arg(ROUNDS.to_string()).arg(rate))
        };
        let recorded = record_work(&start("8192"), &["-e", "heap,alloc"], "own samples are read");
        assert_leak(&recorded.profile, "main.leak", 208 * ROUNDS);
        let truth = ["runtime.goexit", "runtime.main", "main.main", "main.leak", "main.link_[i]"];
        recorded
            .profile
            .only(|stack| stack.has("main.leak"))
            .assert_share(100.0, |stack| stack.user == truth);
        assert!(
            recorded.output.stderr.contains("of anonymous memory"),
            "{}",
            recorded.output.stderr
        );
        assert_near(bytes_of(&recorded.event("alloc"), "main.churn"), 4096 * ROUNDS, go);

        let recorded = record_work(
            &start("0"),
            &["-e", "alloc", "--max-slowdown=200%"],
            "has Go's heap sampling off",
        );
        assert_near(bytes_of(&recorded.profile, "main.churn"), 4096 * ROUNDS, &recorded.profile);
    }
}

#[test]
fn java_has_its_allocations_by_method_and_class() {
    const ROUNDS: u64 = 1_200_000;
    let files = Scratch::new();
    build_in(files.folder(), "javac --release 8 -d . $SOURCES/Seep.java");
    let homes = std::env::var("SUITE_JAVA_HOMES")
        .map(|homes| homes.replace(':', "/bin/java:") + "/bin/java");
    for java in homes.unwrap_or("java".into()).split(':') {
        // Small buffers give enough samples in a short run.
        let options = [
            "-XX:TLABSize=500k",
            "-XX:-ResizeTLAB",
            "-cp",
            files.folder(),
            "Seep",
            &ROUNDS.to_string(),
        ];
        let service = start_service(Command::new(java).args(options));
        let profile = record_work(&service, &["-e", "alloc"], "the collector is probed").profile;
        let of = |method: &str, class: &str| {
            profile.count(|it| !it.truncated && matches!(&it.user[..], [.., caller, leaf] if caller.starts_with(method) && leaf == class))
        };
        assert_near(of("Seep.small", "long[]"), 1000 * ROUNDS, &profile);
        assert_near(of("Seep.large", "byte[]"), 2000 * ROUNDS, &profile);
        assert_eq!(of("Seep.small", "byte[]") + of("Seep.large", "long[]"), 0);
    }
}

#[test]
fn node_has_its_allocations_by_function_and_says_what_heap_lacks() {
    const ROUNDS: u64 = 400_000;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/seep.js");
    for node in nodes() {
        let service = start_service(Command::new(&node).args([script, &ROUNDS.to_string()]));
        let recorded = record_work(&service, &["-e", "alloc,heap"], "the collector is probed");
        let (profile, said) = (&recorded.profile, &recorded.output.stderr);
        let of = |name: &str| {
            profile.count(|it| it.user.last().is_some_and(|leaf| leaf.starts_with(name)))
        };
        assert_near(of("small"), 1000 * ROUNDS, format!("{node}\n{profile}"));
        assert_near(of("large"), 3000 * ROUNDS, format!("{node}\n{profile}"));
        assert!(said.contains("live objects cannot be seen"), "{said}");
    }
}
