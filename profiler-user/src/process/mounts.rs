//! Where the kernel's own file systems are mounted, which differs from host to host.

use std::path::PathBuf;

/// The first mount of a file system of this type.
pub fn find(file_system: &str) -> Option<PathBuf> {
    let table = std::fs::read("/proc/thread-self/mounts").ok()?;
    String::from_utf8_lossy(&table).lines().find_map(|line| {
        let [_, folder, kind, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        (kind == file_system).then(|| folder.replace("\\040", " ").into())
    })
}
