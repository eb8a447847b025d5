//! Finds the separate file that holds a stripped binary's symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Object;

use super::deadline::within_deadline;
use super::{Binary, Contents, Layout, guarded, locate};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Looks by build ID, then by debug link; in the process's own file system, then in ours.
/// Only a file that proves to belong to `binary` is returned.
pub fn find_debug_file(binary: &Binary) -> Option<(Contents, Layout)> {
    let (contents, layout) = (binary.contents()?, binary.layout()?);
    let link = guarded(&contents, || {
        let (name, checksum) =
            object::File::parse(contents.bytes()).ok()?.gnu_debuglink().ok()??;
        Some((Path::new(OsStr::from_bytes(name)).file_name()?.to_owned(), checksum))
    })?;
    let folder = binary.path.parent().unwrap_or(Path::new("/"));
    let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    let linked = link.iter().flat_map(|(name, _)| {
        [folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]
    });
    let paths = build_id_path(&layout.build_id).into_iter().chain(linked).collect();

    candidates(binary, paths).find_map(|candidate| {
        let found = guarded(&candidate, || {
            let found = Layout::parse(candidate.bytes())?;
            let belongs = if layout.build_id.is_empty() {
                link.as_ref().is_some_and(|(_, checksum)| *checksum == crc32(candidate.bytes()))
            } else {
                found.build_id == layout.build_id
            };
            belongs.then_some(found)
        })??;
        Some((candidate, found))
    })
}

fn build_id_path(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{}.debug", crate::text::hex(rest)).into())
}

/// The files at `paths`, other than `binary` itself.
fn candidates(binary: &Binary, paths: Vec<PathBuf>) -> impl Iterator<Item = Contents> {
    let (whereabouts, own) = (binary.whereabouts(), binary.stamp);
    let found = within_deadline(own.map(|stamp| stamp.device).unwrap_or_default(), move || {
        let roots: Vec<_> = match whereabouts {
            Some(whereabouts) => whereabouts.roots().collect(),
            None => vec![std::fs::File::open("/").ok()?.into()],
        };
        let mut seen = Vec::from_iter(own);
        let all = roots
            .iter()
            .flat_map(|root| paths.iter().filter_map(|path| locate::open_within(root, path).ok()));
        let is_new = |found: &locate::Found| {
            !seen.contains(&found.stamp) && {
                seen.push(found.stamp);
                true
            }
        };
        Some(all.filter(is_new).collect::<Vec<_>>())
    });
    found
        .into_iter()
        .flatten()
        .filter_map(|found| Contents::load(Arc::new(found.handle), found.stamp))
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut checksum = flate2::Crc::new();
    checksum.update(bytes);
    checksum.sum()
}
