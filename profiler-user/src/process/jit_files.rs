//! Finds the files in which a process names the code that it generates.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::{AddressSpace, procfs};
use crate::binary::{open_as_seen_by, path_in_own_root};
use crate::raw::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitFormat {
    PerfMap,
    Jitdump,
}

/// The process's jitdump, which it maps to announce it, or else its perf map.
pub fn find(pid: Pid, tid: Pid, space: &AddressSpace) -> Option<(File, JitFormat)> {
    let is_dump = |name: &str| name.starts_with("jit-") && name.ends_with(".dump");
    let dump = space
        .mappings()
        .iter()
        .filter_map(|mapping| mapping.binary())
        .find(|binary| is_dump(&binary.file_name()));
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
    let is_own =
        status.uid() == 0 || users.split_whitespace().any(|uid| uid == status.uid().to_string());
    let modified_ns =
        status.mtime().saturating_mul(1_000_000_000).saturating_add(status.mtime_nsec());
    (is_own && modified_ns >= procfs::started_unix_ns(pid)?).then_some((file, format))
}
