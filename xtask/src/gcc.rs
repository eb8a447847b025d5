//! Compiling the C programs that tasks profile.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::{Checked, succeeds};
use crate::{cargo, install};

/// `source` is relative to the workspace.
pub fn compile(source: &str, flags: &[&str], output: &Path) -> Result<()> {
    if !succeeds(Command::new("gcc").arg("--version")) {
        install::packages(&["gcc", "libc6-dev"])?;
    }
    Command::new("gcc")
        .current_dir(cargo::workspace())
        .args(["-std=gnu2x", "-O2", "-Wall", source])
        .args(flags)
        .arg("-o")
        .arg(output)
        .run()
}
