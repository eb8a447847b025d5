//! The page's linters and its tests in Chromium and Firefox, which are in web-tests/.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{Checked, as_root, succeeds};
use crate::suite::Suite;
use crate::{cargo, install};

/// speedscope, which only a benchmark needs.
#[derive(PartialEq, Eq)]
pub enum Peers {
    Included,
    Omitted,
}

pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(cargo::workspace().join("web-tests"));
    command
}

pub fn install(peers: Peers) -> Result<()> {
    install::packages(&["chromium", "firefox-esr", "fonts-dejavu-core"])?;
    if !succeeds(command("npm").arg("--version")) {
        install::packages(&["nodejs", "npm"])?;
    }
    ensure!(
        succeeds(
            command("node").args(["-e", "process.exit(parseInt(process.versions.node) < 20 | 0)"])
        ),
        "the page's tests need Node.js 20 or later\n  try: put a newer node first on PATH"
    );
    let omission = (peers == Peers::Omitted).then_some("--omit=optional");
    command("npm")
        .args(["ci", "--silent", "--no-audit", "--no-fund", "--ignore-scripts"])
        .args(omission)
        .run()
}

pub fn lint() -> Result<()> {
    ["lint", "types"]
        .iter()
        .try_for_each(|script| command("npm").args(["run", "--silent", script]).run())
}

pub fn test(suite: &Suite) -> Result<()> {
    as_root("env")
        .current_dir(cargo::workspace().join("web-tests"))
        .arg(format!("PATH={}", std::env::var("PATH")?))
        .arg(format!("PILOTLIGHT={}", suite.pilotlight.display()))
        .arg(format!("PILOTLIGHT_WORKLOADS={}", suite.workloads.display()))
        .args(["npm", "test", "--silent"])
        .run()
}
