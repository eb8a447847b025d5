//! The commands of `bpf(2)` that aya does not offer as we need them.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROG_TEST_RUN: i32 = 10;

/// `attributes` is the command's part of `union bpf_attr`.
///
/// # Safety
/// Any pointer in it must be valid for what the command does.
unsafe fn bpf<const N: usize>(command: i32, attributes: &mut [u32; N]) -> io::Result<i32> {
    // SAFETY: the size is that of the attributes, and the caller vouches for their contents.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), 4 * N) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// For commands whose attributes are only numbers, and which make a descriptor.
pub fn create<const N: usize>(command: i32, mut attributes: [u32; N]) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and no one else has the new descriptor.
    unsafe { bpf(command, &mut attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// What a program of a raw tracepoint returns for these arguments; 0 if it cannot be run.
pub fn run(program: &OwnedFd, arguments: &[u64]) -> u32 {
    const RESULT: usize = 1;
    let (address, mut attributes) = (arguments.as_ptr().expose_provenance() as u64, [0; 16]);
    (attributes[0], attributes[10]) = (program.as_raw_fd() as u32, size_of_val(arguments) as u32);
    (attributes[12], attributes[13]) = (address as u32, (address >> 32) as u32);
    // SAFETY: the one pointer is to the arguments, which the kernel only reads.
    unsafe { bpf(PROG_TEST_RUN, &mut attributes) }.map_or(0, |_| attributes[RESULT])
}
