//! Where the kernel's own file systems are mounted, which differs from host to host.

use std::path::PathBuf;

/// The first mount of a file system of this type.
pub fn find(file_system: &str) -> Option<PathBuf> {
    search(file_system).ok()?
}

/// The same, for those to whom a table that cannot be read is no proof that there is none.
pub fn search(file_system: &str) -> std::io::Result<Option<PathBuf>> {
    let table = std::fs::read("/proc/thread-self/mounts")?;
    Ok(String::from_utf8_lossy(&table).lines().find_map(|line| {
        let [_, folder, kind, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        (kind == file_system).then(|| folder.replace("\\040", " ").into())
    }))
}
