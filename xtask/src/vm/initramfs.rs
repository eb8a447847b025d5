//! The guest's root file system, as a cpio archive in the "newc" format.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

const FOLDER_MODE: usize = 0o040_755;
const FILE_MODE: usize = 0o100_755;
const LINK_MODE: usize = 0o120_777;

#[derive(Default)]
pub struct Initramfs {
    /// The mode and the content of each. The order puts each folder before what it holds, as the kernel needs.
    entries: BTreeMap<PathBuf, (usize, Vec<u8>)>,
}

impl Initramfs {
    pub fn add_text(&mut self, guest: &str, text: &str) {
        self.insert(Path::new(guest), FILE_MODE, text.into());
    }

    /// Adds a file of the host, and the shared libraries that it needs at their usual paths.
    pub fn add_file(&mut self, guest: impl AsRef<Path>, host: &Path) -> Result<()> {
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        self.insert(guest.as_ref(), FILE_MODE, read(host)?);
        for library in shared_libraries(host)? {
            if !self.entries.contains_key(&library) {
                self.insert(&library, FILE_MODE, read(&library)?);
            }
        }
        Ok(())
    }

    /// Adds the files directly inside a folder of the host.
    pub fn add_folder(&mut self, guest: &str, host: &Path) -> Result<()> {
        for entry in fs::read_dir(host)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                self.add_file(Path::new(guest).join(entry.file_name()), &entry.path())?;
            }
        }
        Ok(())
    }

    /// Adds a folder of the host with its links, but for the names that are not wanted.
    pub fn add_tree(
        &mut self,
        guest: &Path,
        host: &Path,
        is_wanted: fn(&str) -> bool,
    ) -> Result<()> {
        let kind = fs::symlink_metadata(host)
            .with_context(|| format!("cannot read {}", host.display()))?;
        if kind.is_symlink() {
            self.add_link(guest, &fs::read_link(host)?);
        } else if kind.is_file() {
            self.insert(guest, FILE_MODE, fs::read(host)?);
        } else {
            for entry in fs::read_dir(host)? {
                let name = entry?.file_name();
                if is_wanted(&name.to_string_lossy()) {
                    self.add_tree(&guest.join(&name), &host.join(&name), is_wanted)?;
                }
            }
        }
        Ok(())
    }

    pub fn add_link(&mut self, guest: &Path, target: &Path) {
        self.insert(guest, LINK_MODE, target.as_os_str().as_bytes().into());
    }

    fn insert(&mut self, path: &Path, mode: usize, content: Vec<u8>) {
        for folder in path.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            self.entries.insert(folder.to_owned(), (FOLDER_MODE, Vec::new()));
        }
        self.entries.insert(path.to_owned(), (mode, content));
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (index, (path, (mode, content))) in self.entries.iter().enumerate() {
            let name = path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes();
            write_entry(out, index + 1, *mode, name, content)?;
        }
        write_entry(out, 0, 0, b"TRAILER!!!", &[])
    }
}

fn write_entry(
    out: &mut impl Write,
    inode: usize,
    mode: usize,
    name: &[u8],
    content: &[u8],
) -> io::Result<()> {
    // Owner, group, time, four device numbers and the checksum are zero; there is one link.
    let fields = [inode, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
    let header = format!("070701{}", fields.map(|field| format!("{field:08x}")).concat());
    for part in [&[header.as_bytes(), name, b"\0"].concat(), content] {
        out.write_all(part)?;
        out.write_all(&[0; 3][..part.len().next_multiple_of(4) - part.len()])?;
    }
    Ok(())
}

/// Empty for all but dynamically linked files.
fn shared_libraries(file: &Path) -> Result<Vec<PathBuf>> {
    // cargo points LD_LIBRARY_PATH at folders that the guest's loader does not search.
    let output = Command::new("ldd").env_remove("LD_LIBRARY_PATH").arg(file).output();
    let listing = String::from_utf8(output.context("cannot run ldd")?.stdout)?;
    Ok(listing
        .lines()
        .filter(|line| line.ends_with(')'))
        .filter_map(|line| line.split_whitespace().find(|word| word.starts_with('/')))
        .map(PathBuf::from)
        .collect())
}
