//! Where things are in an ELF file. Small enough to keep after the file is closed.

use std::ops::Range;

use model::ElfAddress;
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSection, elf};

use super::go::GoModule;
use super::segments::{Segment, Segments};
use crate::arch::{PROCESSORS, Processor};

const MAX_SEGMENTS: usize = 256;
const MAX_BUILD_ID_BYTES: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    segments: Segments,
    /// Absent for one that we cannot unwind, and for 32 bits.
    pub processor: Option<&'static dyn Processor>,
    pub is_64_bit: bool,
    /// Where a process starts, if the file is a program or a dynamic loader.
    pub entry: Option<ElfAddress>,
    pub build_id: Vec<u8>,
    /// The part of Go's own build ID that follows the code. Before 1.24 it writes no other.
    pub go_content_id: String,
    pub eh_frame_hdr: Option<ElfAddress>,
    pub eh_frame: Option<Range<ElfAddress>>,
    /// The size of the file's own DWARF, unpacked.
    pub debug_bytes: u64,
    /// Each section of stubs, and whether it starts with the lazy binder's entry.
    pub plts: Vec<(Range<ElfAddress>, bool)>,
    pub go: Option<GoModule>,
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
        layout.processor = PROCESSORS.into_iter().find(|processor| {
            layout.is_64_bit && processor.abi().elf_machine == header.e_machine(endian)
        });
        let (mut has_interpreter, mut needs_libraries) = (false, false);
        for segment in header.program_headers(endian, bytes).ok()?.iter().take(MAX_SEGMENTS) {
            let address = segment.p_vaddr(endian).into();
            match segment.p_type(endian) {
                elf::PT_LOAD => layout.segments.0.push(Segment {
                    offset: segment.p_offset(endian).into(),
                    address,
                    file_bytes: segment.p_filesz(endian).into(),
                    is_executable: segment.p_flags(endian) & elf::PF_X != 0,
                    is_writable: segment.p_flags(endian) & elf::PF_W != 0,
                }),
                elf::PT_GNU_EH_FRAME => layout.eh_frame_hdr = Some(ElfAddress(address)),
                elf::PT_INTERP => has_interpreter = true,
                elf::PT_DYNAMIC => {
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
            let build_id = file.build_id().ok().flatten();
            layout.build_id =
                build_id.filter(|id| id.len() <= MAX_BUILD_ID_BYTES).unwrap_or_default().into();
            let note = file.section_by_name(".note.go.buildid").and_then(|it| it.data().ok());
            layout.go_content_id = note.and_then(go_content_id).unwrap_or_default().into();
            let range = |name| {
                let section = file.section_by_name(name)?;
                let end = section.address().checked_add(section.size())?;
                Some(ElfAddress(section.address())..ElfAddress(end))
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

    pub fn go_table<'a>(&self, file: &'a [u8]) -> Option<super::go::GoTable<'a>> {
        self.go?.table(file, self)
    }

    pub fn is_for(&self, processor: &dyn Processor) -> bool {
        self.processor.is_some_and(|own| own.abi().name == processor.abi().name)
    }
}

/// The note's text is hashes with `/` between them.
fn go_content_id(note: &[u8]) -> Option<&str> {
    const HEADER_BYTES: usize = 16;
    let text = str::from_utf8(model::text::until_nul(note.get(HEADER_BYTES..)?)).ok()?;
    text.rsplit_once('/').map(|(_, id)| id).filter(|id| id.len() <= MAX_BUILD_ID_BYTES)
}

impl std::ops::Deref for Layout {
    type Target = Segments;

    fn deref(&self) -> &Segments {
        &self.segments
    }
}
