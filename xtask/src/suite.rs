//! Building the integration tests and the programs that they profile.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Checked;
use crate::{cargo, install};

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
    // The suite holds the recipes. This test builds them all and says where.
    let output = Command::new(&executable)
        .args(["--exact", "support::workload::every_workload_compiles", "--nocapture"])
        .read()?;
    let (_, workloads) = output
        .lines()
        .find_map(|line| line.split_once("workloads are in "))
        .context("the suite did not say where its workloads are")?;
    Ok(Suite { workloads: workloads.into(), executable, pilotlight })
}
