//! Reads a live process. Whatever comes back is untrusted, and may be newer than any sample.

use bytemuck::Pod;

use crate::raw::{Pid, Subject};

#[derive(Clone, Copy)]
pub struct Memory {
    /// A thread may end right after its sample, and a process's first thread long before.
    threads: Option<[Pid; 2]>,
    parent: Option<Pid>,
}

impl Memory {
    pub const UNREADABLE: Self = Self { threads: None, parent: None };

    pub fn of(subject: &Subject, parent: Option<Pid>) -> Self {
        Self { threads: Some([subject.tid, subject.pid]), parent }
    }

    pub fn of_process(pid: Pid) -> Self {
        Self { threads: Some([pid; 2]), parent: None }
    }

    /// A forked child often ends, or starts a program, before it is read. What it had is still here.
    pub fn of_parent(self) -> Option<Self> {
        self.parent.map(Self::of_process)
    }

    /// Whether that thread of ours is asleep within a read. One that only lacks a CPU is not.
    pub fn is_awaited_by(tid: Pid) -> bool {
        std::fs::read_to_string(format!("/proc/self/task/{tid}/syscall"))
            .is_ok_and(|call| call.starts_with(&format!("{} ", libc::SYS_process_vm_readv)))
    }

    /// Returns whether all of `into` was filled.
    pub fn read(self, address: u64, into: &mut [u8]) -> bool {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
        for thread in self.threads.into_iter().flatten() {
            // SAFETY: the kernel writes only within `local`, and checks `remote`.
            let read = unsafe { libc::process_vm_readv(thread as _, &local, 1, &remote, 1, 0) };
            if read >= 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH) {
                return read == into.len() as isize;
            }
        }
        false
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
