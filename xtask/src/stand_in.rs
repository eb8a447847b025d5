//! The Python program that stands in for the back ends in tests: its packages and its linters.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::Checked;
use crate::{cargo, install};

const ENVIRONMENT: &str = "stand-in";

fn sources() -> PathBuf {
    cargo::workspace().join("profiler-user/tests/stand_in")
}

fn python_module(name: &str) -> Result<Command> {
    let mut command = Command::new(cargo::cache(ENVIRONMENT)?.join("bin/python"));
    command.args(["-m", name]).current_dir(sources());
    Ok(command)
}

pub fn install() -> Result<()> {
    let folder = cargo::cache(ENVIRONMENT)?;
    let (wanted, installed) = (sources().join("requirements.txt"), folder.join("requirements.txt"));
    if fs::read(&installed).ok() == Some(fs::read(&wanted)?) {
        return Ok(());
    }
    install::packages(&["python3-venv"])?;
    Command::new("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(folder).run()?;
    let quickly = ["--quiet", "--no-compile", "--disable-pip-version-check"];
    python_module("pip")?.arg("install").args(quickly).arg("-r").arg(&wanted).run()?;
    Ok(fs::copy(wanted, installed).map(drop)?)
}

pub fn lint() -> Result<()> {
    for action in [&["format", "--check"][..], &["check"]] {
        python_module("ruff")?.args(action).args(["--no-cache", ".", "../workloads"]).run()?;
    }
    python_module("mypy")?.args([".", "--cache-dir"]).arg(cargo::cache("mypy")?).run()
}
