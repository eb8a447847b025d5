//! `pilotlight stacks`: every thread and task once, against what the programs say of themselves.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::support::host::pilotlight;
use crate::support::process::{Process, run};
use crate::support::record::record;
use crate::support::runtime::pythons;
use crate::support::scratch::Scratch;
use crate::support::wait;
use crate::support::workload::{build_in, start, start_chain};

/// How many are in each stack, by the frames that `keep` accepts, outermost first, and then the reason.
fn census(process: &Process, keep: impl Fn(&str) -> bool) -> BTreeMap<String, u64> {
    let output = run(pilotlight().args(["stacks", "--json", "-p", &process.pid()]));
    let answer: Value = serde_json::from_str(&output.assert_status(0).stdout).unwrap();
    let mut counts = BTreeMap::new();
    for group in answer["groups"].as_array().unwrap() {
        let names =
            group["stack"].as_array().unwrap().iter().rev().map(|it| it["name"].as_str().unwrap());
        let kept = Vec::from_iter(names.filter(|name| keep(name) || *name == "[truncated]"));
        if !kept.is_empty() {
            let stack = format!("{}: {}", kept.join(";"), group["reason"].as_str().unwrap());
            *counts.entry(stack).or_default() += group["count"].as_u64().unwrap();
        }
    }
    counts
}

fn counts<const N: usize>(stacks: [(&str, u64); N]) -> BTreeMap<String, u64> {
    stacks.map(|(stack, count)| (stack.to_owned(), count)).into()
}

/// Once it has said so, and all its threads sleep.
fn ready(command: &mut Command) -> (Process, String) {
    let process = Process::spawn(command);
    process.await_output("stdout", "ready");
    let said = process.stdout();
    wait::until("it to read its input", || {
        let mut threads =
            std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
        threads.any(|it| {
            std::fs::read_to_string(it.path().join("stack"))
                .unwrap_or_default()
                .contains("pipe_read")
        })
    });
    (process, said)
}

#[test]
fn sleeping_and_running_threads_are_each_there_once() {
    let sleepers = start("sleepers", &["3000"]);
    let expected = counts([("main: idle", 1), ("slumber: sleep", 3000)]);
    wait::until("all to sleep", || {
        census(&sleepers, |name| ["main", "slumber"].contains(&name)) == expected
    });
    let text = run(pilotlight().args(["stacks", "-p", &sleepers.pid()])).stdout;
    assert!(text.contains("3,001 threads and tasks\n\n3,000 × sleep: sleepers\n"), "{text}");

    let busy = census(&start_chain("chain"), |name| name == "main");
    assert!(
        [counts([("main: running", 1)]), counts([("main: preempted", 1)])].contains(&busy),
        "{busy:?}"
    );
}

#[test]
fn parked_goroutines_agree_with_gos_own_profile_also_when_stripped() {
    const WAITS: [&str; 5] =
        ["main.crowd", "main.dozing", "main.listening", "main.locked_out", "main.reading"];
    let files = Scratch::new();
    for go in crate::awkward::go::gos() {
        for flags in ["-ldflags=-s", "-buildmode=pie"] {
            build_in(files.folder(), &format!("{go} build {flags} -o parked $SOURCES/parked.go"));
            let (parked, own) = ready(Command::new(files.path("parked")).arg("40"));
            let own_count = |function: &str| {
                let record = own
                    .split("\n\n")
                    .find(|record| record.contains(&format!("{function}+")))
                    .unwrap();
                record.lines().find_map(|line| line.split_once(" @ ")).unwrap().0.parse().unwrap()
            };
            let found = census(&parked, |name| {
                WAITS.contains(&name) || ["[sleep]", "[IO wait]"].contains(&name)
            });
            let expected = [
                ("main.crowd: lock", own_count(WAITS[0])),
                ("main.dozing;[sleep]: sleep", own_count(WAITS[1])),
                ("main.listening;[IO wait]: network", own_count(WAITS[2])),
                ("main.locked_out: lock", own_count(WAITS[3])),
                ("main.reading: other", 1),
            ];
            assert_eq!(found, counts(expected), "{go} {flags}");
        }
    }
}

#[test]
fn too_many_goroutines_are_sampled_and_the_few_among_them_are_kept() {
    let files = Scratch::new();
    build_in(files.folder(), "go build -o parked $SOURCES/parked.go");
    let (parked, _) = ready(Command::new(files.path("parked")).arg("20000"));
    let profile = record(&["-e", "wall", "-F", "19", "-d", "2s", "-p", &parked.pid()]).profile;
    let [crowd, few] =
        ["main.crowd", "main.locked_out"].map(|name| profile.count(|it| it.has(name)) as f64);
    assert!((crowd / few / (20_000.0 / 7.0) - 1.0).abs() < 0.05, "{profile}");
}

#[test]
fn suspended_tasks_have_their_chains_of_awaits_or_with_no_gil_are_said_to_be_missing() {
    const NO_GIL: &str = "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED'))";
    const MAIN: (&str, u64) = ("<module> (awaits.py);main (awaits.py): other", 1);
    let files = Scratch::new();
    build_in(files.folder(), "cp $SOURCES/awaits.py .");
    for python in pythons() {
        let has_gil = run(Command::new(&python).args(["-c", NO_GIL])).stdout != "1\n";
        let (process, _) = ready(Command::new(&python).arg(files.path("awaits.py")));
        let found = census(&process, |name| name.ends_with("(awaits.py)"));
        let with_tasks = counts([
            MAIN,
            ("handle (awaits.py);dozing (awaits.py): sleep", 3),
            ("handle (awaits.py);listening (awaits.py);rows (awaits.py): network", 1),
            ("handle (awaits.py);locked_out (awaits.py): lock", 7),
        ]);
        assert_eq!(found, if has_gil { with_tasks } else { counts([MAIN]) }, "{python}");
        let said = run(pilotlight().args(["stacks", "-p", &process.pid()])).stderr;
        assert_eq!(said.contains("no suspended asyncio tasks"), !has_gil, "{python}: {said}");
    }
}
