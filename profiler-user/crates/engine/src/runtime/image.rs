//! A file, as a runtime looks at it to know itself.

use std::ops::Range;

use model::ElfAddress;
use object::read::elf::{ElfFile64, GnuHashTable, Sym, SymbolTable, VersionTable};
use object::{Endianness, Object, ObjectSection, elf};

use crate::binary::{BinaryId, Contents, Layout};

type Header = elf::FileHeader64<Endianness>;

/// libjvm has 70,000 symbols.
const MAX_SEARCHED: usize = 200_000;

pub struct Image<'a> {
    pub id: BinaryId,
    pub contents: &'a Contents,
    pub layout: &'a Layout,
    pub elf: ElfFile64<'a, Endianness>,
    hashes: Option<GnuHashTable<'a, Header>>,
}

impl<'a> Image<'a> {
    pub fn new(id: BinaryId, contents: &'a Contents, layout: &'a Layout) -> Option<Self> {
        let elf = ElfFile64::<Endianness>::parse(contents.bytes()).ok()?;
        let hashes = elf.elf_section_table().gnu_hash(elf.endian(), contents.bytes());
        Some(Self { id, contents, layout, elf, hashes: hashes.ok().flatten().map(|found| found.0) })
    }

    /// Where an exported symbol is. A static program exports nothing, so its full table is searched.
    pub fn symbol(&self, name: &str) -> Option<Range<ElfAddress>> {
        let exports = self.elf.elf_dynamic_symbol_table();
        if exports.len() <= 1 {
            return self.local_symbol(name);
        }
        let Some(hashes) = &self.hashes else { return self.search(exports, name) };
        let (endian, name, versions) =
            (self.elf.endian(), name.as_bytes(), VersionTable::default());
        self.extent(hashes.find(endian, name, elf::gnu_hash(name), None, exports, &versions)?.1)
    }

    /// From the full table, which stripping removes.
    pub fn local_symbol(&self, name: &str) -> Option<Range<ElfAddress>> {
        self.search(self.elf.elf_symbol_table(), name)
    }

    /// The same for many, in one pass.
    pub fn local_addresses<const N: usize>(&self, names: [&str; N]) -> [Option<u64>; N] {
        let (table, mut found) = (self.elf.elf_symbol_table(), [None; N]);
        for symbol in table.iter().take(MAX_SEARCHED) {
            let name = table.symbol_name(self.elf.endian(), symbol).unwrap_or_default();
            if let Some(index) = names.iter().position(|wanted| wanted.as_bytes() == name) {
                found[index] = self.extent(symbol).map(|extent| extent.start.0);
            }
        }
        found
    }

    fn search(&self, table: &SymbolTable<'a, Header>, name: &str) -> Option<Range<ElfAddress>> {
        let is_it = |symbol: &elf::Sym64<Endianness>| {
            table.symbol_name(self.elf.endian(), symbol) == Ok(name.as_bytes())
        };
        self.extent(table.iter().take(MAX_SEARCHED).find(|symbol| is_it(symbol))?)
    }

    fn extent(&self, symbol: &elf::Sym64<Endianness>) -> Option<Range<ElfAddress>> {
        let endian = self.elf.endian();
        if symbol.is_undefined(endian) {
            return None;
        }
        let start = symbol.st_value(endian);
        Some(ElfAddress(start)..ElfAddress(start.checked_add(symbol.st_size(endian))?))
    }

    /// Its address, and what the file has there.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let section = self.elf.section_by_name(name)?;
        Some((section.address(), section.data().ok()?))
    }

    /// The first group of a pattern, in the file's constants or variables.
    pub fn text_like(&self, pattern: &str) -> Option<&'a [u8]> {
        let pattern = regex::bytes::Regex::new(pattern).ok()?;
        let found = |section| Some(pattern.captures(self.section(section)?.1)?.get(1)?.as_bytes());
        found(".data").or_else(|| found(".rodata"))
    }

    pub fn number_like(&self, pattern: &str) -> Option<u8> {
        str::from_utf8(self.text_like(pattern)?).ok()?.parse().ok()
    }

    /// What the file has at an address, up to the end of its segment.
    pub fn bytes_from(&self, address: ElfAddress) -> Option<&'a [u8]> {
        self.layout.bytes_from(self.contents.bytes(), address)
    }
}
