//! Where things are in an ELF file. Small enough to keep after the file is closed.

use std::ops::Range;

use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSection, elf};

use super::go::GoModule;
use crate::address::{ElfAddress, FileOffset};
use crate::arch::Code;

const MAX_SEGMENTS: usize = 256;
const MAX_BUILD_ID_BYTES: usize = 64;

#[derive(Clone, Debug)]
struct Segment {
    offset: u64,
    address: u64,
    file_bytes: u64,
    is_executable: bool,
}

impl Segment {
    fn first_page(&self) -> u64 {
        self.offset & !(rustix::param::page_size() as u64 - 1)
    }

    fn address_of(&self, offset: FileOffset) -> ElfAddress {
        ElfAddress(self.address.wrapping_sub(self.offset).wrapping_add(offset.0))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    segments: Vec<Segment>,
    pub is_64_bit: bool,
    /// Where a process starts, if the file is a program or a dynamic loader.
    pub entry: Option<ElfAddress>,
    pub build_id: Vec<u8>,
    pub eh_frame_hdr: Option<ElfAddress>,
    pub eh_frame: Option<Range<ElfAddress>>,
    /// The size of the file's own DWARF, unpacked.
    pub debug_bytes: u64,
    /// Each section of stubs, and whether it starts with the lazy binder's entry.
    pub plts: Vec<(Range<ElfAddress>, bool)>,
    go: Option<GoModule>,
}

impl Layout {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match object::FileKind::parse(bytes).ok()? {
            object::FileKind::Elf64 => Self::parse_as::<elf::FileHeader64<Endianness>>(bytes),
            object::FileKind::Elf32 => Self::parse_as::<elf::FileHeader32<Endianness>>(bytes),
            _ => None,
        }
    }

    fn parse_as<Header: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<Self> {
        let header = Header::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        let mut layout = Self { is_64_bit: header.is_type_64(), ..Self::default() };
        let (mut has_interpreter, mut needs_libraries) = (false, false);
        for segment in header.program_headers(endian, bytes).ok()?.iter().take(MAX_SEGMENTS) {
            let address = segment.p_vaddr(endian).into();
            match segment.p_type(endian) {
                elf::PT_LOAD => layout.segments.push(Segment {
                    offset: segment.p_offset(endian).into(),
                    address,
                    file_bytes: segment.p_filesz(endian).into(),
                    is_executable: segment.p_flags(endian) & elf::PF_X != 0,
                }),
                elf::PT_GNU_EH_FRAME => layout.eh_frame_hdr = Some(ElfAddress(address)),
                elf::PT_INTERP => has_interpreter = true,
                elf::PT_DYNAMIC => {
                    use object::read::elf::Dyn;
                    let entries = segment.dynamic(endian, bytes).ok().flatten().unwrap_or_default();
                    needs_libraries =
                        entries.iter().any(|entry| entry.d_tag(endian).into() == elf::DT_NEEDED);
                }
                _ => {}
            }
        }
        // Old linkers give plain libraries an entry point too.
        let entry = header.e_entry(endian).into();
        layout.entry =
            (entry != 0 && (has_interpreter || !needs_libraries)).then_some(ElfAddress(entry));

        // A program runs without section headers, so damaged ones cost only what they describe.
        if let Ok(file) = ElfFile::<Header>::parse(bytes) {
            layout.build_id = file
                .build_id()
                .ok()
                .flatten()
                .filter(|id| id.len() <= MAX_BUILD_ID_BYTES)
                .unwrap_or_default()
                .into();
            let range = |name| {
                let section = file.section_by_name(name)?;
                Some(
                    ElfAddress(section.address())
                        ..ElfAddress(section.address().checked_add(section.size())?),
                )
            };
            layout.eh_frame = range(".eh_frame");
            let plts = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter();
            layout.plts = plts
                .filter_map(|name| Some((range(name)?, name == ".plt" && needs_libraries)))
                .collect();
            layout.go = GoModule::find(&file, bytes, &layout);
            let is_dwarf = |name: &str| {
                (name.starts_with(".debug_") || name.starts_with(".zdebug_"))
                    && !name.ends_with("_frame")
            };
            let dwarf = file.sections().filter(|section| section.name().is_ok_and(is_dwarf));
            let sizes = dwarf.map(|section| {
                section.compressed_file_range().map_or(u64::MAX, |range| range.uncompressed_size)
            });
            layout.debug_bytes = sizes.fold(0, u64::saturating_add);
        }
        Some(layout)
    }

    /// The address at which an executable mapping that starts at `offset` begins.
    ///
    /// lld and mold pack segments, so that one page of the file can belong to several.
    pub fn address_of_mapping(&self, offset: FileOffset) -> Option<ElfAddress> {
        let segment = self
            .segments_mapped_at(offset)
            .max_by_key(|segment| (segment.is_executable, segment.first_page() == offset.0))?;
        Some(segment.address_of(offset))
    }

    /// Each address at which a mapping of any kind that starts at `offset` may begin.
    pub fn addresses_of_mapping(&self, offset: FileOffset) -> impl Iterator<Item = ElfAddress> {
        self.segments_mapped_at(offset).map(move |segment| segment.address_of(offset))
    }

    fn segments_mapped_at(&self, offset: FileOffset) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(move |segment| {
            (segment.first_page()..segment.offset.saturating_add(segment.file_bytes))
                .contains(&offset.0)
        })
    }

    /// The addresses and file offset of each segment that holds no code.
    pub fn data_segments(&self) -> impl Iterator<Item = (Range<ElfAddress>, FileOffset)> {
        self.segments.iter().filter(|segment| !segment.is_executable).map(|segment| {
            let end = segment.address.saturating_add(segment.file_bytes);
            (ElfAddress(segment.address)..ElfAddress(end), FileOffset(segment.offset))
        })
    }

    /// The executable segments.
    pub fn code(&self) -> impl Iterator<Item = Range<ElfAddress>> {
        let executable = self.segments.iter().filter(|segment| segment.is_executable);
        executable.map(|segment| {
            ElfAddress(segment.address)
                ..ElfAddress(segment.address.saturating_add(segment.file_bytes))
        })
    }

    pub fn go_table<'a>(&self, file: &'a [u8]) -> Option<super::GoTable<'a>> {
        self.go?.table(file, self)
    }

    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        let (segment, within) = self.segment_of(address)?;
        segment.offset.checked_add(within).map(FileOffset)
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_from<'a>(&self, file: &'a [u8], address: ElfAddress) -> Option<&'a [u8]> {
        let (segment, within) = self.segment_of(address)?;
        let end = segment.offset.checked_add(segment.file_bytes)?.min(file.len() as u64);
        file.get(segment.offset.checked_add(within)? as usize..end as usize)
    }

    pub fn code_of<'a>(&self, file: &'a [u8], range: &Range<ElfAddress>) -> Option<Code<'a>> {
        let bytes =
            self.bytes_from(file, range.start)?.get(..(range.end.0 - range.start.0) as usize)?;
        Some(Code { address: range.start.0, bytes })
    }

    fn segment_of(&self, address: ElfAddress) -> Option<(&Segment, u64)> {
        self.segments.iter().find_map(|segment| {
            Some((
                segment,
                address
                    .0
                    .checked_sub(segment.address)
                    .filter(|&within| within < segment.file_bytes)?,
            ))
        })
    }
}
