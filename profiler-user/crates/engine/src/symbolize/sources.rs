//! Decides what blazesym may read of a file.
//!
//! blazesym follows links to other files in our own root, and unpacks sections of any size. So it
//! gets only files that were found in the process's own view and checked here, through a private
//! folder of links.

use std::io::Read;
use std::path::{Path, PathBuf};

use blazesym::symbolize::source::{Elf, Source};
use object::{CompressionFormat, Object, ObjectSection};
use tempfile::TempDir;

use super::shared_dwarf::SharedDwarf;
use crate::binary::{
    Binary, Contents, Layout, build_id_path, find_package, find_shared_debug_file, guarded,
};

/// For symbol tables that are packed.
const MAX_PACKED_SYMBOL_BYTES: u64 = 32 << 20;
/// Nearly three million symbols, which are all read at the first look-up.
pub const MAX_TABLE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Sources {
    /// Best first.
    pub list: Vec<Source<'static>>,
    /// The DWARF that they hold, unpacked.
    pub debug_bytes: u64,
    pub shared: Option<SharedDwarf>,
    /// Present when the DWARF is not in the binary itself.
    pub debug_file: Option<Contents>,
    links: Option<TempDir>,
    /// What the links lead to.
    held: Vec<Contents>,
}

impl Sources {
    pub fn debug_folder(&self) -> Option<&Path> {
        self.links.as_ref().map(TempDir::path)
    }

    pub fn held(&self) -> impl Iterator<Item = &Contents> {
        self.held.iter().chain(&self.debug_file)
    }

    /// Adds `file`, which is `binary` or its debug file: its DWARF if that is within `max_debug_bytes`, then its symbols.
    pub fn add(&mut self, binary: &Binary, file: &Contents, layout: &Layout, max_debug_bytes: u64) {
        let name = binary.path.display();
        if guarded(file, || unpacks_as_stated(file, false)).flatten() != Some(true) {
            return log::info!("{name} has packed symbols that are too large or damaged");
        }
        if table_bytes(file).is_none_or(|bytes| bytes > MAX_TABLE_BYTES) {
            return log::info!("{name} has too many symbols");
        }
        if layout.debug_bytes > max_debug_bytes {
            let size = model::text::size(layout.debug_bytes);
            log::info!("{name} has {size} of debug information; using its symbol table");
        } else if layout.debug_bytes > 0
            && let Some(path) = self.with_dwarf(binary, file, max_debug_bytes)
        {
            self.debug_bytes += layout.debug_bytes;
            self.list.push(Source::Elf(Elf { debug_syms: true, ..Elf::new(path) }));
        }
        self.list.push(Source::Elf(Elf { debug_syms: false, ..Elf::new(file.path()) }));
    }

    /// The path by which blazesym can read the file's DWARF, with the parts that other files hold.
    fn with_dwarf(
        &mut self,
        binary: &Binary,
        file: &Contents,
        max_debug_bytes: u64,
    ) -> Option<PathBuf> {
        let (shared, is_split) = guarded(file, || {
            let elf = object::File::parse(file.bytes()).ok()?;
            let has = |name| elf.section_by_name(name).is_some();
            let link = elf.gnu_debugaltlink().ok()?;
            let shared = link.map(|(path, build_id)| (path.to_vec(), build_id.to_vec()));
            (!has(".gnu_debuglink") && !has(".debug_sup") && unpacks_as_stated(file, true)?)
                .then(|| (shared, has(".debug_addr")))
        })??;
        let is_usable = |(file, layout): &(Contents, Layout)| {
            layout.debug_bytes <= max_debug_bytes
                && guarded(file, || unpacks_as_stated(file, true)).flatten() == Some(true)
        };
        if let Some((path, build_id)) = shared {
            // blazesym looks by build ID first, but only for one of this length.
            let (shared, layout) = find_shared_debug_file(binary, &path, &build_id)
                .filter(|found| build_id.len() >= 8 && is_usable(found))?;
            self.link(&build_id_path(Path::new(""), &build_id)?, &shared)?;
            self.debug_bytes += layout.debug_bytes;
            let load = || guarded(&shared, || SharedDwarf::load(file.bytes(), shared.bytes()));
            self.shared = guarded(file, load).flatten().flatten();
            self.held.push(shared);
        }
        let package = if is_split { find_package(binary).filter(is_usable) } else { None };
        let Some((package, layout)) = package else { return Some(file.path()) };
        self.link("split.dwp".as_ref(), &package)?;
        self.debug_bytes += layout.debug_bytes;
        self.held.push(package);
        self.link("split".as_ref(), file)
    }

    fn link(&mut self, name: &Path, file: &Contents) -> Option<PathBuf> {
        if self.links.is_none() {
            self.links = tempfile::Builder::new().prefix("pilotlight-").tempdir().ok();
        }
        let link = self.debug_folder()?.join(name);
        std::fs::create_dir_all(link.parent()?).ok()?;
        std::os::unix::fs::symlink(file.path(), &link).ok()?;
        Some(link)
    }
}

/// Reading a file's symbols takes about as much memory as their tables are long.
pub fn table_bytes(file: &Contents) -> Option<u64> {
    guarded(file, || {
        let Ok(elf) = object::File::parse(file.bytes()) else { return 0 };
        let tables =
            [".symtab", ".dynsym"].into_iter().filter_map(|name| elf.section_by_name(name));
        tables.map(|table| table.size()).fold(0, u64::saturating_add)
    })
}

/// Whether no packed section, of DWARF or else of symbols, unpacks to more than it may.
/// The host's own files are spared the cost of trying.
fn unpacks_as_stated(file: &Contents, of_dwarf: bool) -> Option<bool> {
    // A file whose sections cannot be listed has none that could be unpacked.
    let Ok(elf) = object::File::parse(file.bytes()) else { return Some(true) };
    let fits = |reader: &mut dyn Read, limit: u64| {
        std::io::copy(&mut reader.take(limit.saturating_add(1)), &mut std::io::sink())
            .is_ok_and(|length| length <= limit)
    };
    let is_from_host = std::cell::LazyCell::new(|| file.is_from_host_packages());
    let is_dwarf = |name: &str| name.contains("debug_");
    for section in elf.sections().filter(|it| it.name().is_ok_and(is_dwarf) == of_dwarf) {
        let Ok(packed) = section.compressed_data() else { continue };
        let limit = if of_dwarf { packed.uncompressed_size } else { MAX_PACKED_SYMBOL_BYTES };
        let is_sound = match packed.format {
            CompressionFormat::None if section.name() != Ok(".gnu_debugdata") => true,
            _ if *is_from_host => true,
            CompressionFormat::Zlib => {
                fits(&mut flate2::read::ZlibDecoder::new(packed.data), limit)
            }
            CompressionFormat::Zstandard => fits(&mut zstd::Decoder::new(packed.data).ok()?, limit),
            _ if section.name() == Ok(".gnu_debugdata") => {
                let stream = xz2::stream::Stream::new_stream_decoder(4 * limit, 0).ok()?;
                fits(&mut xz2::read::XzDecoder::new_stream(packed.data, stream), limit)
            }
            _ => true,
        };
        if !is_sound {
            return Some(false);
        }
    }
    Some(true)
}
