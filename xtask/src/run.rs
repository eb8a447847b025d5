//! `cargo xtask run`: builds pilotlight for release, and runs it with the privilege that it needs.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::command::is_root;
use crate::{cargo, gcc};

/// The commands that sample, and so need root.
const SAMPLING_COMMANDS: [&str; 3] = ["record", "agent", "top"];

pub fn main(arguments: &[String]) -> Result<ExitCode> {
    let mut arguments = arguments.to_vec();
    if arguments.is_empty() {
        let demo = cargo::cache("demo")?.join("demo");
        gcc::compile("xtask/demo/demo.c", &["-g", "-fomit-frame-pointer"], &demo)?;
        arguments = ["record", "-o", "flamegraph.svg", "--"].map(String::from).to_vec();
        arguments.push(demo.display().to_string());
    }
    let samples = SAMPLING_COMMANDS.contains(&arguments[0].as_str());
    let has_sudo = arguments.iter().take_while(|word| *word != "--").any(|word| word == "--sudo");
    if samples && !has_sudo && !is_root() {
        arguments.insert(1, "--sudo".to_owned());
    }
    // In place of this process, so that Ctrl-C and the exit status are pilotlight's own.
    let error = Command::new(cargo::build_pilotlight("release")?).args(arguments).exec();
    Err(error).context("cannot run pilotlight")
}
