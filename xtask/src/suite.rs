//! Building the integration tests and the programs that they profile.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Checked;
use crate::{arm64, cargo, install};

pub struct Suite {
    pub executable: PathBuf,
    pub pilotlight: PathBuf,
    /// The folder of compiled workloads.
    pub workloads: PathBuf,
}

pub fn build() -> Result<Suite> {
    install::packages(&["gcc", "g++", "libc6-dev", "binutils"])?;
    let [executable, pilotlight] =
        cargo::executables(&["test", "--no-run", "--test", "suite"], ["suite", "pilotlight"])?;
    Ok(Suite { workloads: workloads(&mut Command::new(&executable))?, executable, pilotlight })
}

pub fn build_for_arm64() -> Result<Suite> {
    let (native, cross) = (build()?, arm64::cargo_arguments()?);
    let arguments =
        ["test", "--no-run", "--test", "suite"].into_iter().chain(cross.iter().map(String::as_str));
    let [executable, pilotlight] =
        cargo::executables(&Vec::from_iter(arguments), ["suite", "pilotlight"])?;
    let workloads =
        workloads(Command::new(native.executable).env("SUITE_CROSS_TOOLS", arm64::TOOLS))?;
    Ok(Suite { executable, pilotlight, workloads })
}

/// The suite holds the recipes. This test builds them all and says where.
fn workloads(suite: &mut Command) -> Result<PathBuf> {
    let output = suite
        .args(["--exact", "support::workload::every_workload_compiles", "--nocapture"])
        .read()?;
    let found = output.lines().find_map(|line| line.split_once("workloads are in "));
    Ok(found.context("the suite did not say where its workloads are")?.1.into())
}
