//! The programs in `tests/workloads`, compiled on first use. The guest gets them ready-made.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use super::host;
use super::process::{Process, run};

/// CPU milliseconds for a workload that its test will end.
pub const ENDLESS: &str = "300000";

/// The build ID of `chain-sampled`, which a test can find and replace.
pub const BARE_BUILD_ID: &[u8] = b"bare build ID";

const C_COMPILER: &str = "gcc -std=gnu2x -O2 -fomit-frame-pointer -Wall";
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");
/// They use what only x86-64 has, or are not C.
const NATIVE_ONLY: [&str; 4] = ["known", "mangled-cpp", "mangled-rust", "naps"];

/// Name, source, and flags beyond the usual. Names fit the kernel's 15 bytes for a process's name.
const RECIPES: &[(&str, &str, &str)] = &[
    ("blue-program", "colour.c", "-DCOLOUR=blue -DROOM=600 -fno-PIE -no-pie"),
    ("blue.so", "colour.c", "-DCOLOUR=blue -DROOM=600 -shared -fPIC"),
    ("calls", "calls.c", "-pthread"),
    ("chain", "chain.c", "-g -fPIE -pie"),
    ("chain-no-pie", "chain.c", "-g -fno-PIE -no-pie"),
    ("chain-static", "chain.c", "-g -static"),
    ("chain-bare", "chain.c", ""),
    ("chain-sampled", "chain.c", "-DSAMPLED_HERTZ=997 -Wl,--build-id=0x62617265206275696c64204944"),
    ("chain-stripped", "chain.c", "-s"),
    ("chain-fp", "chain.c", "-fno-omit-frame-pointer"),
    (
        "chain-no-cfi",
        "chain.c",
        "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables",
    ),
    ("clock", "clock.c", ""),
    ("datagrams", "datagrams.c", ""),
    ("deep", "deep.c", ""),
    ("execs", "execs.c", "-static"),
    ("family", "family.c", "-pthread"),
    ("faults", "faults.c", ""),
    ("filters", "filters.c", ""),
    ("handler", "handler.c", ""),
    ("hanging", "hanging.c", ""),
    ("hasher", "hasher.c", ""),
    ("inlined", "inlined.c", "-g"),
    ("jit", "jit.c", ""),
    ("known", "known.c", ""),
    ("loader", "loader.c", ""),
    ("mangled-cpp", "mangled.cpp", ""),
    ("mangled-rust", "mangled.rs", ""),
    ("maze", "maze.c", "-fno-omit-frame-pointer"),
    ("naps", "naps.c", ""),
    ("pest", "pest.c", ""),
    ("periodic", "periodic.c", ""),
    ("pingpong", "pingpong.c", "-pthread"),
    ("plugin.so", "plugin.c", "-g -shared -fPIC"),
    ("publisher-exec.so", "publisher.c", "-shared -fPIC -ftls-model=initial-exec"),
    ("publisher-large.so", "publisher.c", "-shared -fPIC -mtls-dialect=gnu2 -DROOM=100000"),
    ("publisher-old.so", "publisher.c", "-shared -fPIC -DROOM=99 -mtls-dialect=gnu"),
    ("publisher.so", "publisher.c", "-shared -fPIC -mtls-dialect=gnu2"),
    ("reads", "reads.c", ""),
    ("red-program", "colour.c", "-DCOLOUR=red -DROOM=300 -fno-PIE -no-pie"),
    ("red.so", "colour.c", "-DCOLOUR=red -DROOM=300 -shared -fPIC"),
    ("requests", "requests.c", "-pthread -rdynamic -DBUILT_IN -DROOM=99"),
    ("requests-late", "requests.c", "-pthread"),
    ("seep", "seep.c", ""),
    ("sleepers", "sleepers.c", "-pthread"),
    ("split", "split.c", ""),
    ("stages", "stages.c", ""),
    ("steps", "steps.c", "-pthread"),
    ("till", "till.c", "-pthread"),
    ("turns", "turns.c", ""),
    ("wide", "wide.c", ""),
    ("workers", "workers.c", ""),
];

/// Set when the workloads are for an arm64 guest: how the names of its compilers start.
fn cross_tools() -> Option<String> {
    std::env::var("SUITE_CROSS_TOOLS").ok()
}

fn cache() -> String {
    format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), cross_tools().as_deref().unwrap_or("workloads"))
}

/// The path of a compiled workload.
pub fn workload(name: &str) -> String {
    if host::is_guest() {
        return format!("/opt/workloads/{name}");
    }
    let (_, file, flags) =
        RECIPES.iter().find(|recipe| recipe.0 == name).expect("a known workload");
    let path = format!("{}/{name}", cache());
    let mut compile = compiler(file);
    let for_processor =
        |flag| match (flag, cross_tools().is_some() || cfg!(target_arch = "aarch64")) {
            ("-mtls-dialect=gnu2", true) => "-mtls-dialect=desc",
            ("-mtls-dialect=gnu", true) => "-mtls-dialect=trad",
            _ => flag,
        };
    compile.args(flags.split_whitespace().map(for_processor)).args([
        &format!("{SOURCES}/{file}"),
        "-o",
        &path,
    ]);

    let mut inputs = DefaultHasher::new();
    (format!("{compile:?}"), source(file), ["workload.h", "sampled.h", "publisher.c"].map(source))
        .hash(&mut inputs);
    let inputs = inputs.finish().to_string();

    let stamp = format!("{}/stamps/{name}", cache());
    fs::create_dir_all(format!("{}/stamps", cache())).unwrap();
    let lock = File::options().create(true).append(true).open(&stamp).unwrap();
    lock.lock().unwrap();
    if fs::read_to_string(&stamp).unwrap() != inputs || !fs::exists(&path).unwrap() {
        run(&mut compile).assert_status(0);
        fs::write(&stamp, inputs).unwrap();
    }
    path
}

fn compiler(file: &str) -> Command {
    let line = match file.rsplit_once('.') {
        Some((_, "c")) => C_COMPILER,
        Some((_, "cpp")) => "g++ -O2 -fomit-frame-pointer -Wall",
        Some((_, "rs")) => "rustc --edition=2024 -Copt-level=2 -Cforce-frame-pointers=no",
        _ => panic!("no compiler for {file}"),
    };
    let cross = cross_tools().map(|tools| format!("{tools}-{line} -mbranch-protection=pac-ret"));
    let words: Vec<&str> = cross.as_deref().unwrap_or(line).split(' ').collect();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command
}

/// Runs a script in `folder`, for programs that take more than a recipe. `$CC` is the recipes' C
/// compiler, and `$SOURCES` their folder.
#[track_caller]
pub fn build_in(folder: &str, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.current_dir(folder).env("CC", C_COMPILER).env("SOURCES", SOURCES);
    let output = run(shell.args(["-ec", script]));
    output.assert_status(0);
    output.stdout
}

pub fn source(file: &str) -> String {
    fs::read_to_string(format!("{SOURCES}/{file}")).unwrap()
}

/// Starts a workload that says "ready", and waits until it has.
pub fn start(name: &str, arguments: &[&str]) -> Process {
    let process = Process::spawn(Command::new(workload(name)).args(arguments));
    process.await_output("stdout", "ready");
    process
}

/// Starts a process that burns in `CHAIN` until it is dropped.
pub fn start_chain(name: &str) -> Process {
    start(name, &["0", ENDLESS])
}

/// The true stack of the `chain` workloads.
pub const CHAIN: &[&str] = &["main", "outer", "middle", "inner"];

/// The true stack of `deep`.
pub fn deep_stack(depth: usize) -> Vec<&'static str> {
    [vec!["main"], vec!["descend"; depth], vec!["bottom"]].concat()
}

/// `cargo xtask` runs this to build the guest's workloads, and reads the line that it prints.
#[test]
fn every_workload_compiles() {
    for (name, ..) in
        RECIPES.iter().filter(|(name, ..)| cross_tools().is_none() || !NATIVE_ONLY.contains(name))
    {
        assert!(fs::read(workload(name)).unwrap().starts_with(b"\x7fELF"), "{name}");
    }
    println!("workloads are in {}", cache());
}
