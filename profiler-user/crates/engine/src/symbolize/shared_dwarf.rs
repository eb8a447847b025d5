//! The names of inlined functions that dwz moved to a shared file. blazesym finds the calls, but
//! does not follow references into that file.

use std::ops::Range;

use gimli::{
    AttributeValue, DebugInfoOffset, DwarfSections, EndianSlice, LittleEndian, SectionId,
    UnitOffset,
};
use model::ElfAddress;
use object::{Object, ObjectSection};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
type Unit<'a> = gimli::Unit<Bytes<'a>>;

/// References may form a loop.
const MAX_REFERENCES: usize = 8;
const MAX_UNIT_RANGES: usize = 1 << 20;

pub struct SharedDwarf {
    own: DwarfSections<Vec<u8>>,
    shared: DwarfSections<Vec<u8>>,
    /// The code of each of the file's own units.
    units: Vec<(Range<u64>, DebugInfoOffset)>,
}

impl SharedDwarf {
    /// The files' unpacked sizes must have been checked.
    pub fn load(own: &[u8], shared: &[u8]) -> Option<Self> {
        let mut loaded = Self { own: sections(own)?, shared: sections(shared)?, units: Vec::new() };
        let (dwarf, mut units) = (loaded.dwarf(), Vec::new());
        let mut headers = dwarf.units();
        while let Some(header) = headers.next().ok()? {
            let (offset, unit) = (header.debug_info_offset()?, dwarf.unit(header).ok()?);
            let mut ranges = dwarf.unit_ranges(&unit).ok()?;
            while let Some(range) = ranges.next().ok()?
                && units.len() < MAX_UNIT_RANGES
            {
                units.push((range.begin..range.end, offset));
            }
        }
        drop(dwarf);
        loaded.units = units;
        Some(loaded)
    }

    fn dwarf(&self) -> Dwarf<'_> {
        self.own.borrow_with_sup(Some(&self.shared), |bytes| EndianSlice::new(bytes, LittleEndian))
    }

    /// The functions inlined at `address`, outermost first. A name that cannot be found is empty.
    pub fn inlined_at(&self, address: ElfAddress) -> Option<Vec<String>> {
        let (_, offset) = self.units.iter().find(|(code, _)| code.contains(&address.0))?;
        let dwarf = self.dwarf();
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(*offset).ok()?).ok()?;
        let (mut entries, mut names) = (unit.entries(), Vec::new());
        while let Some(entry) = entries.next_dfs().ok()? {
            if entry.tag() == gimli::DW_TAG_subprogram && !names.is_empty() {
                break;
            }
            if entry.tag() != gimli::DW_TAG_inlined_subroutine {
                continue;
            }
            let mut ranges = dwarf.die_ranges(&unit, entry).ok()?;
            let mut ranges = std::iter::from_fn(|| ranges.next().ok()?);
            if ranges.any(|range| (range.begin..range.end).contains(&address.0)) {
                names.push(name(&dwarf, &unit, entry.offset(), MAX_REFERENCES).unwrap_or_default());
            }
        }
        Some(names)
    }
}

fn sections(file: &[u8]) -> Option<DwarfSections<Vec<u8>>> {
    let file = object::File::parse(file).ok()?;
    let load = |id: SectionId| {
        let is_needed = !["loc", "mac"].iter().any(|bulky| id.name().contains(bulky));
        let section = if is_needed { file.section_by_name(id.name()) } else { None };
        section.map_or(Ok(Vec::new()), |section| section.uncompressed_data().map(Into::into))
    };
    DwarfSections::load(load).ok()
}

fn name(dwarf: &Dwarf, unit: &Unit, offset: UnitOffset, references: usize) -> Option<String> {
    let entry = unit.entry(offset).ok()?;
    let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
    if let Some(name) = names.into_iter().find_map(|kind| entry.attr_value(kind)) {
        let name = dwarf.attr_string(unit, name).ok()?.to_string_lossy();
        return Some(demangled(&name).unwrap_or_else(|| name.into_owned()));
    }
    let references = references.checked_sub(1)?;
    let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
    let (dwarf, offset) = match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) => return name(dwarf, unit, offset, references),
        AttributeValue::DebugInfoRef(offset) => (dwarf, offset),
        AttributeValue::DebugInfoRefSup(offset) => (dwarf.sup()?, offset),
        _ => return None,
    };
    let mut headers = dwarf.units();
    let (offset, header) = std::iter::from_fn(|| headers.next().ok()?)
        .find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
    name(dwarf, &dwarf.unit(header).ok()?, offset, references)
}

/// In the form that blazesym gives all other names.
pub fn demangled(name: &str) -> Option<String> {
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => Some(format!("{rust:#}")),
        // A plain name such as `f` would pass for a type's.
        Err(_) if name.starts_with("_Z") => cpp_demangle::Symbol::new(name).ok()?.demangle().ok(),
        Err(_) => None,
    }
}
