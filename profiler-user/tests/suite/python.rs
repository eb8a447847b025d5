//! CPython's own functions, in their true places among native frames.

use std::process::Command;

use regex::Regex;

use crate::support::folded::{Profile, Stack};
use crate::support::process::{Process, run};
use crate::support::record::Recorded;
use crate::support::runtime::{
    assert_reaches_everything, attach, diagnosis, interrupt, record_promptly,
};
use crate::support::scratch::Scratch;
use crate::support::workload::{build_in, source};

const CHAINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/chains.py");

/// Each interpreter, with its minor version.
fn pythons() -> Vec<(String, u8)> {
    let with_version = |path: String| {
        let said = run(Command::new(&path).args(["-c", "import sys; print(sys.version_info[1])"]));
        (path, said.assert_status(0).stdout.trim().parse().unwrap())
    };
    crate::support::runtime::pythons().into_iter().map(with_version).collect()
}

/// The script starts on `shapes` once it has been read, and stays until its frames have their names.
fn record_shapes(python: &str, shapes: &[&str], options: &[&str]) -> Recorded {
    const WAIT: [&str; 2] = ["waiting", "0"];
    let script =
        Process::spawn(Command::new(python).arg(CHAINS).args([&WAIT, shapes, &WAIT].concat()));
    script.await_output("stdout", "ready");
    let recording = attach(&script, &[&["--threads"], options].concat());
    script.send_newline();
    script.await_output("stdout", "ready\nready");
    interrupt(recording)
}

fn is_python(frame: &str) -> bool {
    frame.ends_with(".py)") || frame.ends_with(">)") || frame == "[unknown]"
}

/// The workload's own frames without their file, and the native ones in `natives`.
fn outline(stack: &Stack, natives: &[&str]) -> String {
    let names = stack.user.iter().filter_map(|frame| {
        let is_wanted = natives.contains(&&**frame) || frame == "[unknown]";
        frame.strip_suffix(" (chains.py)").or(is_wanted.then_some(frame))
    });
    names.collect::<Vec<_>>().join(";")
}

/// Needs `--threads`, which makes the thread's name the first user frame.
fn of_thread(profile: &Profile, name: &str) -> Profile {
    profile.only(|stack| stack.user.first().is_some_and(|thread| thread == name))
}

/// Before 3.11, code that is made within a function knows only the last part of its name.
fn as_named_by(minor: u8, chain: &str) -> String {
    let qualifiers = Regex::new(r"[\w.]+<locals>\.").unwrap();
    if minor < 11 { qualifiers.replace_all(chain, "").into() } else { chain.into() }
}

#[test]
fn known_chains_are_exact_and_in_order_across_c() {
    let cases = [
        ("plain", "<module>;plain;Shop.sell;Shop.sell.<locals>.nested;burn"),
        ("generator", "<module>;generator;generator.<locals>.numbers;burn"),
        ("coroutine", "<module>;coroutine;coroutine.<locals>.outer;coroutine.<locals>.inner;burn"),
        ("callback", "<module>;callback;qsort_r;callback.<locals>.compare;burn"),
        ("forked", "<module>;forked;burn"),
        ("unicode", "<module>;größe_計算;burn"),
    ];
    for (python, minor) in pythons() {
        let shapes = cases.iter().flat_map(|(shape, _)| [shape, "250"]).chain(["squeeze", "250"]);
        let profile = record_shapes(&python, &Vec::from_iter(shapes), &[]).profile;
        for (shape, chain) in cases {
            let expected = as_named_by(minor, chain);
            of_thread(&profile, shape).assert_share(98.0, |stack| {
                outline(stack, &["qsort_r"]).ends_with(&expected)
                    && outline(stack, &[]).starts_with("<module>;")
                    && stack.reaches_libc_entry()
                    && !stack.user.iter().any(|frame| frame.starts_with("_PyEval_EvalFrameDefault"))
            });
        }
        let in_zlib = of_thread(&profile, "squeeze").only(|stack| stack.has("deflate"));
        in_zlib
            .assert_share(98.0, |stack| outline(stack, &["deflate"]) == "<module>;squeeze;deflate");
    }
}

#[test]
fn threads_have_their_own_frames_with_or_without_the_gil() {
    for (python, minor) in pythons() {
        let profile = record_shapes(&python, &["threads", "400"], &[]).profile;
        for (name, chain) in
            [("squeeze", "squeeze"), ("plain", "plain;Shop.sell;Shop.sell.<locals>.nested;burn")]
        {
            let (start, expected) = (
                as_named_by(minor, "Thread._bootstrap") + " (threading.py)",
                as_named_by(minor, chain),
            );
            of_thread(&profile, name)
                .assert_share(98.0, |stack| outline(stack, &[]) == expected && stack.has(&start));
        }
    }
}

#[track_caller]
fn assert_exact(profile: &Profile, is_exact: impl Fn(&Stack) -> bool) {
    println!("  {} of {} samples are exact", profile.count(&is_exact), profile.total());
    profile.assert_share(98.0, is_exact);
}

#[test]
fn oldest_of_1100_threads_have_their_frames() {
    for (python, minor) in pythons() {
        let profile = record_shapes(&python, &["crowded", "200"], &[]).profile;
        for (name, chain) in
            [("crowded", "crowded.<locals>.<lambda>;burn"), ("eldest", "<module>;crowded;burn")]
        {
            let expected = as_named_by(minor, chain);
            assert_exact(&of_thread(&profile, name), |stack| outline(stack, &[]) == expected);
        }
    }
}

#[test]
fn child_that_starts_a_program_at_once_has_its_python_frames() {
    for (python, _) in pythons() {
        let profile = record_shapes(&python, &["spawning", "400"], &[]).profile;
        // In the middle of `exec`, a process has no user stack.
        let in_python = of_thread(&profile, "spawning").only(|stack| stack.user.len() > 1);
        assert_exact(&in_python, |stack| {
            outline(stack, &[]) == "<module>;spawning" && stack.reaches_libc_entry()
        });
    }
}

#[test]
fn greenlet_is_whole_to_its_own_entry_and_walked_in_the_kernel() {
    let listed = std::env::var("SUITE_GEVENT_PYTHONS").unwrap_or("/usr/bin/python3".into());
    for python in listed.split(':') {
        let shapes = ["green", "40", "waiting", "0", "green", "1000", "waiting", "0"];
        let script = Process::spawn(Command::new(python).arg(CHAINS).args(shapes));
        script.await_output("stdout", "ready");
        let recording = attach(&script, &["--threads"]);
        script.send_newline();
        script.await_output("stdout", "ready\nready");
        let recorded = interrupt(recording);
        assert_exact(&of_thread(&recorded.profile, "green"), |stack| {
            !stack.truncated
                && stack.user[1].contains("greenlet")
                && outline(stack, &[]) == "green.<locals>.serve;burn"
                && !stack.has("_PyEval_EvalFrameDefault")
        });
        let all = recorded.stat("samples");
        let copied = all - recorded.stat("unwound_in_kernel");
        assert!(copied * 4 < all, "{python}: {copied} of {all} samples took a copy of the stack");
    }
}

#[test]
fn lines_and_files_reach_pprof_and_single_samples() {
    let line_of =
        |comment| 1 + source("chains.py").lines().position(|line| line.ends_with(comment)).unwrap();
    for (python, _) in pythons() {
        let files = Scratch::new();
        let [pprof, samples] = ["a.pb.gz", "a.jsonl"].map(|name| files.path(name));
        record_shapes(&python, &["plain", "300"], &["-o", &pprof, "-o", &samples]);
        let top = crate::formats::go_pprof(&pprof, &["-top", "-lines", "-cum", r"-show=sell|burn"]);
        for comment in ["# the call", "# the hot line"] {
            let row =
                top.lines().find(|row| row.contains(&format!("{CHAINS}:{}", line_of(comment))));
            let share = row.and_then(|row| {
                row.split_whitespace().nth(4)?.strip_suffix('%')?.parse::<f64>().ok()
            });
            assert!(share.is_some_and(|share| share > 40.0), "{python}, {comment}:\n{top}");
        }
        assert!(
            files.read("a.jsonl").contains(&format!(r#""line":{}"#, line_of("# the hot line")))
        );
    }
}

#[test]
fn code_that_takes_the_place_of_freed_code_never_lends_or_borrows_a_name() {
    let cases = [
        ("renamed", "TURN (up.py)"),
        ("swapped", "TURN (up.py)"),
        ("refiled", "run (<TURN>)"),
        ("reclassed", "TURN.run (TURN.py)"),
        ("requalified", "TURN.<locals>.<lambda> (<string>)"),
    ];
    for (python, minor) in pythons() {
        let shapes = cases.iter().flat_map(|(shape, _)| [shape, "400"]);
        let profile = record_shapes(&python, &Vec::from_iter(shapes), &[]).profile;
        for (shape, frame) in cases.into_iter().take(if minor < 11 { 4 } else { 5 }) {
            let frame = if minor < 11 { frame.trim_start_matches("TURN.") } else { frame };
            let caller = format!("{shape} (chains.py)");
            let turns =
                profile.only(|stack| stack.has(&caller) && stack.user[0].starts_with("turn_"));
            let is_true = |stack: &Stack| stack.has(&frame.replace("TURN", &stack.user[0]));
            let is_wrong = |stack: &Stack| !is_true(stack) && !stack.has("[unknown]");
            assert_eq!(turns.count(is_wrong), 0, "{python}: {}", turns.only(is_wrong));
            assert!(turns.count(is_true) >= 20, "{python}: {turns}");
        }
    }
}

#[test]
fn doctor_names_each_version_and_finds_its_counter_of_changes() {
    for (python, minor) in pythons() {
        let script = Process::spawn(Command::new(python).args([CHAINS, "waiting", "0"]));
        script.await_output("stdout", "ready");
        let line = diagnosis(&script);
        assert!(line.contains(&format!("CPython 3.{minor}:")) && !line.contains("cost"), "{line}");
    }
}

#[test]
fn stack_of_more_frames_than_are_read_keeps_its_leaf_end() {
    for (python, _) in pythons().into_iter().filter(|(_, minor)| *minor >= 11) {
        let profile = record_shapes(&python, &["deep", "200"], &[]).profile;
        let expected = format!("[unknown];{}burn", "deep;".repeat(254));
        of_thread(&profile, "deep").assert_share(98.0, |stack| outline(stack, &[]) == expected);
    }
}

#[test]
fn script_of_200_ms_is_named_in_a_container_too() {
    const SCRIPT: &str = "import time\nwhile time.process_time() < 0.2: sum(range(1000))";
    for (python, _) in pythons() {
        // The moment at which the profiler gets a CPU is one draw for each run.
        let (mut named, mut all) = (0, 0);
        for _ in 0..4 {
            let profile = record_promptly(&[], &["unshare", "-mpf", &python, "-c", SCRIPT]).profile;
            let own = profile.only(|stack| stack.process.starts_with("python"));
            named += own.count(|it| it.user.iter().any(|it| is_python(it) && it != "[unknown]"));
            all += own.total();
        }
        assert!(all > 0 && 100 * named >= 80 * all, "{python}: {named} of {all}");
    }
}

#[test]
fn libpython_in_a_program_of_another_name_is_read() {
    let files = Scratch::new();
    files.write("main.c", "int Py_BytesMain(int, char **); int main(int count, char **words) { return Py_BytesMain(count, words); }");
    build_in(files.folder(), "$CC main.c -o host /usr/lib/*/libpython3.*.so.1.0");
    let profile = record_shapes(&files.path("host"), &["forked", "250"], &[]).profile;
    of_thread(&profile, "forked")
        .assert_share(98.0, |stack| outline(stack, &[]) == "<module>;forked;burn");
}

#[test]
fn running_interpreter_reaches_history_and_metrics() {
    let (python, _) = pythons().pop().unwrap();
    let script =
        Process::spawn(Command::new(python).args([CHAINS, "waiting", "0", "plain", "300000"]));
    script.await_output("stdout", "ready");
    script.send_newline();
    assert_reaches_everything(&script, "CPython", "burn (chains.py)")
        .assert_share(95.0, |stack| stack.has("plain (chains.py)"));
}

#[test]
fn unknown_version_gives_native_frames_and_one_notice() {
    let files = Scratch::new();
    files.write("more.c", "const unsigned long Py_Version = 0x036300f0; char _PyRuntime[4096]; void _PyEval_EvalFrameDefault(void) {}");
    build_in(files.folder(), "$CC -rdynamic $SOURCES/chain.c more.c -o python3.99");
    let recorded =
        record_promptly(&[], &["sh", "-c", &format!("{0} 200; {0} 200", files.path("python3.99"))]);
    assert_eq!(
        recorded.output.stderr.matches("it is CPython 3.99").count(),
        1,
        "{}",
        recorded.output.stderr
    );
    recorded
        .profile
        .only(|stack| stack.has("inner"))
        .assert_share(100.0, |stack| stack.is(crate::support::workload::CHAIN));
}

mod peers {
    use std::collections::BTreeMap;

    use super::*;

    const TESTS: &str = "
import difflib, fractions, pytest
@pytest.mark.parametrize('n', range(400))
def test_it(n):
    assert difflib.SequenceMatcher(None, 'abcde' * 30, 'badce' * (20 + n % 9)).ratio() > 0
    assert sum(fractions.Fraction(1, k) for k in range(1, 300)) > 1";

    /// The percentage of each function, as `name (file)`, among the innermost Python frames.
    fn shares<'a>(leaves: impl Iterator<Item = (String, u64)> + 'a) -> BTreeMap<String, f64> {
        let mut counts = BTreeMap::<String, u64>::new();
        let shortened = Regex::new(r"^(?:\S*\.)?(\S+) \((?:.*/)?(.*)\)$").unwrap();
        leaves.for_each(|(leaf, count)| {
            *counts.entry(shortened.replace(&leaf, "$1 ($2)").into()).or_default() += count
        });
        let total: u64 = counts.values().sum();
        counts
            .into_iter()
            .map(|(name, count)| (name, 100.0 * count as f64 / total as f64))
            .collect()
    }

    #[test]
    #[ignore = "runs with --all-runtimes"]
    fn pytest_has_the_hottest_functions_that_py_spy_finds() {
        let (files, tools) = (Scratch::new(), std::env::var("SUITE_PYTHON_TOOLS").unwrap());
        let (tests, theirs) = (files.write("test_it.py", TESTS), files.path("theirs"));
        let pytest =
            [&format!("{tools}/python"), "-m", "pytest", "-q", "-p", "no:cacheprovider", &tests];
        let profile = record_promptly(&[], &pytest).profile;
        let ours = shares(profile.stacks.iter().filter_map(|stack| {
            Some((stack.user.iter().rfind(|frame| is_python(frame))?.clone(), stack.count))
        }));
        let options =
            ["record", "--rate", "500", "--format", "raw", "--nolineno", "--output", &theirs, "--"];
        run(Command::new(format!("{tools}/py-spy")).args(options).args(pytest));
        let text = files.read("theirs");
        let lines = text.lines().filter_map(|line| line.rsplit(';').next()?.rsplit_once(' '));
        let theirs = shares(lines.map(|(leaf, count)| (leaf.to_owned(), count.parse().unwrap())));

        let mut hottest = Vec::from_iter(&theirs);
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        assert!(hottest.len() > 20);
        for (name, share) in hottest.into_iter().take(10) {
            let own = ours.get(name).copied().unwrap_or(0.0);
            println!("{own:5.1} {share:5.1} {name}");
            assert!((own - share).abs() < 5.0, "{name}: {own}% against {share}%");
        }
    }
}
