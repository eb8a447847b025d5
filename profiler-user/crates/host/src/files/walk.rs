//! Follows a path one name at a time, so that a hang is blamed on the very name that leads to it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use model::Pid;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, Statx, StatxFlags};

use super::descriptor::open_for_reading;
use super::remote::is_remote;
use super::stamp::{HANDLE, Stamp};
use crate::deadline::{Obstacle, is_stuck, step, within_deadline};

/// Each step starts again at the root, so the rest of a longer path is one step.
const MAX_STEPS: usize = 24;

/// Resolves `path` as if `root` were `/`, so that no link leads out of a container.
pub fn handle_within(root: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    walk(root, path, HANDLE)
}

/// Opens a regular file of a local file system, for reading, as a task sees its path. A link is
/// refused: it could lend us a file that the task may not read.
pub fn open_as_seen_by(tid: Pid, path: PathBuf) -> Option<File> {
    within_deadline(Obstacle::Process(tid), move || {
        let root = open_folder(format!("/proc/{tid}/root")).ok()?;
        let handle = walk(&root, &path, HANDLE | OFlags::NOFOLLOW).ok()?;
        let open_if_local = || {
            let file = open_for_reading(&handle)?;
            (!is_remote(&file)?).then_some(file)
        };
        step(Stamp::of(&handle).ok()?.device.into(), open_if_local)?
    })
}

/// What our own view of the file system has at `path`.
pub fn own_stamp(path: PathBuf) -> Option<Stamp> {
    within_deadline(Obstacle::Process(std::process::id()), move || {
        Stamp::of(handle_within(&open_folder("/").ok()?, &path).ok()?).ok()
    })
}

pub fn open_folder(path: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, HANDLE | OFlags::DIRECTORY, Mode::empty())
}

fn walk(root: &OwnedFd, path: &Path, last_flags: OFlags) -> io::Result<OwnedFd> {
    let top = status(root)?;
    let mut mount = top.stx_mnt_id;
    let mut advance = |part: &Path, flags| {
        let open = || -> io::Result<OwnedFd> {
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
            let handle = rustix::fs::openat2(root, part, flags, Mode::empty(), resolve)?;
            let reached = status(&handle)?;
            if is_stuck(&(reached.stx_dev_major, reached.stx_dev_minor).into()) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            // Asked here, a file system that hangs costs one wait, not one for each name in it.
            if std::mem::replace(&mut mount, reached.stx_mnt_id) != mount {
                let _ = rustix::fs::fstatfs(&handle);
            }
            Ok(handle)
        };
        step(Obstacle::Path((top.stx_mnt_id, top.stx_ino), part.into()), open)
            .unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
    };
    let folders: Vec<_> =
        path.ancestors().skip(1).filter(|folder| folder.parent().is_some()).collect();
    for folder in folders.into_iter().rev().take(MAX_STEPS) {
        advance(folder, HANDLE)?;
    }
    advance(path, last_flags)
}

/// What the kernel has at hand, without asking the file system.
fn status(handle: &OwnedFd) -> rustix::io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(handle, "", flags, StatxFlags::INO | StatxFlags::MNT_ID)
}
