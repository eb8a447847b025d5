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

#[derive(Default)]
pub struct Initramfs {
    /// `None` is a folder. The order puts each folder before what it holds, as the kernel needs.
    entries: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Initramfs {
    pub fn add_text(&mut self, guest: &str, text: &str) {
        self.insert(Path::new(guest), text.into());
    }

    /// Adds a file of the host, and the shared libraries that it needs at their usual paths.
    pub fn add_file(&mut self, guest: impl AsRef<Path>, host: &Path) -> Result<()> {
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        self.insert(guest.as_ref(), read(host)?);
        for library in shared_libraries(host)? {
            if !self.entries.contains_key(&library) {
                self.insert(&library, read(&library)?);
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

    fn insert(&mut self, path: &Path, content: Vec<u8>) {
        for folder in path.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            self.entries.insert(folder.to_owned(), None);
        }
        self.entries.insert(path.to_owned(), Some(content));
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (index, (path, content)) in self.entries.iter().enumerate() {
            let name = path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes();
            let mode = if content.is_some() { FILE_MODE } else { FOLDER_MODE };
            write_entry(out, index + 1, mode, name, content.as_deref().unwrap_or_default())?;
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
