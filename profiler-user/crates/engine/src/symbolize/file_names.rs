//! Names in one binary, for another profiler's file that has only addresses.

use std::path::Path;
use std::sync::Arc;

use model::text::{hex, shortened};
use model::{ElfAddress, FileOffset, MappedFile};

use super::elf::ElfSymbols;
use super::symbol::{Symbol, SymbolOptions, Texts};
use crate::binary::{Binary, RecordedFiles, Search};

const MAX_DEBUG_BYTES: u64 = 1 << 30;
const MAX_PATH_BYTES: usize = 200;

/// What a profile says of the file that ran.
#[derive(Clone, Copy)]
pub enum Evidence<'a> {
    /// In hexadecimal.
    BuildId(&'a str),
    /// With the time at which the profile was written, if that is known.
    Inode {
        inode: u64,
        written_ns: Option<i64>,
    },
    None,
}

pub struct FileNames {
    binary: Arc<Binary>,
    symbols: ElfSymbols,
    texts: Texts,
}

impl FileNames {
    /// Fails with a warning for the user. Giving `--symfs` vouches for files that have no build ID.
    pub fn open(
        path: &Path,
        evidence: Evidence,
        search: &Search,
        inlined_frames: bool,
    ) -> Result<Self, String> {
        let name = path.to_string_lossy();
        let name = shortened(&name, MAX_PATH_BYTES);
        let unnamed = |cause: &str, advice: &str| {
            format!("{name} {cause}, so its frames stay unnamed; {advice}")
        };
        let vouch = "if it is the same build, give --symfs /";
        let give_folder = "give a folder with the files that ran as --symfs DIR";
        let build_id = match evidence {
            Evidence::BuildId(digits) => from_hex(digits).ok_or_else(|| {
                unnamed("has a build ID that is not ELF's", "name them with the tool that wrote it")
            })?,
            _ if search.symfs.is_some() => Vec::new(),
            Evidence::None => return Err(unnamed("has no build ID in the profile", vouch)),
            Evidence::Inode { inode, written_ns } if is_replaced(path, inode, written_ns) => {
                return Err(unnamed("was replaced or copied since the profile was written", vouch));
            }
            Evidence::Inode { .. } => Vec::new(),
        };
        let file =
            MappedFile { path: path.into(), device: (0, 0), inode: 0, generation: 0, build_id };
        let binary = RecordedFiles::new(search.clone()).find(&file);
        if let Some(caveat) = &binary.caveat {
            return Err(shortened(caveat, 4 * MAX_PATH_BYTES).into());
        }
        // The search allows for perf, which keeps only a part of a build ID, or pads it.
        let found = binary.layout().map(|layout| &layout.build_id);
        if let Some(found) =
            found.filter(|id| !file.build_id.is_empty() && !is_same(id, &file.build_id))
        {
            return Err(unnamed(&format!("has another build ID, {}", hex(found)), give_folder));
        }
        let options = SymbolOptions { inlined_frames, max_debug_bytes: MAX_DEBUG_BYTES };
        let symbols = ElfSymbols::open(&binary, options, None);
        let symbols = symbols.ok_or_else(|| unnamed("cannot be read as ELF", give_folder))?;
        Ok(Self { binary, symbols, texts: Texts::default() })
    }

    /// The function there, then those inlined into it. Absent where the file has no code.
    pub fn at(&mut self, offset: FileOffset) -> Option<(ElfAddress, Vec<Symbol>)> {
        let layout = self.binary.layout()?;
        let is_code = |address: &ElfAddress| layout.code().any(|code| code.contains(address));
        let address = layout.address_of_mapping(offset).filter(is_code)?;
        let symbols = self.symbols.symbols(address, &mut self.texts).unwrap_or_else(|| {
            let start = self.symbols.function_start(address).unwrap_or(address);
            let name = format!("{}+{:#x}", self.binary.file_name(), start.0);
            vec![Symbol::bare(&name, model::FrameKind::Unnamed)]
        });
        Some((address, symbols))
    }
}

fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Converters from perf.data keep the zeros that it pads with.
fn is_same(found: &[u8], given: &[u8]) -> bool {
    !found.is_empty()
        && given.strip_prefix(found).is_some_and(|rest| rest.iter().all(|&it| it == 0))
}

/// A linker's new file often gets the inode number of the one that it replaces, so its time counts too.
fn is_replaced(path: &Path, inode: u64, written_ns: Option<i64>) -> bool {
    host::open_own(path).is_ok_and(|found| {
        !found.stamp.has_inode(inode) || written_ns.is_some_and(|ns| found.stamp.changed_ns > ns)
    })
}
