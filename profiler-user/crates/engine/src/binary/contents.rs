//! The bytes of an open file.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use host::memory::{COPIES, Claim};
use host::{Stamp, descriptor_path, in_memory, is_remote, open_for_reading, within_deadline};
use memmap2::Mmap;
use model::ElfAddress;
use pilotlight_ebpf::rule::Rule;

use super::frame_index::FrameIndex;

/// The largest file that is copied from a file system whose reads may hang.
pub(super) const MAX_COPY_BYTES: u64 = 256 << 20;

/// Read [`Self::bytes`] inside `guarded`.
#[derive(Debug)]
pub struct Contents {
    file: File,
    map: Mmap,
    stamp: Stamp,
    is_damaged: AtomicBool,
    /// Present when `file` is a copy in memory.
    claim: Option<Claim>,
    pub(super) frame_index: OnceLock<FrameIndex>,
    pub inferred: Mutex<Inferred>,
}

/// What has been worked out about the file's code that has no CFI.
#[derive(Debug, Default)]
pub struct Inferred {
    pub function_starts: Option<super::function_starts::FunctionStarts>,
    /// By the start of each stretch.
    pub rules: foldhash::HashMap<ElfAddress, Arc<[(ElfAddress, Rule)]>>,
}

impl Contents {
    pub(super) fn load(handle: Arc<OwnedFd>, stamp: Stamp, max_copy_bytes: u64) -> Option<Self> {
        let (file, claim) = within_deadline(stamp.device, move || {
            let file = open_for_reading(&handle)?;
            if !Stamp::of(&file).ok()?.has_contents_of(&stamp) {
                return None;
            }
            if !is_remote(&file)? {
                return Some((file, None));
            }
            if stamp.size > max_copy_bytes {
                return None;
            }
            let claim = COPIES.claim(stamp.size)?;
            Some((in_memory(file.take(stamp.size)).ok()?, Some(claim)))
        })?;
        let mut contents = Self::of(file)?;
        contents.claim = claim;
        Some(contents)
    }

    pub(super) fn of(file: File) -> Option<Self> {
        // SAFETY: another process may change the file. Its readers treat all bytes as untrusted,
        // and `guarded` catches the fault that a truncation raises.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        Some(Self {
            stamp: Stamp::of(&file).ok()?,
            file,
            map,
            is_damaged: false.into(),
            claim: None,
            frame_index: OnceLock::new(),
            inferred: Mutex::default(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// A path that leads to this very file, for libraries that take only paths.
    pub fn path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    /// Whether the file is as it was when it was opened.
    pub fn is_intact(&self) -> bool {
        if !Stamp::of(&self.file).is_ok_and(|now| now.has_contents_of(&self.stamp)) {
            self.mark_damaged();
        }
        !self.is_damaged()
    }

    /// Whether it is known not to be intact.
    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    /// Whether root installed it under the host's own `/usr`.
    pub fn is_from_host_packages(&self) -> bool {
        use std::os::unix::fs::MetadataExt;
        let path = std::fs::read_link(self.path()).ok().filter(|path| path.starts_with("/usr"));
        let is_this =
            |named: Stamp| (named.device, named.inode) == (self.stamp.device, self.stamp.inode);
        self.file.metadata().is_ok_and(|status| status.uid() == 0)
            && path.and_then(host::own_stamp).is_some_and(is_this)
    }

    pub fn is_copy(&self) -> bool {
        self.claim.is_some()
    }

    pub(super) fn mark_damaged(&self) {
        self.is_damaged.store(true, Ordering::Relaxed);
    }
}
