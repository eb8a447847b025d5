//! Finds the separate file that holds a stripped binary's symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use host::{Found, Obstacle, handle_within, within_deadline};
use object::Object;

use super::Binary;
use super::contents::{Contents, MAX_COPY_BYTES};
use super::layout::Layout;
use super::shrink_guard::guarded;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// Of a file that can prove itself only by a checksum, which takes all its bytes.
const MAX_SUMMED_BYTES: usize = 1 << 30;

/// Looks by build ID, then by debug link; in the process's own file system, then in ours.
/// Only a file that proves to belong to `binary` is returned.
pub fn find_debug_file(binary: &Binary) -> Option<(Contents, Layout)> {
    let (contents, layout) = (binary.contents()?, binary.layout()?);
    let link = guarded(&contents, || {
        let (name, checksum) =
            object::File::parse(contents.bytes()).ok()?.gnu_debuglink().ok()??;
        Some((Path::new(OsStr::from_bytes(name)).file_name()?.to_owned(), checksum))
    })?;
    let path = path_in_own_root(binary);
    let folder = path.parent().unwrap_or(Path::new("/"));
    let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    let linked = link.iter().flat_map(|(name, _)| {
        [folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]
    });
    let paths =
        build_id_path(DEBUG_FOLDER.as_ref(), &layout.build_id).into_iter().chain(linked).collect();

    candidates(binary, paths).find_map(|candidate| {
        let found = guarded(&candidate, || {
            let found = Layout::parse(candidate.bytes())?;
            let belongs = if layout.build_id.is_empty() {
                link.as_ref().is_some_and(|(_, checksum)| Some(*checksum) == crc32(&candidate))
            } else {
                found.build_id == layout.build_id
            };
            belongs.then_some(found)
        })??;
        Some((candidate, found))
    })
}

/// `/proc` gives the paths of a process in a chroot from outside it.
pub fn path_in_own_root(binary: &Binary) -> PathBuf {
    let inner = || {
        let root = std::fs::read_link(format!("/proc/{}/root", binary.whereabouts()?.tid)).ok()?;
        Some(Path::new("/").join(binary.path.strip_prefix(root).ok()?))
    };
    inner().unwrap_or_else(|| binary.path.clone())
}

pub fn build_id_path(folder: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(folder.join(format!(".build-id/{first:02x}/{}.debug", model::text::hex(rest))))
}

fn with_layout(file: Contents) -> Option<(Contents, Layout)> {
    let layout = guarded(&file, || Layout::parse(file.bytes()))??;
    Some((file, layout))
}

/// The file into which dwz moved what several files' DWARF has in common.
pub fn find_shared_debug_file(
    binary: &Binary,
    path: &[u8],
    build_id: &[u8],
) -> Option<(Contents, Layout)> {
    // A relative path starts at the debug file, which is beside the binary or in the build-ID folder.
    let path = Path::new(OsStr::from_bytes(path));
    let named = path_in_own_root(binary).parent().map(|folder| folder.join(path));
    let in_dwz_folder =
        path.strip_prefix("../..").ok().map(|rest| Path::new(DEBUG_FOLDER).join(rest));
    let by_build_id = build_id_path(DEBUG_FOLDER.as_ref(), build_id);
    let paths = [by_build_id, named, in_dwz_folder].into_iter().flatten().collect();
    let mut found = candidates(binary, paths).filter_map(with_layout);
    found.find(|(_, layout)| layout.build_id == build_id)
}

/// The `.dwp` beside a binary that was built with split DWARF. Its units carry IDs of their own.
pub fn find_package(binary: &Binary) -> Option<(Contents, Layout)> {
    candidates(binary, vec![path_in_own_root(binary).with_added_extension("dwp")])
        .find_map(with_layout)
}

/// A file in our own cache, if it is what the server said it was.
pub fn open_downloaded(path: &Path, build_id: &[u8]) -> Option<(Contents, Layout)> {
    with_layout(Contents::of(std::fs::File::open(path).ok()?)?)
        .filter(|(_, layout)| layout.build_id == build_id)
}

/// The files at `paths`, other than `binary` itself.
fn candidates(binary: &Binary, paths: Vec<PathBuf>) -> impl Iterator<Item = Contents> {
    // A search that hangs is given up, and the next one passes that place by.
    const TRIES: usize = 3;
    let found = (0..TRIES).find_map(|_| search(binary, paths.clone())).unwrap_or_default();
    found
        .into_iter()
        .filter_map(|found| Contents::load(Arc::new(found.handle), found.stamp, MAX_COPY_BYTES))
}

fn search(binary: &Binary, paths: Vec<PathBuf>) -> Option<Vec<Found>> {
    let (whereabouts, own) = (binary.whereabouts(), binary.stamp);
    let process = Obstacle::Process(whereabouts.as_ref().map_or(0, |it| it.tid));
    within_deadline(process, move || {
        let roots: Vec<_> = match whereabouts {
            Some(whereabouts) => whereabouts.roots().collect(),
            None => vec![std::fs::File::open("/").ok()?.into()],
        };
        let mut seen = Vec::from_iter(own);
        let all = roots.iter().flat_map(|root| {
            paths.iter().filter_map(|path| handle_within(root, path).and_then(Found::new).ok())
        });
        let is_new = |found: &Found| {
            let is_new = !seen.contains(&found.stamp);
            seen.push(found.stamp);
            is_new
        };
        Some(all.filter(is_new).collect())
    })
}

fn crc32(file: &Contents) -> Option<u32> {
    if file.bytes().len() > MAX_SUMMED_BYTES {
        return None;
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(file.bytes());
    Some(checksum.sum())
}
