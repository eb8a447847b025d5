//! Which process runs which runtime, and where it publishes requests, for threads that read processes from outside.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use model::Pid;
use pilotlight_ebpf::request::Sources;

use super::kind::Build;
use super::outside::Outside;

#[derive(Default)]
struct Entry {
    version: u64,
    /// With its bias.
    runtime: Option<(Arc<dyn Build>, u64)>,
    sources: Sources,
}

#[derive(Default)]
pub struct Register {
    by_pid: Mutex<HashMap<Pid, Entry>>,
    version: AtomicU64,
    is_ready: AtomicBool,
}

impl Register {
    pub(super) fn set(&self, pid: Pid, runtime: Option<(Arc<dyn Build>, u64)>) {
        self.change(pid, |entry| entry.runtime = runtime);
    }

    pub(crate) fn set_sources(&self, pid: Pid, sources: Sources) {
        self.change(pid, |entry| entry.sources = sources);
    }

    fn change(&self, pid: Pid, change: impl FnOnce(&mut Entry)) {
        let mut by_pid = self.by_pid();
        let entry = by_pid.entry(pid).or_default();
        entry.version = self.version.fetch_add(1, Ordering::Relaxed) + 1;
        change(entry);
        if entry.runtime.is_none() && entry.sources == Sources::default() {
            by_pid.remove(&pid);
        }
    }

    /// It has the targets that were running at the start.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    pub(crate) fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Release);
    }

    /// Grows with every change.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    /// That of the process's entry; 0 if it has none.
    pub fn version_of(&self, pid: Pid) -> u64 {
        self.by_pid().get(&pid).map_or(0, |entry| entry.version)
    }

    pub fn outside(&self, pid: Pid) -> Option<Box<dyn Outside>> {
        let (build, bias) = self.by_pid().get(&pid)?.runtime.clone()?;
        Some(build.outside(bias))
    }

    pub fn sources(&self, pid: Pid) -> Sources {
        self.by_pid().get(&pid).map(|entry| entry.sources).unwrap_or_default()
    }

    fn by_pid(&self) -> MutexGuard<'_, HashMap<Pid, Entry>> {
        self.by_pid.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
