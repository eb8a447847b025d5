//! Finds the files in which a process names the code that it generates.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use host::{open_as_seen_by, procfs};
use model::Pid;

use super::address_space::AddressSpace;
use crate::binary::path_in_own_root;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitFormat {
    PerfMap,
    Jitdump,
}

pub fn is_same_file(one: &File, other: &File) -> bool {
    let identity = |file: &File| file.metadata().ok().map(|status| (status.dev(), status.ino()));
    identity(one) == identity(other)
}

/// The process's jitdump, which it maps to announce it, or else its perf map.
pub fn find(pid: Pid, tid: Pid, space: &AddressSpace) -> Option<(File, JitFormat)> {
    let is_dump = |name: &str| name.starts_with("jit-") && name.ends_with(".dump");
    let mut binaries = space.mappings().iter().filter_map(|mapping| mapping.binary());
    let dump = binaries.find(|binary| is_dump(&binary.file_name()));
    let (path, format) = match dump {
        Some(dump) => (path_in_own_root(dump), JitFormat::Jitdump),
        None => {
            let inner_pid = procfs::status_line(tid, "NStgid")
                .and_then(|ids| ids.split_whitespace().last()?.parse().ok())
                .unwrap_or(pid);
            (PathBuf::from(format!("/tmp/perf-{inner_pid}.map")), JitFormat::PerfMap)
        }
    };
    let (file, users) = (open_as_seen_by(tid, path)?, procfs::status_line(tid, "Uid")?);
    let status = file.metadata().ok()?;
    // Anyone can write to /tmp, and an earlier process with this PID may have left its map there.
    // A file with a second name may be a hard link to one that the process cannot read.
    let is_own = users.split_whitespace().any(|uid| uid == status.uid().to_string());
    let is_root_s = status.uid() == 0 && status.nlink() == 1;
    let is_it = (is_own || is_root_s) && dump.is_none_or(|dump| dump.is_same_file(&file));
    let modified_ns =
        status.mtime().saturating_mul(1_000_000_000).saturating_add(status.mtime_nsec());
    (is_it && modified_ns >= procfs::started_unix_ns(pid)?).then_some((file, format))
}
