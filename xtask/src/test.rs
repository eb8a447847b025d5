//! `cargo xtask test`: every check, the quickest first. CI runs this and nothing else.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::command::{Checked, as_root};
use crate::suite::Suite;
use crate::{
    arm64, bpf, cargo, circles, collector, install, machine, runtimes, stand_in, suite, vm, web,
};

/// What the tests profile, what reads their output, and the linters of scripts and units.
const PACKAGES: [&str; 22] = [
    "debuginfod",
    "dwz",
    "g++",
    "golang-go",
    "google-perftools",
    "iproute2",
    "libjemalloc-dev",
    "libmimalloc-dev",
    "linux-perf",
    "lld",
    "lua-check",
    "mold",
    "musl-tools",
    "openssl",
    "perl",
    "python3",
    "rubocop",
    "shellcheck",
    "systemd",
    "systemtap-sdt-dev",
    "tmux",
    "xz-utils",
];

/// Every profiler on the host gets the records of these tests' mappings, and may lose others for
/// them. So they run alone.
const FLOODS: [&str; 3] = ["60_000_mappings", "mapping_storm", "while_records_were_lost"];

const RUN_SUITE: &str = "xtask/src/run-suite.sh";

const SCRIPTS: [&str; 8] = [
    RUN_SUITE,
    "xtask/src/machine.sh",
    ".ci/run",
    "deploy/debian/build",
    "deploy/debian/postinst",
    "deploy/debian/postrm",
    "deploy/debian/prerm",
    "xtask/src/vm/init.sh",
];

/// The compilers of C# and Erlang refuse any warning when the tests run them.
const WORKLOAD_LINTERS: [&str; 4] = [
    "rubocop --lint --disable-pending-cops --cache false --format quiet chains.rb",
    "php -l chains.php",
    "perl -wc chains.pl",
    "luacheck --quiet --std luajit --allow-defined-top --ignore 131 -- chains.lua",
];

pub fn main(arguments: &[String]) -> Result<()> {
    let is_all = arguments == ["--all-runtimes"];
    ensure!(is_all || arguments.is_empty(), "usage: cargo xtask test [--all-runtimes]");
    install::linters()?;

    step("format", || cargo::command().args(["fmt", "--all", "--check"]).run())?;
    step("BPF objects", bpf::check)?;
    step("imports", check_imports)?;
    // Installing waits for the network, and building for the CPU.
    let (variables, built) = std::thread::scope(|scope| {
        let tools = scope.spawn(|| step("tools", || install_tools(is_all)));
        let built = step("build, with clippy", suite::build);
        (tools.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), built)
    });
    let (variables, suite) = (variables?, built?);
    step("other lints", lint)?;
    step("unit tests", || {
        suite::cargo_test().args(["--quiet", "--lib", "--bins"]).run()?;
        cargo::command().args(["test", "--package", "xtask"]).run()
    })?;
    let on_host = |arguments: &[&str]| {
        let mut command = as_root("env");
        command.args(&variables).args(["sh", RUN_SUITE]).arg(&suite.executable).args(arguments);
        command.current_dir(cargo::workspace()).run()
    };
    step("tests on this host", || {
        let skips = FLOODS.map(|filter| format!("--skip={filter}"));
        on_host(&[&["--test-threads=3"], &skips.each_ref().map(String::as_str)[..]].concat())?;
        on_host(&[&["--test-threads=1"], &FLOODS[..]].concat())
    })?;
    step("tests in the browser", || web::test(&suite))?;
    step("tests in the guest", || vm::test(&suite))?;
    if is_all {
        step("runtimes against their own profilers", || {
            on_host(&["--ignored", "--test-threads=1", "::peers::"])
        })?;
        step("slow tests", || {
            on_host(&["--ignored", "--test-threads=1", "--nocapture", "::thorough::"])
        })?;
        step("tests in more guests", || vm::test_more(&suite))?;
        step("tests on a whole machine", || on_machine(&suite, &[]))?;
    }
    Ok(())
}

/// Returns the variables with which the tests find them.
fn install_tools(is_all: bool) -> Result<Vec<String>> {
    install::packages(&PACKAGES)?;
    // The package without a version would remove the cross compiler for arm64.
    let version = Command::new("gcc").arg("-dumpversion").read()?;
    install::packages(&[
        &format!("gcc-{version}-multilib"),
        &format!("gcc-{version}-{}", arm64::TOOLS),
        "qemu-user",
    ])?;
    install::rust_sources()?;
    stand_in::install()?;
    web::install(web::Peers::Omitted)?;
    vm::install()?;
    collector::build()?;
    Ok([vec![path()?], runtimes::install(is_all)?].concat())
}

fn path() -> Result<String> {
    let [cluster, helm] = machine::cluster_tools()?;
    Ok(format!(
        "PATH={}:{}:{}",
        install::prometheus(&web::path()?)?,
        cluster.display(),
        helm.display()
    ))
}

pub fn on_machine(suite: &Suite, filters: &[String]) -> Result<()> {
    machine::prepare()?;
    let filter = format!("machine::{}", filters.first().map_or("", String::as_str));
    let mut command = as_root("env");
    command.args([&path()?, "sh", RUN_SUITE]).arg(&suite.executable);
    command
        .args(["--ignored", "--test-threads=1", "--nocapture", &filter])
        .current_dir(cargo::workspace())
        .run()
}

fn step<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("==> {name}");
    let start = Instant::now();
    let result = work().with_context(|| name.to_owned())?;
    eprintln!("==> {name}: passed in {} s", start.elapsed().as_secs());
    Ok(result)
}

fn check_imports() -> Result<()> {
    let workspace = cargo::workspace();
    let crates = std::fs::read_dir(workspace.join("profiler-user/crates"))?;
    let mut roots =
        crates.map(|it| Ok(it?.path().join("src/lib.rs"))).collect::<Result<Vec<_>>>()?;
    let others = [
        "profiler-ebpf/src/lib.rs",
        "profiler-ebpf/src/programs/main.rs",
        "profiler-user/src/main.rs",
        "xtask/src/main.rs",
    ];
    roots.extend(others.map(|path| workspace.join(path)));
    for root in roots {
        let found = circles::find(&root)?.join("\n  ");
        ensure!(
            found.is_empty(),
            "under {}, files import each other in a circle:\n  {found}",
            root.display()
        );
    }
    Ok(())
}

fn lint() -> Result<()> {
    let strictly = ["--", "--deny", "warnings"];
    let others = ["clippy", "--package", "xtask", "--all-targets"];
    cargo::command().args(others).args(strictly).run()?;
    bpf::OBJECTS.iter().try_for_each(|object| object.cargo("clippy")?.args(strictly).run())?;
    Command::new("shellcheck").args(SCRIPTS).current_dir(cargo::workspace()).run()?;
    let workloads = cargo::workspace().join("profiler-user/tests/workloads");
    for linter in WORKLOAD_LINTERS {
        Command::new("sh").args(["-c", linter]).current_dir(&workloads).run()?;
    }
    stand_in::lint()?;
    web::lint()
}
