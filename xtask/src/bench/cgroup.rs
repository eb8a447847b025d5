//! A cgroup of version 2 that lasts for one measurement.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount = mounts.find(|fields| fields[2] == "cgroup2").context("there is no cgroup2")?;
        let path = Path::new(mount[1]).join(format!("pilotlight-{name}-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A command that runs `program` in it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", "echo $$ >\"$0/cgroup.procs\" && exec \"$@\""]);
        command.arg(&self.0).arg(program);
        command
    }

    pub fn end_all(&self) -> Result<()> {
        Ok(fs::write(self.0.join("cgroup.kill"), "1")?)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.statistics("cpu.stat", ["usage_usec"]).map(|[usage]| usage / 1e6)
    }

    /// What it is charged for and cannot give back, which is what a limit on it enforces.
    pub fn held_bytes(&self) -> Result<f64> {
        let [own, shared, kernel, spare] =
            self.statistics("memory.stat", ["anon", "shmem", "kernel", "slab_reclaimable"])?;
        Ok(own + shared + kernel - spare)
    }

    fn statistics<const N: usize>(&self, file: &str, names: [&str; N]) -> Result<[f64; N]> {
        let (text, mut values) = (fs::read_to_string(self.0.join(file))?, [0.0; N]);
        for (name, value) in std::iter::zip(names, &mut values) {
            let found = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            *value = found.with_context(|| format!("{file} has no {name}"))?.parse()?;
        }
        Ok(values)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("warning: cannot remove {}: {error}", self.0.display());
        }
    }
}
