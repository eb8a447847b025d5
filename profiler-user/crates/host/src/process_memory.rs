//! Reads a live process. Whatever comes back is untrusted, and may be newer than any sample.

use bytemuck::Pod;
use model::{Pid, Subject};

use crate::linux::Linux;
use crate::system::Host;

#[derive(Clone, Copy)]
pub struct Memory {
    host: &'static dyn Host,
    /// A thread may end right after its sample, and a process's first thread long before.
    threads: Option<[Pid; 2]>,
    parent: Option<Pid>,
}

impl Memory {
    pub const UNREADABLE: Self = Self { host: &Linux, threads: None, parent: None };

    pub fn of(host: &'static dyn Host, subject: &Subject, parent: Option<Pid>) -> Self {
        Self { host, threads: Some([subject.tid, subject.pid]), parent }
    }

    pub fn of_process(pid: Pid) -> Self {
        Self { host: &Linux, threads: Some([pid; 2]), parent: None }
    }

    /// A forked child often ends, or starts a program, before it is read. What it had is still here.
    pub fn of_parent(self) -> Option<Self> {
        self.parent.map(|pid| Self { host: self.host, ..Self::of_process(pid) })
    }

    /// Whether that thread of ours is asleep within a read. One that only lacks a CPU is not.
    pub fn is_awaited_by(tid: Pid) -> bool {
        std::fs::read_to_string(format!("/proc/self/task/{tid}/syscall"))
            .is_ok_and(|call| call.starts_with(&format!("{} ", libc::SYS_process_vm_readv)))
    }

    /// Returns whether all of `into` was filled.
    pub fn read(self, address: u64, into: &mut [u8]) -> bool {
        self.read_some(address, into) == Some(into.len())
    }

    /// Up to the first page that cannot be read. The caller bounds `length`.
    pub fn available(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = self.read_some(address, &mut bytes);
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    fn read_some(self, address: u64, into: &mut [u8]) -> Option<usize> {
        for thread in self.threads.into_iter().flatten() {
            match self.host.read_memory(thread, address, into) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                read => return read.ok(),
            }
        }
        None
    }

    pub fn value<T: Pod>(self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).then_some(value)
    }

    /// The caller bounds `length`.
    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).then_some(bytes)
    }
}
