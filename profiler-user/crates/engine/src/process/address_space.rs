//! A process's executable mappings.

use std::ops::Range;
use std::sync::Arc;

use model::{Backing, ElfAddress, FileOffset, ProcessAddress, Region};

use crate::binary::Binary;

/// The kernel's default limit on mappings of all kinds.
const MAX_MAPPINGS: usize = 65_530;

#[derive(Clone, Debug)]
pub enum Code {
    Anonymous,
    File(Arc<Binary>),
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<ProcessAddress>,
    pub offset: FileOffset,
    pub code: Code,
    /// When it appeared; 0 when that is unknown.
    pub since_ns: u64,
    /// The kernel's mapping lists up to this generation had other code here.
    pub stale_generation: u32,
    /// Other memory holds the file's code.
    pub is_copy: bool,
    /// No file backs it, and yet it is not private.
    pub is_shared: bool,
}

impl Mapping {
    pub fn new(region: &Region, code: Code, since_ns: u64) -> Self {
        Self {
            range: region.start..region.end,
            offset: region.offset,
            code,
            since_ns,
            stale_generation: 0,
            is_copy: false,
            is_shared: region.backing == Backing::Shared,
        }
    }

    pub fn binary(&self) -> Option<&Arc<Binary>> {
        match &self.code {
            Code::File(binary) => Some(binary),
            Code::Anonymous => None,
        }
    }

    /// The mapping's first byte in its file's own layout.
    pub fn elf_start(&self) -> Option<ElfAddress> {
        self.binary()?.layout()?.address_of_mapping(self.offset)
    }

    /// By how much its file's addresses are moved.
    pub fn bias(&self) -> Option<u64> {
        Some(self.range.start.0.wrapping_sub(self.elf_start()?.0))
    }

    pub fn bytes(&self) -> u64 {
        self.distance_to(self.range.end)
    }

    pub fn distance_to(&self, address: ProcessAddress) -> u64 {
        address.0.wrapping_sub(self.range.start.0)
    }

    /// Whether both put the same code at the addresses that they share.
    fn agrees_with(&self, other: &Self) -> bool {
        let bias = |mapping: &Self| mapping.range.start.0.wrapping_sub(mapping.offset.0);
        match (&self.code, &other.code) {
            (Code::Anonymous, Code::Anonymous) => true,
            (Code::File(ours), Code::File(theirs)) => {
                ours.id == theirs.id && bias(self) == bias(other)
            }
            _ => false,
        }
    }

    pub(super) fn part(&self, range: Range<ProcessAddress>) -> Option<Self> {
        let offset = FileOffset(self.offset.0.wrapping_add(self.distance_to(range.start)));
        (!range.is_empty()).then(|| Self { range, offset, ..self.clone() })
    }
}

/// Sorted, with no overlaps. A forked child shares it until one of the two maps something.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    mappings: Arc<Vec<Mapping>>,
    has_stale_ranges: bool,
}

impl AddressSpace {
    pub fn find(&self, address: ProcessAddress) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.start <= address)
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    pub fn end(&self) -> ProcessAddress {
        self.mappings.last().map(|last| last.range.end).unwrap_or_default()
    }

    /// Its part of the mappings that it shares with its relatives.
    pub fn own_mappings(&self) -> usize {
        self.mappings.len() / Arc::strong_count(&self.mappings)
    }

    /// For a mapping whose file has been found at last.
    pub fn set_code(&mut self, start: ProcessAddress, code: Code) {
        if let Ok(index) = self.mappings.binary_search_by_key(&start, |it| it.range.start) {
            Arc::make_mut(&mut self.mappings)[index].code = code;
        }
    }

    pub fn has_stale_ranges(&self) -> bool {
        self.has_stale_ranges
    }

    fn under(&self, mapping: &Mapping) -> Range<usize> {
        let first = self.mappings.partition_point(|old| old.range.end <= mapping.range.start);
        first..self.mappings.partition_point(|old| old.range.start < mapping.range.end).max(first)
    }

    pub fn has_other_file_under(&self, mapping: &Mapping) -> bool {
        let mut old = self.mappings[self.under(mapping)].iter();
        old.any(|old| old.binary().is_some() && !old.agrees_with(mapping))
    }

    /// Puts `mapping` over whatever was there, and returns whether that was other code.
    /// `taught_generation` is that of the kernel's list, if the list covers part of the range.
    pub fn insert(&mut self, mut mapping: Mapping, taught_generation: Option<u32>) -> bool {
        let overlapped = self.under(&mapping);
        let old = &self.mappings[overlapped.clone()];
        let replaces_code = old.iter().any(|old| !old.agrees_with(&mapping));
        let is_known = matches!(old, [old] if !replaces_code && old.is_copy == mapping.is_copy && old.range.start <= mapping.range.start && mapping.range.end <= old.range.end);
        let is_full = self.mappings.len() >= MAX_MAPPINGS;
        if is_known || mapping.range.is_empty() || (old.is_empty() && is_full) {
            return false;
        }
        let inherited = old.iter().map(|old| old.stale_generation);
        let replaced = if replaces_code { taught_generation } else { None };
        mapping.stale_generation = inherited.chain(replaced).max().unwrap_or(0);
        self.has_stale_ranges |= mapping.stale_generation != 0;
        if !replaces_code {
            mapping.since_ns = old.iter().map(|old| old.since_ns).fold(mapping.since_ns, u64::min);
        }
        let (mut before, mut after) = (None, None);
        if !is_full {
            before = old.first().and_then(|old| old.part(old.range.start..mapping.range.start));
            after = old.last().and_then(|old| old.part(mapping.range.end..old.range.end));
        }
        Arc::make_mut(&mut self.mappings)
            .splice(overlapped, [before, Some(mapping), after].into_iter().flatten());
        replaces_code
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(mappings in prop::collection::vec((0..40u64, 0..12u64, 0..4usize, 0..3u64), 0..24)) {
            let open = || Arc::new(Binary::open("/proc/self/exe".as_ref()).unwrap());
            let binaries = [open(), open(), open(), open()];
            let (mut space, mut expected) = (AddressSpace::default(), [None; 52]);
            for (start, length, file, offset) in mappings {
                let region = Region { start: ProcessAddress(start), end: ProcessAddress(start + length), offset: FileOffset(offset), backing: Backing::Anonymous };
                space.insert(Mapping::new(&region, Code::File(binaries[file].clone()), 0), None);
                (0..length).for_each(|byte| expected[(start + byte) as usize] = Some((binaries[file].id, offset + byte)));
            }
            for (address, expected) in (0..).map(ProcessAddress).zip(expected) {
                let found = space.find(address).map(|mapping| (mapping.binary().unwrap().id, mapping.offset.0 + mapping.distance_to(address)));
                prop_assert_eq!(found, expected);
            }
        }
    }
}
