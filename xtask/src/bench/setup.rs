//! What every benchmark starts from.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::process::Process;
use crate::{cargo, gcc};

pub const HERTZ: u32 = 997;
pub const MEBIBYTE: f64 = 1024.0 * 1024.0;

/// What benchmarks share: the binary, and a folder that lasts for the run.
pub struct Bench {
    pub pilotlight: PathBuf,
    pub folder: PathBuf,
    /// The command of another profiler.
    pub peer: Option<String>,
}

#[derive(Clone, Copy)]
pub enum FramePointers {
    Kept,
    Omitted,
}

impl Bench {
    pub fn new(pilotlight: PathBuf, peer: Option<String>) -> Result<Self> {
        let folder = cargo::workspace().join(format!("target/bench-{}", std::process::id()));
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { pilotlight, folder, peer })
    }

    /// One of the tests' workloads.
    pub fn compile(&self, name: &str, frame_pointers: FramePointers) -> Result<PathBuf> {
        let flag = match frame_pointers {
            FramePointers::Kept => "-fno-omit-frame-pointer",
            FramePointers::Omitted => "-fomit-frame-pointer",
        };
        let program = self.folder.join(format!("{name}{flag}"));
        if !program.exists() {
            let source = format!("profiler-user/tests/workloads/{name}.c");
            gcc::compile(&source, &[flag, "-pthread"], &program)?;
        }
        Ok(program)
    }

    /// Starts a program that burns CPU under 38 frames.
    pub fn start_workload(&self, frame_pointers: FramePointers) -> Result<Process> {
        // The other five are `_start`, two of libc, `main` and the leaf.
        Process::spawn(Command::new(self.compile("deep", frame_pointers)?).args(["33", "600000"]))
    }

    /// pilotlight in the folder, unaware of who called sudo.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.pilotlight);
        command.env_remove("SUDO_UID").env_remove("SUDO_GID").current_dir(&self.folder);
        command
    }

    /// `pilotlight record` on a running workload, writing folded text.
    pub fn record(&self, workload: &Process, hertz: u32) -> Command {
        let mut command = self.command();
        command.args(["record", "-o", "profile.folded", "-F", &hertz.to_string()]);
        command.args(["-p", &workload.pid().to_string()]);
        command
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(database_folder());
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            eprintln!("warning: cannot remove {}: {error}", self.folder.display());
        }
    }
}

/// Outside the checkout, which only its owner may be able to reach.
pub fn database_folder() -> PathBuf {
    std::env::temp_dir().join(format!("pilotlight-bench-{}", std::process::id()))
}
