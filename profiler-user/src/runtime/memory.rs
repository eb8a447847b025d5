//! Reads a live process. Whatever comes back is untrusted, and may be newer than any sample.

use bytemuck::Pod;

use crate::raw::Pid;

/// Any thread of the process; its leader may have ended.
#[derive(Clone, Copy)]
pub struct Memory(pub Pid);

impl Memory {
    /// Returns whether all of `into` was filled.
    pub fn read(self, address: u64, into: &mut [u8]) -> bool {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
        // SAFETY: the kernel writes only within `local`, and checks `remote`.
        unsafe {
            libc::process_vm_readv(self.0 as _, &local, 1, &remote, 1, 0) == into.len() as isize
        }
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
