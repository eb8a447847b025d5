//! The Python program that stands in for the back ends in tests: its packages and its linters.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::Checked;
use crate::{cargo, install};

const ENVIRONMENT: &str = "stand-in";
const INSTALLER: &str = "../../../xtask/src/conda.py";

fn sources() -> PathBuf {
    cargo::workspace().join("profiler-user/tests/stand_in")
}

fn python_module(name: &str) -> Result<Command> {
    let mut command = Command::new(cargo::cache(ENVIRONMENT)?.join("bin/python"));
    command.args(["-m", name]).current_dir(sources());
    Ok(command)
}

pub fn install() -> Result<()> {
    let wanted = fs::read_to_string(sources().join("requirements.txt"))?;
    let requirements: Vec<_> =
        wanted.lines().filter(|line| line.starts_with(char::is_alphabetic)).collect();
    install::python_environment(ENVIRONMENT, &requirements).map(drop)
}

pub fn lint() -> Result<()> {
    for action in [&["format", "--check"][..], &["check"]] {
        python_module("ruff")?
            .args(action)
            .args(["--no-cache", ".", "../workloads", INSTALLER])
            .run()?;
    }
    python_module("mypy")?.args([".", "--cache-dir"]).arg(cargo::cache("mypy")?).run()
}
