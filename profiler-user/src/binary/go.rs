//! Go's own table of functions, `.gopclntab`, which stripping leaves in place.
//! The layout is that of Go 1.18 and later, as `runtime/symtab.go` declares it.

use std::ops::Range;

use crate::address::ElfAddress;
use crate::text::{MAX_NAME_BYTES, until_nul};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const POINTER_BYTES: u8 = 8;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

pub struct GoTable<'a> {
    text_start: u64,
    /// Each function's start and the offset of its record; one more marks the end.
    index: &'a [[u8; 8]],
    records: &'a [u8],
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    instruction_bytes: u64,
    flag_offset: usize,
}

pub struct GoFunction<'t, 'a> {
    table: &'t GoTable<'a>,
    record: &'a [u8],
    pub range: Range<ElfAddress>,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

fn text(bytes: &[u8], offset: u32) -> Option<std::borrow::Cow<'_, str>> {
    let rest = bytes.get(offset as usize..)?;
    Some(String::from_utf8_lossy(until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)])))
}

impl<'a> GoTable<'a> {
    /// `own_text_start` serves where the header's has been left to a relocation.
    pub fn parse(bytes: &'a [u8], own_text_start: Option<ElfAddress>) -> Option<Self> {
        let flag_offset = match (word(bytes, 0)?, *bytes.get(7)?) {
            (MAGIC_1_18, POINTER_BYTES) => 37,
            (MAGIC_1_20, POINTER_BYTES) => 41,
            _ => return None,
        };
        let field =
            |index: usize| bytes.as_chunks().0.get(index + 1).copied().map(u64::from_le_bytes);
        let part = |index| bytes.get(usize::try_from(field(index)?).ok()?..);
        let records = part(7)?;
        Some(Self {
            text_start: field(2)
                .filter(|&start| start != 0)
                .or(own_text_start.map(|start| start.0))?,
            index: records
                .as_chunks()
                .0
                .get(..=usize::try_from(field(0)?).ok().filter(|&count| count < records.len())?)?,
            records,
            names: part(3)?,
            units: part(4)?,
            files: part(5)?,
            values: part(6)?,
            instruction_bytes: bytes[6].max(1).into(),
            flag_offset,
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
        self.index[first..].windows(2).map_while(|pair| {
            let record =
                self.records.get(word(&pair[0], 1)? as usize..)?.get(..=self.flag_offset)?;
            Some(GoFunction {
                table: self,
                record,
                range: self.start(&pair[0])..self.start(&pair[1]),
            })
            .filter(|function| !function.range.is_empty())
        })
    }

    pub fn function_at(&self, address: ElfAddress) -> Option<GoFunction<'_, 'a>> {
        self.functions_from(address).next().filter(|function| function.range.contains(&address))
    }
}

impl<'a> GoFunction<'_, 'a> {
    pub fn name(&self) -> Option<std::borrow::Cow<'a, str>> {
        text(self.table.names, word(self.record, 1)?)
    }

    /// Go's own tracebacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.record[self.table.flag_offset] & FLAG_TOP_FRAME != 0
    }

    pub fn switches_stacks(&self) -> bool {
        self.record[self.table.flag_offset] & FLAG_WRITES_SP != 0
    }

    /// How far the stack pointer is below the return address, over each stretch of code.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<ElfAddress>, i32)> {
        self.values(4)
    }

    pub fn source_at(&self, address: ElfAddress) -> Option<(std::borrow::Cow<'a, str>, u32)> {
        let value = |field| {
            u32::try_from(self.values(field).find(|(range, _)| range.contains(&address))?.1).ok()
        };
        let file = word(self.table.units, word(self.record, 8)?.checked_add(value(5)?)? as usize)?;
        Some((text(self.table.files, file)?, value(6)?))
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
            let end = ElfAddress(
                start.0.saturating_add(u64::from(length) * self.table.instruction_bytes),
            )
            .min(self.range.end);
            Some((std::mem::replace(&mut start, end)..end, value))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_table_gives_only_stretches_inside_their_functions(fields in any::<[u8; 8]>(), body in prop::collection::vec(prop_oneof![4 => Just(0), 1 => any::<u8>()], 300)) {
            let mut bytes = [MAGIC_1_20.to_le_bytes(), [0, 0, 1, 8]].concat();
            bytes.extend(fields.iter().enumerate().flat_map(|(index, &field)| u64::from(if index == 0 { field % 8 } else { field }).to_le_bytes()));
            bytes.extend(body);
            let Some(table) = GoTable::parse(&bytes, Some(ElfAddress(1))) else { return Ok(()) };
            for function in table.functions_from(table.text().start) {
                let _ = (function.name(), function.source_at(function.range.start), function.is_top_frame());
                prop_assert!(function.frame_sizes().all(|(range, _)| function.range.start <= range.start && range.end <= function.range.end));
            }
        }
    }
}
