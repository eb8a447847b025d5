//! Reads a live process. Whatever comes back is untrusted, and may be newer than any sample.

use bytemuck::Pod;

use crate::raw::{Pid, Subject};

#[derive(Clone, Copy)]
pub struct Memory {
    /// A thread may end right after its sample, and a process's first thread long before.
    threads: [Pid; 2],
}

impl Memory {
    pub fn of(subject: &Subject) -> Self {
        Self { threads: [subject.tid, subject.pid] }
    }

    pub fn of_process(pid: Pid) -> Self {
        Self { threads: [pid; 2] }
    }

    /// Returns whether all of `into` was filled.
    pub fn read(self, address: u64, into: &mut [u8]) -> bool {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
        for thread in self.threads {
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
