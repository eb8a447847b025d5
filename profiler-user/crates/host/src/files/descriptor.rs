//! What can be done with an open file, and with no path to it.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, Mode, OFlags};

pub fn open_for_reading(handle: &OwnedFd) -> Option<File> {
    // Without NONBLOCK, a lease on the file would hold the call for 45 seconds.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    rustix::fs::open(descriptor_path(handle), flags, Mode::empty()).ok().map(File::from)
}

pub fn descriptor_path(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// A file in memory with all that `source` gives.
pub fn in_memory(mut source: impl Read) -> std::io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("pilotlight", MemfdFlags::CLOEXEC)?);
    std::io::copy(&mut source, &mut file)?;
    Ok(file)
}
