//! The one seam between the engine and the machine.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use model::{Pid, TaskName};

use crate::cgroup::Cgroup;
use crate::files::{Found, Stamp, Whereabouts};
use crate::procfs::Running;
use crate::start::Start;

/// Whatever fails or hangs gives nothing, and may succeed later.
pub trait Host: std::fmt::Debug + Sync {
    /// The clock that stamps records.
    fn monotonic_ns(&self) -> u64;

    fn unix_ns(&self) -> i64;

    /// The Unix time of a monotonic instant, as the wall clock stands now.
    fn to_unix_ns(&self, monotonic_ns: u64) -> i64 {
        self.unix_ns() - (self.monotonic_ns() as i64 - monotonic_ns as i64)
    }

    /// Also as a zombie.
    fn exists(&self, pid: Pid) -> bool;

    fn has_ended(&self, pid: Pid) -> bool;

    /// Through the thread `tid` if that still lives.
    fn read_process(&self, pid: Pid, tid: Pid) -> Option<Running>;

    fn read_start(&self, pid: Pid, tid: Pid) -> Option<Start>;

    /// Whether one of these paths leads to a file from the process's working folder.
    fn has_in_folder(&self, pid: Pid, tid: Pid, paths: Vec<String>) -> bool;

    /// Those of `names` that the C library's `environ`, at `address`, has now.
    fn read_variables(
        &self,
        pid: Pid,
        tid: Pid,
        address: u64,
        names: &'static [&str],
    ) -> Option<Vec<u8>>;

    /// Variables of the loader's. Unlike [`Self::read_memory`], it gives up on a process that stalls.
    fn read_words(&self, pid: Pid, tid: Pid, address: u64, count: u64) -> Option<Vec<u64>>;

    /// The payload of OpenTelemetry's process context.
    fn read_context(&self, pid: Pid, tid: Pid) -> Option<Vec<u8>>;

    fn name_of(&self, pid: Pid) -> Option<TaskName>;

    fn program_of(&self, tid: Pid) -> Option<PathBuf>;

    fn cgroup_of(&self, tid: Pid) -> Option<Cgroup>;

    /// Of a version 2 cgroup.
    fn cgroup_with_id(&self, id: u64) -> Option<Cgroup>;

    /// The very file that a process mapped.
    fn find_file(&self, whereabouts: Whereabouts) -> Option<Found>;

    /// One that was found before, if it is still the same.
    fn find_file_again(&self, whereabouts: Whereabouts, stamp: Stamp) -> Option<OwnedFd>;

    /// Returns how many bytes it read. It waits for as long as the process likes.
    fn read_memory(&self, tid: Pid, address: u64, into: &mut [u8]) -> io::Result<usize>;
}
