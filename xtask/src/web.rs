//! The page's linters and its tests in Chromium and Firefox, which are in web-tests/.

use std::process::Command;

use anyhow::Result;

use crate::command::{Checked, as_root};
use crate::suite::Suite;
use crate::{cargo, install};

/// speedscope, which only a benchmark needs.
#[derive(PartialEq, Eq)]
pub enum Peers {
    Included,
    Omitted,
}

/// With a Node.js that is new enough, which Debian's is not, and with root's programs.
pub fn path() -> Result<String> {
    let node = install::from_conda_forge("nodejs-20", &["nodejs=20"])?;
    Ok(format!("{}/bin:{}:/usr/sbin:/sbin", node.display(), std::env::var("PATH")?))
}

pub fn command(program: &str) -> Result<Command> {
    let mut command = Command::new(program);
    command.current_dir(cargo::workspace().join("web-tests")).env("PATH", path()?);
    Ok(command)
}

pub fn install(peers: Peers) -> Result<()> {
    install::packages(&["chromium", "firefox-esr", "fonts-dejavu-core"])?;

    let omission = (peers == Peers::Omitted).then_some("--omit=optional");
    command("npm")?
        .args(["ci", "--silent", "--no-audit", "--no-fund", "--ignore-scripts"])
        .args(omission)
        .run()
}

pub fn lint() -> Result<()> {
    ["lint", "types"]
        .iter()
        .try_for_each(|script| command("npm")?.args(["run", "--silent", script]).run())
}

pub fn test(suite: &Suite) -> Result<()> {
    as_root("env")
        .current_dir(cargo::workspace().join("web-tests"))
        .arg(format!("PATH={}", path()?))
        .arg(format!("PILOTLIGHT={}", suite.pilotlight.display()))
        .arg(format!("PILOTLIGHT_WORKLOADS={}", suite.workloads.display()))
        .args(["npm", "test", "--silent"])
        .run()
}
