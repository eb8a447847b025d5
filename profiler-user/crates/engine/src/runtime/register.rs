//! Which process runs which runtime, for threads that read processes from outside.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use model::Pid;

use super::kind::Build;
use super::outside::Outside;

struct Entry {
    version: u64,
    build: Arc<dyn Build>,
    bias: u64,
}

#[derive(Default)]
pub struct Register {
    by_pid: Mutex<HashMap<Pid, Entry>>,
    version: AtomicU64,
    is_ready: AtomicBool,
}

impl Register {
    pub(super) fn set(&self, pid: Pid, runtime: Option<(Arc<dyn Build>, u64)>) {
        let mut by_pid = self.by_pid();
        let version = self.version.fetch_add(1, Ordering::Relaxed) + 1;
        match runtime {
            Some((build, bias)) => drop(by_pid.insert(pid, Entry { version, build, bias })),
            None => drop(by_pid.remove(&pid)),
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
        self.by_pid().get(&pid).map(|entry| entry.build.clone().outside(entry.bias))
    }

    fn by_pid(&self) -> MutexGuard<'_, HashMap<Pid, Entry>> {
        self.by_pid.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
