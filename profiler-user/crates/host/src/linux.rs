//! The machine that we run on.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use model::{Pid, TaskName};

use crate::cgroup::{Cgroup, path_of_id};
use crate::deadline::{Obstacle, within_deadline};
use crate::files::{Found, Stamp, Whereabouts, find_again, find_mapped};
use crate::start::{self, Start};
use crate::system::Host;
use crate::{clock, procfs};

#[derive(Debug)]
pub struct Linux;

impl Host for Linux {
    fn monotonic_ns(&self) -> u64 {
        clock::monotonic_ns()
    }

    fn unix_ns(&self) -> i64 {
        clock::unix_ns()
    }

    fn exists(&self, pid: Pid) -> bool {
        procfs::exists(pid)
    }

    fn has_ended(&self, pid: Pid) -> bool {
        procfs::has_ended(pid)
    }

    /// A process can hold its mappings locked for ever.
    fn read_process(&self, pid: Pid, tid: Pid) -> Option<procfs::Running> {
        within_deadline(Obstacle::Process(pid), move || {
            procfs::read_task(tid).or_else(|| procfs::read_task(pid))
        })
    }

    fn read_start(&self, pid: Pid, tid: Pid) -> Option<Start> {
        within_deadline(Obstacle::Process(pid), move || {
            start::read(tid).or_else(|| start::read(pid))
        })
    }

    fn has_in_folder(&self, pid: Pid, tid: Pid, paths: Vec<String>) -> bool {
        let find = move || {
            paths
                .iter()
                .find_map(|path| std::fs::symlink_metadata(format!("/proc/{tid}/cwd/{path}")).ok())
        };
        within_deadline(Obstacle::Process(pid), find).is_some()
    }

    fn read_variables(
        &self,
        pid: Pid,
        tid: Pid,
        address: u64,
        names: &'static [&str],
    ) -> Option<Vec<u8>> {
        let read = move |task| start::read_variables(task, address, names);
        within_deadline(Obstacle::Process(pid), move || read(tid).or_else(|| read(pid)))
    }

    fn read_words(&self, pid: Pid, tid: Pid, address: u64, count: u64) -> Option<Vec<u64>> {
        let read = move |tid| start::read_words(tid, address, count);
        within_deadline(Obstacle::Process(pid), move || read(tid).or_else(|| read(pid)))
    }

    fn read_context(&self, pid: Pid, tid: Pid) -> Option<Vec<u8>> {
        within_deadline(Obstacle::Process(pid), move || start::read_context(tid))
    }

    fn name_of(&self, pid: Pid) -> Option<TaskName> {
        Some(TaskName::new(std::fs::read(format!("/proc/{pid}/comm")).ok()?.trim_ascii_end()))
    }

    fn program_of(&self, tid: Pid) -> Option<PathBuf> {
        procfs::program_of(tid)
    }

    fn cgroup_of(&self, tid: Pid) -> Option<Cgroup> {
        let text = std::fs::read(format!("/proc/{tid}/cgroup")).ok()?;
        Cgroup::parse(&crate::cgroup_namespace::as_on_host(&String::from_utf8_lossy(&text)))
    }

    fn cgroup_with_id(&self, id: u64) -> Option<Cgroup> {
        Some(Cgroup::at(&path_of_id(id)?))
    }

    fn find_file(&self, whereabouts: Whereabouts) -> Option<Found> {
        find_mapped(whereabouts)
    }

    fn find_file_again(&self, whereabouts: Whereabouts, stamp: Stamp) -> Option<OwnedFd> {
        find_again(whereabouts, stamp)
    }

    fn read_memory(&self, tid: Pid, address: u64, into: &mut [u8]) -> io::Result<usize> {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
        // SAFETY: the kernel writes only within `local`, and checks `remote`.
        let read = unsafe { libc::process_vm_readv(tid as _, &local, 1, &remote, 1, 0) };
        read.try_into().map_err(|_| io::Error::last_os_error())
    }
}
