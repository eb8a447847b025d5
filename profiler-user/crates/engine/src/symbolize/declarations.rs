//! What a compiler needs of DWARF to find a sample again in the source, and blazesym does not give:
//! where each function is declared, its linkage name, and discriminators.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, DwarfSections, EndianSlice, LittleEndian, SectionId,
    UnitOffset,
};
use host::clock::thread_cpu_ns;
use model::ElfAddress;
use object::{CompressionFormat, Object, ObjectSection};

use crate::binary::Contents;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
type Unit<'a> = gimli::Unit<Bytes<'a>>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// References may form a loop.
const MAX_REFERENCES: usize = 8;
/// Of all tables together. Past it, further units give nothing.
const MAX_STRETCHES: usize = 1 << 19;
/// Each unit reads its own abbreviations, which can all be one huge table.
const MAX_LOAD_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Declaration {
    pub line: u32,
    pub linkage_name: Option<String>,
    /// Of the place in the function: its instruction, or its call of the next one.
    pub discriminator: u32,
}

/// Stretches of code, each with a value.
struct Stretches<T>(Vec<(Range<u64>, T)>);

impl<T: Copy> Stretches<T> {
    fn sorted(mut all: Vec<(Range<u64>, T)>) -> Self {
        // A linker leaves the code that it has dropped at address 0.
        all.retain(|(code, _)| code.start != 0);
        all.sort_unstable_by_key(|(code, _)| code.start);
        Self(all)
    }

    fn at(&self, address: u64) -> Option<T> {
        let (code, value) =
            self.0[..self.0.partition_point(|(code, _)| code.start <= address)].last()?;
        code.contains(&address).then_some(*value)
    }
}

struct UnitIndex {
    functions: Stretches<UnitOffset>,
    discriminators: Stretches<u32>,
}

enum Section {
    InFile(Range<usize>),
    Unpacked(Vec<u8>),
}

pub struct Declarations {
    sections: DwarfSections<Section>,
    /// Where each unit starts, in order.
    starts: Vec<DebugInfoOffset>,
    units: Stretches<DebugInfoOffset>,
    indices: HashMap<DebugInfoOffset, Option<UnitIndex>>,
    stretches: usize,
}

fn code_of(mut ranges: gimli::RangeIter<Bytes>) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || ranges.next().ok()?).map(|range| range.begin..range.end)
}

fn dwarf<'a>(sections: &'a DwarfSections<Section>, file: &'a [u8]) -> Dwarf<'a> {
    sections.borrow(|section| {
        let bytes = match section {
            Section::InFile(range) => file.get(range.clone()).unwrap_or_default(),
            Section::Unpacked(bytes) => bytes,
        };
        EndianSlice::new(bytes, LittleEndian)
    })
}

impl Declarations {
    /// The file's unpacked size must have been checked.
    pub fn load(file: &Contents) -> Option<Self> {
        let elf = object::File::parse(file.bytes()).ok()?;
        let load = |id: SectionId| {
            let is_needed = !["loc", "mac"].iter().any(|bulky| id.name().contains(bulky));
            let section = if is_needed { elf.section_by_name(id.name()) } else { None };
            let Some(section) = section else { return Ok(Section::InFile(0..0)) };
            match section.compressed_file_range().map_err(drop)? {
                range if range.format == CompressionFormat::None => {
                    let start = range.offset as usize;
                    Ok(Section::InFile(start..start.saturating_add(range.compressed_size as usize)))
                }
                // Nobody builds these with a profile, and every program has some of their frames.
                _ if file.is_from_host_packages() => Err(()),
                _ => section
                    .uncompressed_data()
                    .map(Cow::into_owned)
                    .map(Section::Unpacked)
                    .map_err(drop),
            }
        };
        let sections = DwarfSections::load(load).ok()?;
        let (mut starts, mut units) = (Vec::new(), Vec::new());
        let all = dwarf(&sections, file.bytes());
        let (mut headers, end_ns) =
            (all.units(), thread_cpu_ns() + MAX_LOAD_TIME.as_nanos() as u64);
        while let Some(header) = headers.next().ok()?
            && thread_cpu_ns() < end_ns
        {
            let offset = header.debug_info_offset()?;
            starts.push(offset);
            let code = code_of(all.unit_ranges(&all.unit(header).ok()?).ok()?);
            units.extend(code.take(MAX_STRETCHES - units.len()).map(|code| (code, offset)));
        }
        drop(all);
        let (stretches, units) = (units.len(), Stretches::sorted(units));
        Some(Self { sections, starts, units, indices: HashMap::default(), stretches })
    }

    /// The function at `address` of `file`, then those inlined there.
    pub fn at(&mut self, file: &[u8], ElfAddress(address): ElfAddress) -> Option<Vec<Declaration>> {
        let (dwarf, offset) = (dwarf(&self.sections, file), self.units.at(address)?);
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(offset).ok()?).ok()?;
        let index = || {
            let index = UnitIndex::of(&dwarf, &unit, MAX_STRETCHES.checked_sub(self.stretches)?)?;
            self.stretches += 1 + index.functions.0.len() + index.discriminators.0.len();
            Some(index)
        };
        let index = self.indices.entry(offset).or_insert_with(index).as_ref()?;

        let mut entries = unit.entries_at_offset(index.functions.at(address)?).ok()?;
        let (mut found, mut depth) = (Vec::<Declaration>::new(), None);
        // Each is among the descendants of the one before.
        while let Some(entry) = entries.next_dfs().ok()?
            && depth.is_none_or(|depth| entry.depth() > depth)
        {
            let is_here = depth.is_none()
                || (entry.tag() == gimli::DW_TAG_inlined_subroutine
                    && code_of(dwarf.die_ranges(&unit, entry).ok()?)
                        .any(|code| code.contains(&address)));
            if is_here {
                if let Some(caller) = found.last_mut() {
                    caller.discriminator = number(entry, DISCRIMINATOR).unwrap_or(0);
                }
                let mut declaration = Declaration::default();
                declaration.complete(&dwarf, &self.starts, &unit, entry, MAX_REFERENCES);
                found.push(declaration);
                depth = Some(entry.depth());
            }
        }
        found.last_mut()?.discriminator = index.discriminators.at(address).unwrap_or(0);
        Some(found)
    }
}

/// `DW_AT_GNU_discriminator`
const DISCRIMINATOR: DwAt = DwAt(0x2136);

fn number(entry: &Entry, name: DwAt) -> Option<u32> {
    entry.attr_value(name)?.udata_value()?.try_into().ok()
}

impl Declaration {
    /// Takes what it still lacks from `entry`, and from those that it refers to.
    fn complete(
        &mut self,
        dwarf: &Dwarf,
        starts: &[DebugInfoOffset],
        unit: &Unit,
        entry: &Entry,
        references: usize,
    ) -> Option<()> {
        if self.line == 0 {
            self.line = number(entry, gimli::DW_AT_decl_line).unwrap_or(0);
        }
        if let (None, Some(name)) =
            (&self.linkage_name, entry.attr_value(gimli::DW_AT_linkage_name))
        {
            let name = dwarf.attr_string(unit, name).ok()?;
            self.linkage_name =
                (name.len() <= model::text::MAX_NAME_BYTES).then(|| name.to_string_lossy().into());
        }
        let references = references.checked_sub(1)?;
        match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification))?
        {
            AttributeValue::UnitRef(offset) => {
                self.complete(dwarf, starts, unit, &unit.entry(offset).ok()?, references)
            }
            AttributeValue::DebugInfoRef(offset) => {
                let start = starts[..starts.partition_point(|&start| start <= offset)].last()?;
                let other = dwarf.unit(dwarf.debug_info.header_from_offset(*start).ok()?).ok()?;
                let entry = other.entry(offset.to_unit_offset(&other.header)?).ok()?;
                self.complete(dwarf, starts, &other, &entry, references)
            }
            _ => None,
        }
    }
}

impl UnitIndex {
    fn of(dwarf: &Dwarf, unit: &Unit, room: usize) -> Option<Self> {
        let (mut functions, mut discriminators) = (Vec::new(), Vec::new());
        let mut entries = unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            let attributes = abbreviation.attributes();
            let has_code = || {
                attributes
                    .iter()
                    .any(|it| [gimli::DW_AT_low_pc, gimli::DW_AT_ranges].contains(&it.name()))
            };
            if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code() {
                let code =
                    dwarf.die_ranges(unit, &unit.entry(offset).ok()?).into_iter().flat_map(code_of);
                functions.extend(code.take(room - functions.len()).map(|code| (code, offset)));
            }
            entries.skip_attributes(attributes).ok()?;
        }
        let (mut rows, mut last) = (unit.line_program.clone()?.rows(), None);
        while let Some((_, row)) = rows.next_row().ok()?
            && functions.len() + discriminators.len() < room
        {
            if let Some((start, discriminator @ 1..)) = last
                && start < row.address()
            {
                discriminators.push((start..row.address(), discriminator));
            }
            last = (!row.end_sequence()).then(|| (row.address(), row.discriminator() as u32));
        }
        Some(Self {
            functions: Stretches::sorted(functions),
            discriminators: Stretches::sorted(discriminators),
        })
    }
}
