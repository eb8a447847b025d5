//! A file, as a runtime looks at it to know itself.

use std::ops::Range;

use object::read::elf::{ElfFile64, GnuHashTable, Sym, VersionTable};
use object::{Endianness, elf};

use crate::address::ElfAddress;
use crate::binary::{BinaryId, Contents, Layout};

pub struct Image<'a> {
    pub id: BinaryId,
    pub contents: &'a Contents,
    pub layout: &'a Layout,
    pub elf: ElfFile64<'a, Endianness>,
    hashes: Option<GnuHashTable<'a, elf::FileHeader64<Endianness>>>,
}

impl<'a> Image<'a> {
    pub(super) fn new(id: BinaryId, contents: &'a Contents, layout: &'a Layout) -> Option<Self> {
        let elf = ElfFile64::<Endianness>::parse(contents.bytes()).ok()?;
        let hashes =
            elf.elf_section_table().gnu_hash(elf.endian(), contents.bytes()).ok().flatten();
        Some(Self { id, contents, layout, elf, hashes: hashes.map(|(table, _)| table) })
    }

    /// Where an exported symbol is. A static program exports nothing, so its full table is searched.
    pub fn symbol(&self, name: &str) -> Option<Range<ElfAddress>> {
        const MAX_SEARCHED: usize = 100_000;
        let (endian, name) = (self.elf.endian(), name.as_bytes());
        let exports = self.elf.elf_dynamic_symbol_table();
        let table = if exports.len() > 1 { exports } else { self.elf.elf_symbol_table() };
        let symbol = match &self.hashes {
            Some(hashes) if exports.len() > 1 => {
                hashes
                    .find(
                        endian,
                        name,
                        elf::gnu_hash(name),
                        None,
                        exports,
                        &VersionTable::default(),
                    )?
                    .1
            }
            _ => table
                .iter()
                .take(MAX_SEARCHED)
                .find(|symbol| table.symbol_name(endian, symbol) == Ok(name))?,
        };
        let start = Some(symbol.st_value(endian)).filter(|_| !symbol.is_undefined(endian))?;
        Some(ElfAddress(start)..ElfAddress(start.checked_add(symbol.st_size(endian))?))
    }

    /// What the file has at an address, up to the end of its segment.
    pub fn bytes_from(&self, address: ElfAddress) -> Option<&'a [u8]> {
        self.layout.bytes_from(self.contents.bytes(), address)
    }
}
