//! Finds the call frame information (CFI) of an address, in `.eh_frame` or `.debug_frame`.

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use model::ElfAddress;
use object::{Object, ObjectSection};

use super::contents::Contents;
use super::frame_index::{Entry, FrameIndex};
use super::layout::Layout;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Version 1, a 4-byte relative pointer, a 4-byte count and pairs of 4-byte offsets: what all
/// linkers write.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const USUAL_HEADER_BYTES: usize = 12;
const MAX_DEBUG_FRAME_BYTES: u64 = 32 << 20;
const MAX_INDEXED_FUNCTIONS: usize = 1 << 20;
/// A longer description is not that of a real function, and would be slow to run.
const MAX_DESCRIPTION_BYTES: usize = 256 << 10;

pub struct FrameTable<'a> {
    eh_frame: EhFrame<Bytes<'a>>,
    debug_frame: DebugFrame<Bytes<'a>>,
    bases: BaseAddresses,
    /// The linker's pairs of function and description, relative to `header_address`.
    pairs: &'a [[u8; 8]],
    header_address: u64,
    eh_frame_address: u64,
    own_entries: Option<&'a [Entry]>,
    /// Descriptions may be missing, so an address without one proves nothing.
    pub is_damaged: bool,
}

/// The CFI of one function.
pub struct Description<'t, 'a> {
    table: &'t FrameTable<'a>,
    entry: FrameDescriptionEntry<Bytes<'a>>,
    is_in_debug_frame: bool,
}

fn vendor_of(layout: &Layout) -> gimli::Vendor {
    layout.processor.map_or(gimli::Vendor::Default, |processor| processor.abi().cfi_vendor)
}

fn debug_frame_in<'a>(bytes: &'a [u8], layout: &Layout) -> DebugFrame<Bytes<'a>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(vendor_of(layout));
    section
}

impl<'a> FrameTable<'a> {
    pub fn new(contents: &'a Contents, layout: &Layout) -> Self {
        let mut table = Self::of_linker(contents.bytes(), layout);
        let index =
            contents.frame_index.get_or_init(|| table.build_index(contents.bytes(), layout));
        table.debug_frame = debug_frame_in(&index.debug_frame, layout);
        table.own_entries = index.entries.as_deref();
        table.is_damaged |= index.is_damaged;
        table
    }

    fn of_linker(file: &'a [u8], layout: &Layout) -> Self {
        let header_address = layout.eh_frame_hdr.unwrap_or_default().0;
        let bytes_from = |address: Option<ElfAddress>| layout.bytes_from(file, address?);
        let header = bytes_from(layout.eh_frame_hdr).unwrap_or_default();
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
        let parsed = || EhFrameHdr::new(header, LittleEndian).parse(&bases, 8).ok();
        let (eh_frame_address, length) = match &layout.eh_frame {
            Some(range) => (Some(range.start.0), range.end.0 - range.start.0),
            None => (parsed().and_then(|header| header.eh_frame_ptr().direct().ok()), u64::MAX),
        };
        let eh_frame = bytes_from(eh_frame_address.map(ElfAddress)).unwrap_or_default();
        let mut eh_frame =
            EhFrame::new(&eh_frame[..length.min(eh_frame.len() as u64) as usize], LittleEndian);
        eh_frame.set_vendor(vendor_of(layout));
        let pairs = || {
            let count =
                u32::from_le_bytes(*header.strip_prefix(&USUAL_HEADER)?.get(4..)?.first_chunk()?);
            header[USUAL_HEADER_BYTES..].as_chunks().0.get(..count as usize)
        };
        Self {
            eh_frame,
            debug_frame: debug_frame_in(&[], layout),
            bases: bases.clone().set_eh_frame(eh_frame_address.unwrap_or(0)),
            pairs: pairs().unwrap_or_default(),
            header_address,
            eh_frame_address: eh_frame_address.unwrap_or(0),
            own_entries: None,
            is_damaged: layout.eh_frame_hdr.is_some() && eh_frame_address.is_none(),
        }
    }

    fn build_index(&self, file: &[u8], layout: &Layout) -> FrameIndex {
        // Go's own table knows where its runtime changes stacks; the CFI that it writes does not.
        let is_go = layout.go_table(file).is_some();
        let debug_frame = if is_go { Vec::new() } else { debug_frame_of(file).unwrap_or_default() };
        if debug_frame.is_empty() && !self.pairs.is_empty() {
            return FrameIndex::default();
        }
        let mut entries = Vec::new();
        let is_damaged = index_section(&self.eh_frame, &self.bases, false, &mut entries).is_err()
            | index_section(&debug_frame_in(&debug_frame, layout), &self.bases, true, &mut entries)
                .is_err();
        entries.sort_by_key(|entry| entry.start);
        entries.dedup_by_key(|entry| entry.start);
        FrameIndex { entries: Some(entries), debug_frame, is_damaged }
    }

    fn entry(&self, index: usize) -> Option<Entry> {
        if let Some(entries) = self.own_entries {
            return entries.get(index).copied();
        }
        let [start, description] = bytemuck::cast::<_, [i32; 2]>(*self.pairs.get(index)?)
            .map(|offset| self.header_address.wrapping_add_signed(offset.into()));
        let offset = description.wrapping_sub(self.eh_frame_address) as u32;
        Some(Entry { start, offset, is_in_debug_frame: false })
    }

    /// Each function's start and description, in address order, from the last one that starts
    /// at or before `address`. A description that cannot be parsed is absent.
    pub fn functions_from(
        &self,
        address: ElfAddress,
    ) -> impl Iterator<Item = (ElfAddress, Option<Description<'_, 'a>>)> {
        let (mut low, mut high) = (0, self.own_entries.map_or(self.pairs.len(), <[Entry]>::len));
        while low < high {
            let middle = usize::midpoint(low, high);
            if self.entry(middle).is_some_and(|entry| entry.start <= address.0) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        let entries = (low.saturating_sub(1)..).map_while(|index| self.entry(index));
        entries.map(|entry| (ElfAddress(entry.start), self.describe(entry)))
    }

    pub fn function_at(&self, address: ElfAddress) -> Option<Description<'_, 'a>> {
        let (_, description) = self.functions_from(address).next()?;
        description.filter(|description| description.entry.contains(address.0))
    }

    fn describe(&self, entry: Entry) -> Option<Description<'_, 'a>> {
        let Entry { start, offset, is_in_debug_frame } = entry;
        let (offset, bases) = (offset as usize, &self.bases);
        let entry = if is_in_debug_frame {
            self.debug_frame.fde_from_offset(bases, offset.into(), DebugFrame::cie_from_offset)
        } else {
            self.eh_frame.fde_from_offset(bases, offset.into(), EhFrame::cie_from_offset)
        };
        let is_sound = |entry: &FrameDescriptionEntry<_>| {
            entry.initial_address() == start
                && entry.entry_len() + entry.cie().entry_len() <= MAX_DESCRIPTION_BYTES
        };
        Some(Description { table: self, entry: entry.ok().filter(is_sound)?, is_in_debug_frame })
    }
}

impl<'a> Description<'_, 'a> {
    pub fn range(&self) -> std::ops::Range<ElfAddress> {
        ElfAddress(self.entry.initial_address())..ElfAddress(self.entry.end_address())
    }

    pub fn is_signal_trampoline(&self) -> bool {
        self.entry.is_signal_trampoline()
    }

    /// Shows `visit` each row in address order, until it returns false.
    pub fn rows(
        &self,
        context: &mut UnwindContext<usize>,
        mut visit: impl FnMut(&UnwindTableRow<usize>) -> bool,
    ) -> gimli::Result<()> {
        let FrameTable { eh_frame, debug_frame, bases, .. } = self.table;
        let mut rows = if self.is_in_debug_frame {
            self.entry.rows(debug_frame, bases, context)?
        } else {
            self.entry.rows(eh_frame, bases, context)?
        };
        while rows.next_row()?.is_some_and(&mut visit) {}
        Ok(())
    }

    /// What `read` makes of the row that holds `address`.
    pub fn with_row_at<T>(
        &self,
        address: ElfAddress,
        context: &mut UnwindContext<usize>,
        read: impl Fn(&UnwindTableRow<usize>) -> T,
    ) -> Option<T> {
        let mut found = None;
        let _ = self.rows(context, |row| {
            found = row.contains(address.0).then(|| read(row));
            row.end_address() <= address.0
        });
        found
    }

    pub fn expression(&self, expression: &UnwindExpression<usize>) -> Option<&'a [u8]> {
        let FrameTable { eh_frame, debug_frame, .. } = self.table;
        let found = if self.is_in_debug_frame {
            expression.get(debug_frame)
        } else {
            expression.get(eh_frame)
        };
        Some(found.ok()?.0.slice())
    }
}

fn debug_frame_of(file: &[u8]) -> Option<Vec<u8>> {
    let file = object::File::parse(file).ok()?;
    let packed = file.section_by_name(".debug_frame")?.compressed_data().ok()?;
    let fits = packed.uncompressed_size <= MAX_DEBUG_FRAME_BYTES;
    if fits { packed.decompress().ok().map(Into::into) } else { None }
}

fn index_section<'a, Section: UnwindSection<Bytes<'a>>>(
    section: &Section,
    bases: &BaseAddresses,
    is_in_debug_frame: bool,
    entries: &mut Vec<Entry>,
) -> gimli::Result<()> {
    let mut all = section.entries(bases);
    while let Some(entry) = all.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let description = partial.parse(Section::cie_from_offset)?;
        if entries.len() == MAX_INDEXED_FUNCTIONS {
            return Err(gimli::Error::TooManyIterations);
        }
        let start = description.initial_address();
        // The linker leaves discarded functions at address 0.
        if start != 0 && description.len() != 0 {
            entries.push(Entry { start, offset: description.offset() as u32, is_in_debug_frame });
        }
    }
    Ok(())
}
