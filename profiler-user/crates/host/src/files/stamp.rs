//! What a file is known by.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags};

use crate::deadline::Device;

/// Such a handle does not open the file, so a FIFO or a device behind it is harmless.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Of file systems that have no block device.
pub const VIRTUAL_MAJOR: u32 = 0;

/// Changes whenever a file's contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub device: Device,
    pub inode: u64,
    pub size: u64,
    modified_ns: i64,
    pub changed_ns: i64,
}

impl Stamp {
    /// Fails for anything but a regular file.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = rustix::fs::statx(file, "", flags, StatxFlags::BASIC_STATS)?;
        if FileType::from_raw_mode(status.stx_mode.into()) != FileType::RegularFile {
            return Err(io::Error::other("not a regular file"));
        }
        let nanoseconds = |time: rustix::fs::StatxTimestamp| {
            time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into())
        };
        Ok(Self {
            device: (status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            size: status.stx_size,
            modified_ns: nanoseconds(status.stx_mtime),
            changed_ns: nanoseconds(status.stx_ctime),
        })
    }

    /// Whether a mapping may give it this number. With `xino`, an overlay's `stat` has the number
    /// of the layer in the top bits.
    pub fn has_inode(&self, inode: u64) -> bool {
        const LAYER_BITS: u32 = 10;
        self.inode == inode
            || (self.device.0 == VIRTUAL_MAJOR && self.inode & (u64::MAX >> LAYER_BITS) == inode)
    }

    /// Renaming or deleting a file changes its stamp, but not what it holds.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        (self.inode, self.size, self.modified_ns) == (other.inode, other.size, other.modified_ns)
    }
}

pub struct Found {
    pub handle: OwnedFd,
    pub stamp: Stamp,
}

impl Found {
    pub fn new(handle: OwnedFd) -> io::Result<Self> {
        Ok(Self { stamp: Stamp::of(&handle)?, handle })
    }
}
