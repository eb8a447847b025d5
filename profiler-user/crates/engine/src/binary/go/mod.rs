//! Go's own table of functions, `.gopclntab`, which stripping leaves in place.
//! The layout is that of Go 1.18 and later, as `runtime/symtab.go` declares it.

mod module;

use std::borrow::Cow;
use std::ops::Range;

use model::ElfAddress;
use model::text::{MAX_NAME_BYTES, until_nul};

pub use module::GoModule;

const POINTER_BYTES: u8 = 8;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
/// No real code is inlined deeper.
const MAX_INLINED: usize = 128;

/// Word indices in a function's record, `runtime._func`.
const NAME: usize = 1;
const FRAME_SIZES: usize = 4;
const FILES: usize = 5;
const LINES: usize = 6;
const TABLE_COUNT: usize = 7;
const UNIT: usize = 8;
const START_LINE: usize = 9;
/// Among the further tables that follow a record, and among the data that follows those.
const INLINED_INDEX_TABLE: usize = 2;
const INLINED_CALLS_DATA: usize = 3;

/// What differs between versions, in words.
struct Format {
    magic: u32,
    /// A record's last word holds its flags, and how much data it has.
    record_words: usize,
    /// `runtime.inlinedCall`, where the call's site follows the name.
    call_words: usize,
    call_name: usize,
    /// A call's follows its site.
    has_start_lines: bool,
}

/// Of Go 1.18 and of Go 1.20.
static FORMATS: [Format; 2] = [
    Format {
        magic: 0xffff_fff0,
        record_words: 10,
        call_words: 5,
        call_name: 3,
        has_start_lines: false,
    },
    Format {
        magic: 0xffff_fff1,
        record_words: 11,
        call_words: 4,
        call_name: 1,
        has_start_lines: true,
    },
];

fn format_of(header: u64) -> Option<&'static Format> {
    let [.., 0, 0, 1 | 4, POINTER_BYTES] = header.to_le_bytes() else { return None };
    FORMATS.iter().find(|format| format.magic == header as u32)
}

fn is_header(word: u64) -> bool {
    format_of(word).is_some()
}

pub struct GoTable<'a> {
    text_start: u64,
    /// Each function's start and the offset of its record; one more marks the end.
    index: &'a [[u8; 8]],
    records: &'a [u8],
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    function_data: &'a [u8],
    instruction_bytes: u64,
    format: &'static Format,
}

pub struct GoFunction<'t, 'a> {
    table: &'t GoTable<'a>,
    /// It runs on into the next ones.
    record: &'a [u8],
    flags: u8,
    data_count: u8,
    pub range: Range<ElfAddress>,
}

pub struct InlinedCall<'a> {
    pub name: Cow<'a, str>,
    /// An instruction that has the call's file and line, and belongs to the caller.
    pub site: ElfAddress,
    pub start_line: u32,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

fn text(bytes: &[u8], offset: u32) -> Option<Cow<'_, str>> {
    let rest = bytes.get(offset as usize..)?;
    Some(String::from_utf8_lossy(until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)])))
}

impl<'a> GoTable<'a> {
    fn parse(bytes: &'a [u8], text_start: ElfAddress, function_data: &'a [u8]) -> Option<Self> {
        let format = format_of(u64::from_le_bytes(*bytes.first_chunk()?))?;
        let field =
            |index: usize| bytes.as_chunks().0.get(index + 1).copied().map(u64::from_le_bytes);
        let part = |index| bytes.get(usize::try_from(field(index)?).ok()?..);
        let records = part(7)?;
        let count = usize::try_from(field(0)?).ok().filter(|&count| count < records.len())?;
        Some(Self {
            text_start: text_start.0,
            index: records.as_chunks().0.get(..=count)?,
            records,
            names: part(3)?,
            units: part(4)?,
            files: part(5)?,
            values: part(6)?,
            function_data,
            instruction_bytes: bytes[6].into(),
            format,
        })
    }

    fn start(&self, entry: &[u8; 8]) -> ElfAddress {
        ElfAddress(self.text_start.saturating_add(word(entry, 0).unwrap_or(0).into()))
    }

    pub fn text(&self) -> Range<ElfAddress> {
        self.start(&self.index[0])..self.start(&self.index[self.index.len() - 1])
    }

    /// In address order, from the last function that starts at or before `address`.
    pub fn functions_from(&self, address: ElfAddress) -> impl Iterator<Item = GoFunction<'_, 'a>> {
        let first =
            self.index.partition_point(|entry| self.start(entry) <= address).saturating_sub(1);
        // C code that Go's linker has taken in can have several names for one address.
        let pairs = self.index[first..].windows(2).filter(|pair| pair[0][..4] != pair[1][..4]);
        pairs.map_while(|pair| {
            let record = self.records.get(word(&pair[0], 1)? as usize..)?;
            let [_, flags, _, data_count] =
                word(record, self.format.record_words - 1)?.to_le_bytes();
            let range = self.start(&pair[0])..self.start(&pair[1]);
            let function = GoFunction { table: self, record, flags, data_count, range };
            (!function.range.is_empty()).then_some(function)
        })
    }

    pub fn function_at(&self, address: ElfAddress) -> Option<GoFunction<'_, 'a>> {
        self.functions_from(address).next().filter(|function| function.range.contains(&address))
    }

    /// Of the runtime, whose functions come early.
    pub fn function_named(&self, name: &str) -> Option<GoFunction<'_, 'a>> {
        /// Thrice what the runtime and all that it imports have.
        const EARLY: usize = 1 << 13;
        let is_it = |function: &GoFunction| {
            let text =
                word(function.record, NAME).and_then(|offset| self.names.get(offset as usize..));
            text.and_then(|text| text.strip_prefix(name.as_bytes()))
                .is_some_and(|rest| rest.first() == Some(&0))
        };
        self.functions_from(self.text().start).take(EARLY).find(is_it)
    }

    pub fn has_inlined_calls(&self) -> bool {
        !self.function_data.is_empty()
    }

    /// Whether the first inlined calls make sense, as they do not if the data is sought elsewhere.
    fn has_sound_inlined_calls(&self) -> bool {
        const FUNCTIONS: usize = 1024;
        const CALLS: usize = 32;
        let calls = self.functions_from(self.text().start).take(FUNCTIONS).filter_map(|function| {
            let mut indices = function.values(function.inlined_field()?).take(CALLS);
            let index = indices.find_map(|(_, index)| u32::try_from(index).ok())?;
            Some(function.inlined_call(index).map(|call| call.name))
        });
        let names: Option<Vec<_>> = calls.take(CALLS).collect();
        // Zeros pass for calls of the first function.
        names.is_some_and(|names| names.iter().any(|name| *name != names[0]))
    }
}

impl<'a> GoFunction<'_, 'a> {
    pub fn name(&self) -> Option<Cow<'a, str>> {
        text(self.table.names, word(self.record, NAME)?)
    }

    /// 0 before Go 1.20.
    pub fn start_line(&self) -> u32 {
        if self.table.format.has_start_lines {
            word(self.record, START_LINE).unwrap_or(0)
        } else {
            0
        }
    }

    /// Go's own linker also lists the C functions that it links, by their names alone.
    pub fn is_go(&self) -> bool {
        self.frame_sizes().next().is_some()
    }

    /// Go's own tracebacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.flags & FLAG_TOP_FRAME != 0
    }

    pub fn switches_stacks(&self) -> bool {
        self.flags & FLAG_WRITES_SP != 0
    }

    /// How far the stack pointer is below the return address, over each stretch of code.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<ElfAddress>, i32)> {
        self.values(FRAME_SIZES)
    }

    /// Of the innermost function that is inlined there.
    pub fn source_at(&self, address: ElfAddress) -> Option<(Cow<'a, str>, u32)> {
        let file = word(self.record, UNIT)?.checked_add(self.value_at(FILES, address)?)?;
        let file = word(self.table.units, file as usize)?;
        Some((text(self.table.files, file)?, self.value_at(LINES, address)?))
    }

    /// Innermost first.
    pub fn inlined_at(&self, address: ElfAddress) -> impl Iterator<Item = InlinedCall<'a>> {
        let call_at = |address| self.inlined_call(self.value_at(self.inlined_field()?, address)?);
        std::iter::successors(call_at(address), move |call| call_at(call.site)).take(MAX_INLINED)
    }

    /// Of the table that says which inlined call an instruction belongs to.
    fn inlined_field(&self) -> Option<usize> {
        (word(self.record, TABLE_COUNT)? as usize > INLINED_INDEX_TABLE)
            .then_some(self.table.format.record_words + INLINED_INDEX_TABLE)
    }

    fn inlined_call(&self, index: u32) -> Option<InlinedCall<'a>> {
        let GoTable { format, function_data, names, .. } = self.table;
        if usize::from(self.data_count) <= INLINED_CALLS_DATA {
            return None;
        }
        let data = format.record_words + word(self.record, TABLE_COUNT)? as usize;
        let calls = function_data.get(word(self.record, data + INLINED_CALLS_DATA)? as usize..)?;
        let name_field = index as usize * format.call_words + format.call_name;
        let (name, site) = (word(calls, name_field)?, word(calls, name_field + 1)?);
        let site = ElfAddress(self.range.start.0.checked_add(site.into())?);
        let starts_name = name == 0 || names.get(name as usize - 1) == Some(&0);
        if !starts_name || !self.range.contains(&site) {
            return None;
        }
        let start_line = if format.has_start_lines { word(calls, name_field + 2)? } else { 0 };
        Some(InlinedCall { name: text(names, name)?, site, start_line })
    }

    /// Absent where it is negative.
    fn value_at(&self, field: usize, address: ElfAddress) -> Option<u32> {
        self.values(field).find(|(range, _)| range.contains(&address))?.1.try_into().ok()
    }

    /// A table is pairs of varints: a zigzag change of the value, and a length of code.
    fn values(&self, field: usize) -> impl Iterator<Item = (Range<ElfAddress>, i32)> {
        let offset = word(self.record, field).filter(|&offset| offset != 0);
        let mut bytes =
            offset.and_then(|offset| self.table.values.get(offset as usize..)).unwrap_or_default();
        let (mut start, mut value) = (self.range.start, -1i32);
        std::iter::from_fn(move || {
            let mut next = || u32::try_from(prost::encoding::decode_varint(&mut bytes).ok()?).ok();
            let change = next().filter(|&change| {
                start < self.range.end && (change != 0 || start == self.range.start)
            })?;
            let length = next().filter(|&length| length != 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let length = u64::from(length) * self.table.instruction_bytes;
            let end = ElfAddress(start.0.saturating_add(length)).min(self.range.end);
            Some((std::mem::replace(&mut start, end)..end, value))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_table_gives_only_stretches_inside_their_functions(fields in any::<[u8; 8]>(), body in prop::collection::vec(prop_oneof![4 => Just(0), 1 => any::<u8>()], 300)) {
            let mut bytes = [FORMATS[1].magic.to_le_bytes(), [0, 0, 1, 8]].concat();
            bytes.extend(fields.iter().enumerate().flat_map(|(index, &field)| u64::from(if index == 0 { field % 8 } else { field }).to_le_bytes()));
            bytes.extend(body);
            let Some(table) = GoTable::parse(&bytes, ElfAddress(1), &bytes) else { return Ok(()) };
            for function in table.functions_from(table.text().start) {
                let _ = (function.name(), function.source_at(function.range.start), function.is_top_frame());
                prop_assert!(function.inlined_at(function.range.start).all(|call| function.range.contains(&call.site)));
                prop_assert!(function.frame_sizes().all(|(range, _)| function.range.start <= range.start && range.end <= function.range.end));
            }
        }
    }
}
