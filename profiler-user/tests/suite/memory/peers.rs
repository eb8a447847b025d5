//! Real programs under the sampler, judged by other profilers and by their own tests.

use std::collections::HashMap;
use std::process::Command;

use super::{assert_near, bytes_of, record_work, start_service};
use crate::support::folded::Profile;
use crate::support::host::pilotlight;
use crate::support::process::run;
use crate::support::record::record;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

/// The bytes of each leaf, by the first word of its name.
fn by_leaf(profile: &Profile) -> HashMap<String, u64> {
    let mut bytes = HashMap::new();
    for stack in &profile.stacks {
        let leaf = stack.user.last().map_or("", |leaf| leaf.split(' ').next().unwrap());
        *bytes.entry(leaf.trim_end_matches("_[i]").to_owned()).or_default() += stack.count;
    }
    bytes
}

/// In all, and in each function that the peer gives a tenth.
#[track_caller]
fn assert_agrees(peer: &str, ours: &Profile, theirs: &HashMap<String, u64>) {
    let (total, ours_by_leaf) = (theirs.values().sum::<u64>(), by_leaf(ours));
    println!("{peer}: {total} bytes, and we {}", ours.total());
    assert_near(ours.total(), total, format!("{theirs:?}\n{ours}"));
    let top = Vec::from_iter(theirs.iter().filter(|(_, bytes)| **bytes >= total / 10));
    assert!(!top.is_empty(), "{theirs:?}");
    for (name, &bytes) in top {
        let found = ours_by_leaf.get(name).copied().unwrap_or(0);
        println!("  {name}: {bytes}, and we {found}");
        assert_near(found, bytes, format!("{name}, of {ours_by_leaf:?}"));
    }
}

#[test]
#[ignore = "runs with --all-runtimes"]
fn go_has_the_heap_and_the_allocations_of_its_own_profile() {
    let files = Scratch::new();
    build_in(files.folder(), "go build $SOURCES/documents.go");
    let service = start_service(Command::new(files.path("documents")).arg(files.path("own.pb.gz")));
    let recorded = record_work(&service, &["-e", "heap,alloc"], "own samples are read");
    for (ours, theirs) in [("heap", "inuse_space"), ("alloc", "alloc_space")] {
        let listing = build_in(
            files.folder(),
            &format!("go tool pprof -top -unit=B -nodefraction=0 -sample_index={theirs} own.pb.gz"),
        );
        let row = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            Some((
                words.get(5)?.to_string(),
                words[0].strip_suffix('B')?.parse::<f64>().ok()? as u64,
            ))
        };
        assert_agrees(theirs, &recorded.event(ours), &listing.lines().filter_map(row).collect());
    }
}

#[test]
#[ignore = "runs with --all-runtimes"]
fn perl_allocates_what_heaptrack_counts() {
    let files = Scratch::new();
    let script = files.write("words.pl", r#"for $turn (1..1500) { my %seen; $seen{"$turn $_"} = "x" x ($_ % 700) for 1..2000; my @all = sort values %seen }"#);
    let traced = format!(
        "heaptrack -o traced perl {script} >&2; heaptrack_print -f traced.* -H sizes >&2; cat sizes"
    );
    let sizes = build_in(files.folder(), &traced);
    let bytes = |line: &str| {
        line.split_whitespace().map(|number| number.parse::<u64>().unwrap()).product::<u64>()
    };
    let (ours, theirs) =
        (record(&["-e", "alloc", "--", "perl", &script]).profile, sizes.lines().map(bytes).sum());
    println!("heaptrack: {theirs} bytes, and we {}", ours.total());
    assert_near(ours.total(), theirs, &ours);
    // heaptrack sees only the interpreter's functions. All is asked for by the script's body.
    assert_near(bytes_of(&ours, "(main)"), theirs, &ours);
}

#[test]
#[ignore = "runs with --all-runtimes"]
fn python_allocates_what_memray_counts() {
    /// One is too short for enough samples of each function.
    const RUNS: u64 = 16;
    const SUMS: &str = "
import collections, memray
sums = collections.Counter()
for it in memray.FileReader('traced').get_allocation_records():
    if it.size and memray.AllocatorType(it.allocator).name.endswith('ALLOC'):
        sums[(it.stack_trace(1) or [['']])[0][0]] += it.size
for name, size in sums.items(): print(name, size)";
    let (files, tools) = (Scratch::new(), std::env::var("SUITE_PYTHON_TOOLS").unwrap());
    files.write("sums.py", SUMS);
    // With few calls, as memray's tracing makes Python allocate a frame for each.
    let work = "
import json, re
def encode(rows): return json.dumps(rows)
def decode(text): return json.loads(text)
def split(text): return sorted(re.findall('[a-z]+ [0-9]+', text))
for turn in range(20):
    text = encode([{'id': row, 'name': f'item {row * turn}'} for row in range(10000)])
    decode(text), split(text)";
    let work = files.write("work.py", work);
    let script = format!(
        "{tools}/memray run -q --trace-python-allocators -o traced work.py >&2; {tools}/python sums.py"
    );
    let sums = build_in(files.folder(), &script);
    let theirs = sums
        .lines()
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(name, bytes)| (name.into(), RUNS * bytes.parse::<u64>().unwrap()));
    let mut ours = record(&[
        "-e",
        "alloc",
        "--repeat",
        &RUNS.to_string(),
        "--",
        &format!("{tools}/python"),
        &work,
    ])
    .profile;
    // memray has only Python's frames, and no classes in their names.
    for stack in &mut ours.stacks {
        let function = stack
            .user
            .iter()
            .rfind(|frame| frame.ends_with(".py)"))
            .and_then(|it| it.split(' ').next()?.rsplit('.').next());
        stack.user = Vec::from_iter(function.map(String::from));
    }
    assert_agrees("memray", &ours, &theirs.collect());
}

#[test]
#[ignore = "runs with --all-runtimes"]
fn pythons_own_tests_pass_under_the_sampler() {
    let files = Scratch::new();
    let modules = "test_bytes test_ctypes test_dict test_fork1 test_gc test_json test_mmap test_queue test_re test_select test_thread test_tracemalloc test_wait4 test_zlib";
    let mut command = pilotlight();
    command.args([
        "record",
        "-e",
        "heap,alloc",
        "-o",
        "heap.pb.gz",
        "--",
        "/usr/bin/python3",
        "-m",
        "test",
    ]);
    let finished = run(command.args(modules.split(' ')).current_dir(files.folder()));
    assert!(finished.assert_status(0).stdout.contains("All 14 tests OK"), "{}", finished.stdout);
}
