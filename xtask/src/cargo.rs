//! Where the workspace keeps things, and building its binaries.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::Checked;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// A folder under `target` for what a task builds or downloads.
pub fn cache(name: &str) -> Result<PathBuf> {
    let folder = workspace().join("target").join(name);
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

pub fn command() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace());
    // These describe xtask. Build scripts that watch them would rerun, and rebuild all above them.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds pilotlight with a cargo profile, and returns the binary's path.
pub fn build_pilotlight(profile: &str) -> Result<PathBuf> {
    let arguments = ["build", "--bin", "pilotlight", "--profile", profile];
    executables(command().args(arguments), [Product::Binary]).map(|[pilotlight]| pilotlight)
}

#[derive(Clone, Copy, Debug)]
pub enum Product {
    Binary,
    Suite,
}

/// Runs a cargo command, and returns the paths of these executables.
pub fn executables<const N: usize>(
    cargo: &mut Command,
    wanted: [Product; N],
) -> Result<[PathBuf; N]> {
    let messages = cargo.args(["--message-format", "json-render-diagnostics"]).read()?;
    let mut paths = wanted.map(|_| PathBuf::new());
    for (path, product) in paths.iter_mut().zip(wanted) {
        let (kind, is_test) = match product {
            Product::Binary => ("bin", false),

            Product::Suite => ("test", true),
        };
        *path = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| {
                message["target"]["kind"][0] == kind && message["profile"]["test"] == is_test
            })
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no {product:?}"))?;
    }
    Ok(paths)
}

pub fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.into())
}

pub fn home() -> Result<PathBuf> {
    std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")
}
