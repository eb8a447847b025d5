//! Building the integration tests and the programs that they profile.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::Product;
use crate::command::Checked;
use crate::{arm64, cargo, install};

pub struct Suite {
    pub executable: PathBuf,
    pub pilotlight: PathBuf,
    /// The folder of compiled workloads.
    pub workloads: PathBuf,
}

/// `cargo test` on all crates of the product. clippy compiles them, and refuses any warning;
/// `cargo clippy` would go through every library a second time.
pub fn cargo_test() -> Command {
    let mut cargo = cargo::command();
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CLIPPY_ARGS", "--deny=warnings");
    cargo.args(["test", "--workspace", "--exclude", "xtask"]);
    cargo
}

pub fn build() -> Result<Suite> {
    install::packages(&["binutils", "g++", "gcc", "libc6-dev"])?;
    let [executable, pilotlight] = cargo::executables(
        cargo_test().args(["--no-run", "--all-targets"]),
        [Product::Suite, Product::Binary],
    )?;
    Ok(Suite { workloads: workloads(&mut Command::new(&executable))?, executable, pilotlight })
}

pub fn build_for_arm64() -> Result<Suite> {
    let (native, mut cargo) = (build()?, cargo::command());
    cargo.args(["test", "--no-run", "--test", "suite"]).args(arm64::cargo_arguments()?);
    let [executable, pilotlight] =
        cargo::executables(&mut cargo, [Product::Suite, Product::Binary])?;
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
