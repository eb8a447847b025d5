//! Finds the very file that a process mapped, wherever its name now leads.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use model::{MappedFile, Pid, ProcessAddress};
use rustix::fs::Mode;

use super::descriptor::descriptor_path;
use super::stamp::{Found, HANDLE, Stamp, VIRTUAL_MAJOR};
use super::walk::{handle_within, open_folder};
use crate::deadline::{Obstacle, is_stuck, within_deadline};

/// Who mapped a file, where and when.
#[derive(Clone, Debug)]
pub struct Whereabouts {
    pub file: MappedFile,
    pub range: Range<ProcessAddress>,
    /// A thread of the process, since the leader may have ended.
    pub tid: Pid,
    /// Ancestors, which mostly see the same files and live longer.
    pub relatives: [Pid; 3],
    pub mapped_unix_ns: i64,
    /// Stands for the root folder of a recorded process, whose `tid` is 0.
    pub symfs: Option<PathBuf>,
}

impl Whereabouts {
    /// Root folders in which to look, the process's own first and the profiler's last.
    pub fn roots(&self) -> impl Iterator<Item = OwnedFd> + use<> {
        let tasks = std::iter::once(self.tid).chain(self.relatives).filter(|&pid| pid != 0);
        let of_tasks = tasks.map(|pid| PathBuf::from(format!("/proc/{pid}/root")));
        let paths = of_tasks.chain(self.symfs.clone()).chain(["/".into()]);
        paths.filter_map(|path| open_folder(path).ok())
    }

    /// Whether no other file has this identity while one with it is held open. The layers of an
    /// overlay share inode numbers, as do subvolumes.
    pub fn names_one_file(&self) -> bool {
        self.file.generation != 0 || self.file.device.0 != VIRTUAL_MAJOR
    }

    fn through_mapping(&self) -> Option<Found> {
        let Self { tid, range, .. } = self;
        let links = [
            format!("/proc/{tid}/map_files/{:x}-{:x}", range.start.0, range.end.0),
            format!("/proc/{tid}/exe"),
        ];
        // The process may have mapped something else there since.
        let mut opened = links.iter().filter_map(|link| open_own(link.as_ref()).ok());
        opened.find(|found| self.is_same_inode(found) || self.is_copied_up(found))
    }

    fn is_same_inode(&self, found: &Found) -> bool {
        // On overlayfs and btrfs, a mapping's device differs from the one that `stat` gives.
        found.stamp.has_inode(self.file.inode)
            && (found.stamp.device == self.file.device || found.stamp.device.0 == VIRTUAL_MAJOR)
    }

    /// A file that an overlay has copied up keeps its old number for `stat`, and not in a mapping.
    fn is_copied_up(&self, found: &Found) -> bool {
        let path = || std::fs::read_link(descriptor_path(&found.handle));
        found.stamp.device.0 == VIRTUAL_MAJOR
            && found.stamp.changed_ns < self.mapped_unix_ns
            && path().is_ok_and(|path| path == self.file.path)
            && rustix::fs::fstatfs(&found.handle)
                .is_ok_and(|system| system.f_type == libc::OVERLAYFS_SUPER_MAGIC)
    }

    fn by_name(&self, accepts: impl Fn(&Found) -> bool) -> Option<Found> {
        self.roots().filter_map(|root| open_within(&root, &self.file.path).ok()).find(accepts)
    }
}

pub fn open_own(path: &Path) -> io::Result<Found> {
    Found::new(rustix::fs::open(path, HANDLE, Mode::empty())?)
}

/// Resolves `path` as if `root` were `/`, so that no link leads out of a container.
pub fn open_within(root: &OwnedFd, path: &Path) -> io::Result<Found> {
    Found::new(handle_within(root, path)?)
}

pub fn find_mapped(whereabouts: Whereabouts) -> Option<Found> {
    if is_stuck(&whereabouts.file.device.into()) {
        return None;
    }
    within_deadline(Obstacle::Process(whereabouts.tid), move || {
        // A file that changed after it was mapped may be a new one with the old inode number.
        let is_unchanged = |found: &Found| {
            !(whereabouts.mapped_unix_ns..crate::clock::unix_ns()).contains(&found.stamp.changed_ns)
        };
        let is_it = |found: &Found| whereabouts.is_same_inode(found) && is_unchanged(found);
        whereabouts.through_mapping().or_else(|| whereabouts.by_name(is_it))
    })
}

pub fn find_again(whereabouts: Whereabouts, stamp: Stamp) -> Option<OwnedFd> {
    if is_stuck(&whereabouts.file.device.into()) {
        return None;
    }
    within_deadline(Obstacle::Process(whereabouts.tid), move || {
        let mapped =
            whereabouts.through_mapping().filter(|found| found.stamp.has_contents_of(&stamp));
        Some(mapped.or_else(|| whereabouts.by_name(|found| found.stamp == stamp))?.handle)
    })
}
