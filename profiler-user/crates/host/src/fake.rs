//! A host whose time, processes and files are what a test says.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;
use model::{Pid, Region, TaskName};

use crate::cgroup::Cgroup;
use crate::files::{Found, Stamp, Whereabouts, open_own};
use crate::procfs::Running;
use crate::start::Start;
use crate::system::Host;

#[derive(Debug, Default)]
pub struct Fake(Mutex<World>);

#[derive(Debug, Default)]
pub struct World {
    pub now_ns: u64,
    /// How far the wall clock is ahead of the monotonic one.
    pub wall_offset_ns: i64,
    /// Each with its code. `None` lives, and cannot be read.
    pub processes: HashMap<Pid, Option<Vec<Region>>>,
    /// Real files, by the inode number in their mappings.
    pub files: HashMap<u64, PathBuf>,
    pub names: HashMap<Pid, TaskName>,
    pub starts: HashMap<Pid, Start>,
    pub start_reads: usize,
    pub process_reads: usize,
    pub file_searches: usize,
}

impl Fake {
    pub fn leaked() -> &'static Self {
        Box::leak(Box::default())
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().expect("a test has failed")
    }
}

impl Host for Fake {
    fn monotonic_ns(&self) -> u64 {
        self.world().now_ns
    }

    fn unix_ns(&self) -> i64 {
        let world = self.world();
        world.now_ns as i64 + world.wall_offset_ns
    }

    fn exists(&self, pid: Pid) -> bool {
        self.world().processes.contains_key(&pid)
    }

    fn has_ended(&self, pid: Pid) -> bool {
        !self.exists(pid)
    }

    fn read_process(&self, pid: Pid, tid: Pid) -> Option<Running> {
        let mut world = self.world();
        world.process_reads += 1;
        let regions =
            world.processes.get(&pid)?.clone()?.into_iter().map(|it| (it, true)).collect();
        Some(Running { tid, status: Default::default(), executable: None, regions })
    }

    fn read_start(&self, pid: Pid, _: Pid) -> Option<Start> {
        let mut world = self.world();
        world.start_reads += 1;
        world.starts.get(&pid).cloned()
    }

    fn has_in_folder(&self, _: Pid, _: Pid, _: Vec<String>) -> bool {
        false
    }

    fn read_variables(&self, _: Pid, _: Pid, _: u64, _: &'static [&str]) -> Option<Vec<u8>> {
        None
    }

    fn read_words(&self, _: Pid, _: Pid, _: u64, _: u64) -> Option<Vec<u64>> {
        None
    }

    fn read_context(&self, _: Pid, _: Pid) -> Option<Vec<u8>> {
        None
    }

    fn name_of(&self, pid: Pid) -> Option<TaskName> {
        self.world().names.get(&pid).copied()
    }

    fn program_of(&self, _: Pid) -> Option<PathBuf> {
        None
    }

    fn cgroup_of(&self, _: Pid) -> Option<Cgroup> {
        Some(Cgroup::at("/"))
    }

    fn cgroup_with_id(&self, _: u64) -> Option<Cgroup> {
        None
    }

    fn find_file(&self, whereabouts: Whereabouts) -> Option<Found> {
        let mut world = self.world();
        world.file_searches += 1;
        open_own(world.files.get(&whereabouts.file.inode)?).ok()
    }

    fn find_file_again(&self, whereabouts: Whereabouts, stamp: Stamp) -> Option<OwnedFd> {
        Some(self.find_file(whereabouts).filter(|found| found.stamp == stamp)?.handle)
    }

    fn read_memory(&self, _: Pid, _: u64, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}
