//! Finds the files that a recording names, which may come from another time or machine.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use host::{Found, Whereabouts, descriptor_path, open_own, open_within};
use model::MappedFile;
use model::text::hex;

use super::registry::VDSO;
use super::{Binary, registry};

const MAX_OPEN: usize = 200;

/// Where the files of a recording may be.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Stands for the root folder of the machine that was recorded.
    pub symfs: Option<PathBuf>,
    /// perf's copies of files, by build ID.
    pub cache: Option<PathBuf>,
}

impl Search {
    /// perf's copy of a file. `kind` is `elf`, `vdso` or `kallsyms`.
    pub fn cached(&self, build_id: &[u8], kind: &str) -> Option<PathBuf> {
        let (first, rest) = build_id.split_first()?;
        Some(self.cache.as_ref()?.join(format!(".build-id/{first:02x}/{}/{kind}", hex(rest))))
    }

    /// Best first.
    fn paths(&self, file: &MappedFile) -> Vec<PathBuf> {
        if file.path == Path::new(VDSO) {
            return Vec::from_iter(self.cached(&file.build_id, "vdso"));
        }
        let root = self.symfs.as_deref().unwrap_or(Path::new("/"));
        let mut paths = Vec::from_iter(below(root, &file.path));
        // Only a build ID can vouch for a file that is somewhere else.
        if !file.build_id.is_empty() {
            if let Some(symfs) = &self.symfs {
                paths.extend(file.path.file_name().map(|name| symfs.join(name)));
                paths.push(file.path.clone());
            }
            paths.extend(self.cached(&file.build_id, "elf"));
        }
        paths
    }
}

/// `path` as a process would see it whose root is `root`, so that absolute links stay inside.
fn below(root: &Path, path: &Path) -> Option<PathBuf> {
    let found = open_within(&std::fs::File::open(root).ok()?.into(), path).ok();
    let resolved = found.and_then(|found| std::fs::read_link(descriptor_path(&found.handle)).ok());
    resolved.or_else(|| Some(root.join(path.strip_prefix("/").ok()?)))
}

pub struct RecordedFiles {
    search: Search,
    known: HashMap<MappedFile, Arc<Binary>>,
}

impl RecordedFiles {
    pub fn new(search: Search) -> Self {
        Self { search, known: HashMap::default() }
    }

    /// A file that cannot be found, or is another build, still has its name.
    pub fn find(&mut self, file: &MappedFile) -> Arc<Binary> {
        if let Some(known) = self.known.get(file) {
            return known.clone();
        }
        let binary = Arc::new(self.search_for(file));
        self.known.insert(file.clone(), binary.clone());
        binary
    }

    fn search_for(&self, file: &MappedFile) -> Binary {
        let name = file.path.display();
        let own_vdso = (file.path == Path::new(VDSO)).then(registry::copy_of_vdso).flatten();
        let on_disk = self.search.paths(file).into_iter().filter_map(|path| {
            let path = path.canonicalize().ok()?;
            Some((open_own(&path).ok()?, Some(path)))
        });
        let mut other_build = None;
        for (found, path) in own_vdso.map(|found| (found, None)).into_iter().chain(on_disk) {
            if file.build_id.is_empty() && self.search.symfs.is_none() && !is_inode(&found, file) {
                let caveat = format!(
                    "{name} was replaced or copied since it was recorded, and the recording has no \
                     build ID for it, so its frames stay unnamed; if it is the same build, give \
                     --symfs /, or else record with --buildid-mmap"
                );
                return Binary { caveat: Some(caveat), ..Binary::new(&file.path, None) };
            }
            let binary = Binary::new(&file.path, Some(found));
            if !file.build_id.is_empty() {
                let Some(layout) = binary.layout() else { continue };
                if !is_same_build(&layout.build_id, &file.build_id) {
                    other_build.get_or_insert_with(|| hex(&layout.build_id));
                    continue;
                }
            }
            if let Some(path) = path {
                // Most files get no sample. One that does is opened again.
                binary.close();
                binary.state().whereabouts = Some(self.whereabouts(path, file));
            }
            return binary;
        }
        let cause = match other_build.as_deref() {
            None => format!("cannot find or read {name}"),
            Some(found) => format!(
                "{name} has build ID {}, but {} was recorded",
                if found.is_empty() { "none" } else { found },
                hex(&file.build_id)
            ),
        };
        let advice =
            "its frames stay unnamed; give a folder with the recorded files as --symfs DIR";
        Binary { caveat: Some(format!("{cause}: {advice}")), ..Binary::new(&file.path, None) }
    }

    fn whereabouts(&self, path: PathBuf, file: &MappedFile) -> Whereabouts {
        Whereabouts {
            file: MappedFile { path, ..file.clone() },
            range: Default::default(),
            tid: 0,
            relatives: [0; 3],
            mapped_unix_ns: 0,
            symfs: self.search.symfs.clone(),
        }
    }

    /// Closes the files that were used longest ago, when too many are open.
    pub fn sweep(&mut self) {
        let can_close = |binary: &&Arc<Binary>| binary.is_open() && binary.whereabouts().is_some();
        let mut open: Vec<_> = self.known.values().filter(can_close).collect();
        open.sort_by_cached_key(|binary| binary.last_used_ns.load(Ordering::Relaxed));
        open.iter().rev().skip(MAX_OPEN).for_each(|binary| binary.close());
    }
}

/// perf keeps 20 bytes of a build ID. It reads a shorter one in whole 4-byte words, whatever
/// follows it in the file, and before 5.11 filled the rest with zeros.
pub fn is_same_build(found: &[u8], recorded: &[u8]) -> bool {
    let is_rounded_up = recorded.len() == found.len().next_multiple_of(4);
    let recorded = if is_rounded_up { &recorded[..found.len()] } else { recorded };
    let byte = |id: &[u8], index: usize| id.get(index).copied().unwrap_or(0);
    (0..20).all(|index| byte(found, index) == byte(recorded, index))
}

/// Whether nothing that the recording says of the inode speaks against this file.
fn is_inode(found: &Found, file: &MappedFile) -> bool {
    // A linker's new file often gets the number of the one that it replaces.
    let generation = || {
        let file = std::fs::File::open(descriptor_path(&found.handle)).ok()?;
        let mut generation: u64 = 0;
        // SAFETY: this request writes at most one `long`, to memory that outlives the call.
        let result =
            unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
        (result == 0).then_some(generation)
    };
    (file.inode == 0 || found.stamp.has_inode(file.inode))
        && (file.generation == 0 || generation().is_none_or(|now| now == file.generation))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn build_ids_match_as_perf_keeps_them() {
        let cases: [(&[u8], &[u8], bool); 6] = [
            (b"12345", b"12345xyz", true),
            (b"1234", b"1234\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", true),
            (&[7; 32], &[7; 20], true),
            (b"1234", b"12345678", false),
            (b"1234", b"1235", false),
            (b"", b"1234", false),
        ];
        for (found, recorded, is_same) in cases {
            assert_eq!(is_same_build(found, recorded), is_same, "{found:?} and {recorded:?}");
        }
    }
}
