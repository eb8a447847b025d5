//! Finds Go's function table in a file, and the `runtime.moduledata` that says what its offsets
//! count from. Only some link modes give either a section of its own, and stripping takes their
//! symbols; but the one points at the other.

use model::ElfAddress;
use object::read::elf::{ElfFile, FileHeader};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::{GoTable, is_header};
use crate::binary::segments::Segments;

/// Go's linker makes the first two. Another linker merges the second into the third.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
/// Other data may look like a header, or point at one.
const MAX_CANDIDATES: usize = 4;

/// Word indices in `runtime.moduledata`, which starts with the table's address.
const FIRST_ADDRESS: usize = 20;
const LAST_ADDRESS: usize = 21;
const TEXT: usize = 22;
/// The bounds of the variables that hold pointers: those with first values, and those without.
const DATA: usize = 26;
const BSS: usize = 28;
/// `gofunc` has moved up as fields were added before it.
const FUNCTION_DATA: std::ops::Range<usize> = 38..WORDS;
const WORDS: usize = 48;

#[derive(Clone, Copy, Debug)]
pub struct GoModule {
    table: ElfAddress,
    text: ElfAddress,
    function_data: Option<ElfAddress>,
    pub data: [ElfAddress; 2],
    pub bss: [ElfAddress; 2],
}

impl GoModule {
    pub fn find(file: &ElfFile<impl FileHeader>, bytes: &[u8], layout: &Segments) -> Option<Self> {
        let modules = MODULE_SECTIONS.into_iter().find_map(|name| words_of(file, name))?;
        let tables = TABLE_SECTIONS.into_iter().find_map(|name| words_of(file, name))?;
        let mut headers = tables.filter(|(_, word)| is_header(*word)).take(MAX_CANDIDATES);
        headers.find_map(|(table, _)| {
            let pointers = modules.clone().chain(relocations(file));
            let mut candidates = pointers.filter(|(_, value)| *value == table).take(MAX_CANDIDATES);
            candidates.find_map(|(module, _)| {
                Self::of_fields(&fields(file, bytes, layout, module)?, bytes, layout)
            })
        })
    }

    /// Absent unless the fields agree with the table, as the runtime demands when it starts.
    fn of_fields(fields: &[ElfAddress; WORDS], bytes: &[u8], layout: &Segments) -> Option<Self> {
        let [data, bss] = [DATA, BSS].map(|start| [fields[start], fields[start + 1]]);
        let module = Self { table: fields[0], text: fields[TEXT], function_data: None, data, bss };
        if module.table(bytes, layout)?.text() != (fields[FIRST_ADDRESS]..fields[LAST_ADDRESS]) {
            return None;
        }
        let mut with_data =
            fields[FUNCTION_DATA].iter().map(|&data| Self { function_data: Some(data), ..module });
        let fits = |module: &Self| {
            module.table(bytes, layout).is_some_and(|table| table.has_sound_inlined_calls())
        };
        Some(with_data.find(fits).unwrap_or(module))
    }

    pub fn table<'a>(&self, bytes: &'a [u8], layout: &Segments) -> Option<GoTable<'a>> {
        let function_data = self.function_data.and_then(|data| layout.bytes_from(bytes, data));
        let table = layout.bytes_from(bytes, self.table)?;
        GoTable::parse(table, self.text, function_data.unwrap_or_default())
    }
}

/// Each word of a section, with its address.
fn words_of(
    file: &ElfFile<impl FileHeader>,
    name: &str,
) -> Option<impl Iterator<Item = (u64, u64)> + Clone> {
    let section = file.section_by_name(name)?;
    let (start, words) = (section.address(), section.data().ok()?.as_chunks().0);
    let address = move |index: usize| start.wrapping_add(8 * index as u64);
    Some((0..).map(address).zip(words.iter().map(|&word| u64::from_le_bytes(word))))
}

/// The words that the loader fills in, which some linkers leave at zero in the file.
fn relocations(file: &ElfFile<impl FileHeader>) -> impl Iterator<Item = (u64, u64)> {
    let all = file.dynamic_relocations().into_iter().flatten();
    let explicit = all.filter(|(_, relocation)| !relocation.has_implicit_addend());
    explicit.filter_map(move |(address, relocation)| {
        let base = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.address()
            }
            _ => 0,
        };
        Some((address, base.wrapping_add_signed(relocation.addend())))
    })
}

fn fields(
    file: &ElfFile<impl FileHeader>,
    bytes: &[u8],
    layout: &Segments,
    module: u64,
) -> Option<[ElfAddress; WORDS]> {
    let words = layout.bytes_from(bytes, ElfAddress(module))?.as_chunks().0.first_chunk()?;
    let mut fields = words.map(|word| ElfAddress(u64::from_le_bytes(word)));
    for (address, value) in relocations(file) {
        if let Some(field) = fields.get_mut((address.wrapping_sub(module) / 8) as usize) {
            *field = ElfAddress(value);
        }
    }
    Some(fields)
}
