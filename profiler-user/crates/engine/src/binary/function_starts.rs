//! Where a file's symbols say that functions start, for code that has no CFI.

use std::ops::Range;

use model::ElfAddress;
use object::read::elf::{ElfFile64, Sym, SymbolTable};
use object::{Endianness, Object, ObjectSection, elf};

const MAX_SYMBOLS: usize = 1 << 20;

/// Sorted addresses, each with where its name is in the string table. Reading all names would
/// take many times as long, and few are needed.
#[derive(Debug, Default)]
pub struct FunctionStarts(Vec<(u32, u32)>);

type Elf<'a> = ElfFile64<'a, Endianness>;

/// The full table has all that is exported too.
fn symbols<'a, 'b>(file: &'b Elf<'a>) -> &'b SymbolTable<'a, elf::FileHeader64<Endianness>> {
    let full = file.elf_symbol_table();
    if full.is_empty() { file.elf_dynamic_symbol_table() } else { full }
}

impl FunctionStarts {
    pub fn of(file: &[u8]) -> Option<Self> {
        let file = Elf::parse(file).ok()?;
        let functions = (symbols(&file).iter().take(MAX_SYMBOLS))
            .filter(|symbol| [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type()))
            .map(|symbol| (symbol.st_value(file.endian()), symbol.st_name(file.endian())));
        let sections = [".init", ".fini"].into_iter().filter_map(|name| file.section_by_name(name));
        let all = functions.chain(sections.map(|section| (section.address(), 0)));
        let mut starts: Vec<_> =
            all.filter_map(|(address, name)| Some((address.try_into().ok()?, name))).collect();
        starts.sort_unstable_by_key(|(address, _)| *address);
        Some(Self(starts))
    }

    /// Of those that are called. The cold part of a function is jumped to, with the frame already built.
    pub fn within(&self, range: &Range<ElfAddress>, file: &[u8]) -> Option<Vec<u64>> {
        let index = |bound: ElfAddress| {
            self.0.partition_point(|(address, _)| u64::from(*address) < bound.0)
        };
        let names = symbols(&Elf::parse(file).ok()?).strings();
        let is_cold =
            |name| names.get(name).is_ok_and(|name| name.windows(5).any(|part| part == b".cold"));
        let starts =
            self.0[index(range.start)..index(range.end)].iter().filter(|(_, name)| !is_cold(*name));
        Some(starts.map(|(address, _)| u64::from(*address)).collect())
    }
}
