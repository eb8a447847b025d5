//! Between a file's offsets and its addresses.

use std::ops::Range;

use model::{ElfAddress, FileOffset};

use crate::arch::Code;

#[derive(Clone, Debug)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub file_bytes: u64,
    pub is_executable: bool,
    pub is_writable: bool,
}

impl Segment {
    fn first_page(&self) -> u64 {
        self.offset & !(rustix::param::page_size() as u64 - 1)
    }

    fn addresses(&self) -> Range<ElfAddress> {
        ElfAddress(self.address)..ElfAddress(self.address.saturating_add(self.file_bytes))
    }

    fn address_of(&self, offset: FileOffset) -> ElfAddress {
        ElfAddress(self.address.wrapping_sub(self.offset).wrapping_add(offset.0))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Segments(pub(super) Vec<Segment>);

impl Segments {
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
        self.0.iter().filter(move |segment| {
            (segment.first_page()..segment.offset.saturating_add(segment.file_bytes))
                .contains(&offset.0)
        })
    }

    /// The addresses and file offset of each segment that holds no code.
    pub fn data_segments(&self) -> impl Iterator<Item = (Range<ElfAddress>, FileOffset)> {
        let data = self.0.iter().filter(|segment| !segment.is_executable);
        data.map(|segment| (segment.addresses(), FileOffset(segment.offset)))
    }

    /// The executable segments.
    pub fn code(&self) -> impl Iterator<Item = Range<ElfAddress>> {
        self.0.iter().filter(|segment| segment.is_executable).map(Segment::addresses)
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

    /// The same, where no process can have changed them.
    pub fn constants_from<'a>(&self, file: &'a [u8], address: ElfAddress) -> Option<&'a [u8]> {
        self.segment_of(address).filter(|(segment, _)| !segment.is_writable)?;
        self.bytes_from(file, address)
    }

    /// The start and the end of the segments that come before the first that can be written.
    pub fn constants(&self) -> [u64; 2] {
        let constant =
            self.0.iter().take_while(|segment| !segment.is_writable).map(Segment::addresses);
        constant
            .reduce(|first, last| first.start..last.end)
            .map_or([0; 2], |it| [it.start.0, it.end.0])
    }

    pub fn code_of<'a>(&self, file: &'a [u8], range: &Range<ElfAddress>) -> Option<Code<'a>> {
        let bytes =
            self.bytes_from(file, range.start)?.get(..(range.end.0 - range.start.0) as usize)?;
        Some(Code { address: range.start.0, bytes })
    }

    fn segment_of(&self, address: ElfAddress) -> Option<(&Segment, u64)> {
        self.0.iter().find_map(|segment| {
            let within = address.0.checked_sub(segment.address)?;
            (within < segment.file_bytes).then_some((segment, within))
        })
    }
}
