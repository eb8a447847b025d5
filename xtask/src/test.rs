//! `cargo xtask test`: every check, the quickest first. CI runs this and nothing else.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::command::{Checked, is_root};
use crate::{bpf, cargo, install, suite, vm};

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

const SCRIPTS: [&str; 6] = [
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
        install::bpf_toolchain()
    })?;
    step("format", || cargo::command().args(["fmt", "--all", "--check"]).run())?;
    step("scripts", || {
        Command::new("shellcheck").args(SCRIPTS).current_dir(cargo::workspace()).run()
    })?;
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
    suite::build()?;
    let mut test = cargo::command();
    test.args(["test", "--workspace", "--no-fail-fast"]).env("PATH", &path);
    if !is_root() {
        let runner = json!(["sudo", "env", format!("PATH={path}")]);
        test.args(["--config", &format!("target.'cfg(unix)'.runner={runner}")]);
    }
    test.run()
}
