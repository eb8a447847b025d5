//! `cargo xtask test`: every check, the quickest first. CI runs this and nothing else.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::command::{Checked, as_root};
use crate::{bpf, cargo, install, stand_in, suite, vm};

/// What the tests profile, what reads their output, and the linters of scripts and units.
const PACKAGES: [&str; 15] = [
    "debuginfod",
    "dwz",
    "g++",
    "gcc-multilib",
    "golang-go",
    "iproute2",
    "linux-perf",
    "lld",
    "mold",
    "musl-tools",
    "perl",
    "python3",
    "shellcheck",
    "systemd",
    "xz-utils",
];

const RUN_SUITE: &str = "xtask/src/run-suite.sh";

const SCRIPTS: [&str; 7] = [
    RUN_SUITE,
    ".ci/run",
    "deploy/debian/build",
    "deploy/debian/postinst",
    "deploy/debian/postrm",
    "deploy/debian/prerm",
    "xtask/src/vm/init.sh",
];

pub fn main(arguments: &[String]) -> Result<()> {
    ensure!(arguments.is_empty(), "usage: cargo xtask test");
    step("tools", || {
        install::packages(&PACKAGES)?;
        install::linters()?;
        stand_in::install()?;
        install::bpf_toolchain()
    })?;
    step("format", || cargo::command().args(["fmt", "--all", "--check"]).run())?;
    step("scripts", || {
        Command::new("shellcheck").args(SCRIPTS).current_dir(cargo::workspace()).run()
    })?;
    step("Python", stand_in::lint)?;
    step("BPF objects", bpf::check)?;
    step("lints", lint)?;
    step("tests on this host", test_on_host)?;
    step("tests in the guest", vm::test)
}

fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    eprintln!("==> {name}");
    let start = Instant::now();
    work().with_context(|| name.to_owned())?;
    eprintln!("==> {name}: passed in {} s", start.elapsed().as_secs());
    Ok(())
}

fn lint() -> Result<()> {
    let strictly = ["--", "--deny", "warnings"];
    cargo::command().args(["clippy", "--workspace", "--all-targets"]).args(strictly).run()?;
    bpf::OBJECTS.iter().try_for_each(|object| object.cargo("clippy")?.args(strictly).run())
}

fn test_on_host() -> Result<()> {
    let path = install::prometheus()?;
    // First, and as the caller: root may have no rustc, and must own nothing in `target`.
    let suite = suite::build()?;
    for units in [&["--package", "pilotlight", "--lib"][..], &["--package", "xtask"]] {
        cargo::command().arg("test").args(units).run()?;
    }
    as_root("env")
        .args([&format!("PATH={path}"), "sh", RUN_SUITE])
        .arg(suite.executable)
        .current_dir(cargo::workspace())
        .run()
}
