//! `malloc`, through the preloaded sampler and without it.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{MIB, assert_leak, assert_near, bytes_of, record_work, start_service, work};
use crate::support::folded::Profile;
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::record::{Recording, record};
use crate::support::runtime::{pythons, record_promptly};
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{build_in, source, workload};

/// Enough for a tenth of the heap to hold all that Python has of its own.
const ROUNDS: u64 = 800_000;

#[test]
fn leak_of_small_blocks_beside_garbage_is_found_and_measured_in_c_rust_and_python() {
    let files = Scratch::new();
    let script = "rustc --edition=2024 -O $SOURCES/seep.rs; musl-gcc -O2 -o of-musl $SOURCES/seep.c; cp $SOURCES/seep.py .";
    build_in(files.folder(), script);
    let mut cases = vec![
        (vec![workload("seep")], ""),
        (vec![files.path("of-musl")], ""),
        (vec![files.path("seep")], "seep::"),
    ];
    cases.extend(pythons().into_iter().map(|python| (vec![python, files.path("seep.py")], "")));
    for (command, prefix) in cases {
        let (rounds, command) =
            (ROUNDS.to_string(), Vec::from_iter(command.iter().map(String::as_str)));
        let recorded = record(&[&["-e", "heap,alloc", "--"], &command[..], &[&rounds]].concat());
        assert_leak(&recorded.profile, &format!("{prefix}leak"), 200 * ROUNDS);
        let allocated = recorded.event("alloc");
        assert_near(bytes_of(&allocated, &format!("{prefix}churn")), 4000 * ROUNDS, &allocated);
        assert_eq!((recorded.stat("lost"), recorded.stat("frees_lost")), (0, 0));
    }
}

#[test]
fn pythons_objects_count_in_each_allocator_that_it_is_told_to_use() {
    let (files, rounds) = (Scratch::new(), ROUNDS.to_string());
    let script = files.write("seep.py", source("seep.py"));
    for python in pythons() {
        // A build has only some of them.
        let has = |choice: &&str| {
            run(Command::new(&python).args(["-c", ""]).env("PYTHONMALLOC", choice)).status.success()
        };
        let choices = Vec::from_iter(["pymalloc", "mimalloc"].into_iter().filter(has));
        assert!(!choices.is_empty(), "{python}");
        for choice in choices {
            let choice = format!("PYTHONMALLOC={choice}");
            let recorded = record(&["-e", "heap", "--", "env", &choice, &python, &script, &rounds]);
            assert_leak(&recorded.profile, "leak", 200 * ROUNDS);
        }
    }
}

#[test]
fn pythons_objects_count_for_a_profiler_that_comes_after_its_start() {
    let (files, rounds) = (Scratch::new(), ROUNDS.to_string());
    let (script, library) = (files.write("seep.py", source("seep.py")), files.path("heap.so"));
    run(pilotlight().args(["sampler", "-o", &library])).assert_status(0);
    for python in pythons() {
        let service = start_service(
            Command::new(python).args([&script, &rounds, "10000"]).env("LD_PRELOAD", &library),
        );
        let sign = format!("process {}: ", service.pid());
        assert_leak(&record_work(&service, &["-e", "heap"], &sign).profile, "leak", 200 * ROUNDS);
    }
}

#[test]
fn program_does_the_same_over_each_allocator_and_only_its_leak_is_left() {
    let files = Scratch::new();
    build_in(files.folder(), "g++ -O2 -pthread -o manners $SOURCES/manners.cpp");
    for allocator in ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so"] {
        // mimalloc's `new` aborts where the others throw.
        let throws = (!allocator.contains("mimalloc")).then_some(("MAY_THROW", "1"));
        // In the others, a child can wait for ever for a thread that the fork has left behind.
        let forks = matches!(allocator, "" | "libjemalloc.so.2")
            .then_some(("MAY_FORK_BESIDE_THREADS", "1"));
        let variables = [Some(("LD_PRELOAD", allocator)), throws, forks].into_iter().flatten();
        let alone = run(Command::new(files.path("manners")).envs(variables.clone()));
        let options = [
            "record",
            "-e",
            "heap",
            "--ring-size=32MiB",
            "-o",
            &files.path("heap.folded"),
            "--",
            &files.path("manners"),
        ];
        let sampled = run(pilotlight().args(options).envs(variables));
        assert_eq!(sampled.assert_status(0).stdout, alone.assert_status(0).stdout, "{allocator}");
        let heap = Profile::parse(&files.read("heap.folded"));
        assert_near(bytes_of(&heap, "planted"), 8 * MIB, format!("{allocator}\n{heap}"));
        assert_eq!(
            heap.count(|stack| stack.has("tidy") || stack.has("in_thread(void*)")),
            0,
            "{allocator}\n{heap}"
        );
    }
}

#[test]
fn python_can_trace_its_own_memory_and_load_cpp_under_the_sampler() {
    let files = Scratch::new();
    let plugin = r#"#include <new>
        extern "C" long go(long n) { try { auto *volatile p = new char[n]; delete[] p; return 1; } catch (std::bad_alloc &) { return 2; } }"#;
    files.write("plugin.cpp", plugin);
    build_in(files.folder(), "g++ -shared -fPIC -o plugin.so plugin.cpp");
    let script = format!(
        "import ctypes, time, tracemalloc
go = ctypes.CDLL('{}').go
assert [go(ctypes.c_long(n)) for n in (1 << 20, 1 << 60)] == [1, 2]
def early(): return [bytes(100) for _ in range(50000)]
kept = early()
tracemalloc.start()
del kept
traced = early()
assert tracemalloc.get_traced_memory()[0] > 5e6
tracemalloc.stop()
del traced
# Names are read from the living process, and all this is over in a moment.
time.sleep(1.5)",
        files.path("plugin.so")
    );
    let recorded = record_promptly(&["-e", "heap,alloc"], &["/usr/bin/python3", "-c", &script]);
    let of_early = |profile: &Profile| {
        profile.count(|it| it.user.iter().any(|frame| frame.starts_with("early ")))
    };
    assert!(
        of_early(&recorded.event("alloc")) > 10 * MIB && of_early(&recorded.profile) < MIB / 10,
        "{}",
        recorded.profile
    );
}

#[test]
fn lost_frees_are_counted_and_leave_no_leak() {
    let recording = Recording::start(&[
        "-e",
        "heap",
        "--ring-size=16KiB",
        "--",
        "/usr/bin/python3",
        "-c",
        "
import sys, time
def garbage(): return [bytes(size) for size in (1, 400, 3000, 9000, 33000) for _ in range(2000)]
kept = []
for _ in range(3):
    kept.append(garbage())
    time.sleep(0.3)
print('ready', flush=True)
sys.stdin.readline()
del kept
print('done', flush=True)",
    ]);
    recording.process.await_output("stdout", "ready");
    wait::until_stopped(&recording.process);
    work(&recording.process);
    recording.process.signal(libc::SIGCONT);
    let recorded = recording.finish(0);
    assert!(recorded.stat("frees_lost") > 0 && recorded.output.stderr.contains("frees were lost"));
    assert!(!recorded.folded.contains("garbage"), "{}", recorded.profile);
}

#[test]
fn probing_a_running_process_stops_when_it_costs_too_much() {
    let service = start_service(Command::new(workload("seep")).args(["3000000", "100000"]));
    let recorded = record_work(&service, &["-e", "heap"], "malloc is probed");
    let (said, held) = (&recorded.output.stderr, bytes_of(&recorded.profile, "leak"));
    assert!(
        said.contains("µs a call, until that passes 20%")
            && said.contains("stopped probing malloc"),
        "{said}"
    );
    assert!(
        (1..300_000_000).contains(&held) && bytes_of(&recorded.profile, "churn") <= 64 << 10,
        "{}",
        recorded.profile
    );
}

#[test]
fn program_that_cannot_preload_is_probed_or_else_is_told_what_is_possible() {
    let files = Scratch::new();
    build_in(
        files.folder(),
        "$CC -static -o static $SOURCES/seep.c; strip -o stripped static; $CC -o setuid $SOURCES/seep.c; chown nobody setuid",
    );
    std::fs::set_permissions(files.path("setuid"), PermissionsExt::from_mode(0o4755)).unwrap();
    for name in ["static", "setuid"] {
        let recording = Recording::start(&[
            "-v",
            "-e",
            "heap",
            "--max-slowdown=100%",
            "--",
            &files.path(name),
            "20000",
            "100",
        ]);
        recording.process.await_output("stderr", "malloc is probed");
        work(&recording.process);
        recording.process.send_newline();
        let recorded = recording.finish(0);
        assert!(recorded.output.stderr.contains("as the process has no sampler"));
        assert_leak(&recorded.profile, "leak", 200 * 20_000);
    }
    let sized = record(&["-e", "resident", "--", &files.path("stripped"), "2000000"]);
    assert!(
        sized.profile.count(|stack| stack.has("[anonymous memory]")) > 10 * MIB,
        "{}",
        sized.profile
    );
    let said = record(&["-e", "heap", "--", &files.path("stripped"), "20000"]).output.stderr;
    assert!(
        said.contains("cannot preload the sampler")
            && said.contains("try: a dynamic or unstripped build"),
        "{said}"
    );
}
