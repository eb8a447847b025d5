//! Version 2 cgroups of a test's own.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use super::process::Process;
use super::wait;

/// Make it before the processes that join it, so that they are dropped first.
pub struct Cgroup {
    pub path: String,
}

impl Cgroup {
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        Self::create(format!("{}/pilotlight-test-{}-{number}", mount_point(), std::process::id()))
    }

    pub fn child(&self, name: &str) -> Self {
        Self::create(format!("{}/{name}", self.path))
    }

    fn create(path: String) -> Self {
        fs::create_dir(&path).unwrap_or_else(|error| panic!("cannot create {path}: {error}"));
        Self { path }
    }

    pub fn add(&self, process: &Process) {
        fs::write(format!("{}/cgroup.procs", self.path), process.pid()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // It stays busy until the last of its killed processes is gone.
        wait::until("a cgroup to empty", || fs::remove_dir(&self.path).is_ok());
    }
}

/// Hosts differ: with version 1 mounted too, version 2 is in a subfolder.
pub fn mount_point() -> String {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    mounts.find(|fields| fields[2] == "cgroup2").expect("cgroup2 is mounted")[1].to_owned()
}
