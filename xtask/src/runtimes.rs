//! The interpreters and virtual machines that the tests profile, from Debian and conda-forge.

use std::path::PathBuf;

use anyhow::Result;

use crate::install;

pub const PYTHONS: [&str; 6] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];

/// The folder that it is installed in.
pub fn python(version: &str) -> Result<PathBuf> {
    install::from_conda_forge(&format!("python-{version}"), &[&format!("python={version}")])
}

/// Installs them, and returns the variables that name them to the suite. Debian's Python, which
/// is stripped, is always one.
pub fn install(is_all: bool) -> Result<Vec<String>> {
    let mut pythons = vec![PathBuf::from("/usr/bin/python3")];
    for version in if is_all { &PYTHONS } else { &PYTHONS[5..] } {
        pythons.push(python(version)?.join("bin/python3"));
    }
    Ok(vec![variable("SUITE_PYTHONS", pythons)?])
}

fn variable(name: &str, paths: Vec<PathBuf>) -> Result<String> {
    Ok(format!("{name}={}", std::env::join_paths(paths)?.display()))
}
