//! From an address to the method whose code is there, through the runtime's own maps.

use std::ops::Range;

use pilotlight_ebpf::go::Words;

use super::layout::{Layout, Offsets, Root};
use crate::runtime::outside::Pages;
use crate::runtime::search::last_where;

/// Of one method: its body, and each `catch` and `finally`.
const MAX_PARTS: u64 = 1024;
const PART_BYTES: u64 = 12;

/// Bits of a section's flags.
const IS_COLLECTIBLE: u64 = 1;
const IS_HEAP: u64 = 2;
const IS_OF_STUBS: u64 = 4;

/// A part of a method that has a frame of its own.
pub struct Part {
    pub code: Range<u64>,
    pub unwind_codes: u64,
    /// The address of its `MethodDesc`, where that is known.
    pub method: Option<u64>,
    pub is_collectible: bool,
}

pub struct CodeMap<'a> {
    top: u64,
    offsets: &'a Offsets,
    pages: &'a Pages,
}

impl<'a> CodeMap<'a> {
    pub fn new(layout: &'a Layout, bias: u64, pages: &'a Pages) -> Self {
        const DESCRIPTOR_POINTERS: u16 = 32;
        let top = match layout.root {
            Root::Table(table) => pages.word(table.wrapping_add(bias)),
            Root::Descriptor(descriptor, place) => {
                let pointers = pages.field(descriptor.wrapping_add(bias), DESCRIPTOR_POINTERS);
                pages.word(pointers.wrapping_add(place.wrapping_mul(8)))
            }
        };
        Self { top, offsets: &layout.offsets, pages }
    }

    /// Five levels of 256 entries lead to a list. The low bit of a link is a flag.
    fn section(&self, address: u64) -> Option<u64> {
        const MAX_FRAGMENTS: usize = 64;
        let down = |level: u64, shift: u32| {
            self.pages.word(level.wrapping_add(8 * (address >> shift & 0xff))) & !1
        };
        let first = self.pages.words([49, 41, 33, 25, 17].into_iter().fold(self.top, down));
        let next = |&[next, ..]: &[u64; 4]| self.pages.words(next & !1);
        let mut fragments = std::iter::successors(first, next).take(MAX_FRAGMENTS);
        fragments
            .find(|&[_, start, end, _]| (start..end).contains(&address))
            .map(|[.., section]| section)
    }

    /// Absent in a stub.
    pub fn part(&self, address: u64) -> Option<Part> {
        let section = self.section(address)?;
        let (base, flags) =
            (self.pages.word(section), self.pages.field(section, self.offsets.section_flags));
        let part = match flags & (IS_HEAP | IS_OF_STUBS) {
            0 => self.precompiled(
                self.pages.field(section, self.offsets.section_module),
                base,
                address,
            ),
            IS_HEAP => {
                self.compiled(self.pages.field(section, self.offsets.section_heap), base, address)
            }
            _ => None,
        };
        Some(Part { is_collectible: flags & IS_COLLECTIBLE != 0, ..part? })
    }

    fn part_in(&self, parts: u64, index: u64, base: u64) -> Option<Part> {
        let offsets: [u32; 3] = self.pages.value(parts.wrapping_add(index * PART_BYTES))?;
        let [start, end, unwind_codes] = offsets.map(|offset| base.wrapping_add(offset.into()));
        Some(Part { code: start..end, unwind_codes, method: None, is_collectible: false })
    }

    fn count(&self, structure: u64, offset: u16) -> u64 {
        self.pages.field(structure, offset) & 0xffff_ffff
    }

    fn compiled(&self, heap: u64, base: u64, address: u64) -> Option<Part> {
        let Self { pages, offsets, .. } = *self;
        let (map, map_base) =
            (pages.field(heap, offsets.heap_map), pages.field(heap, offsets.heap_base));
        let entry = |index: u64| pages.value(map.wrapping_add(4 * index));
        let start = map_base.wrapping_add(method_start(address.checked_sub(map_base)?, entry)?);
        // A stub has a small number here.
        let header = pages.word(start.wrapping_sub(8));
        let parts = header.wrapping_add(offsets.header_parts.into());
        let indices = 0..self.count(header, offsets.header_part_count).min(MAX_PARTS);
        let part = indices
            .map_while(|it| self.part_in(parts, it, base))
            .find(|it| it.code.contains(&address))?;
        Some(Part { method: Some(pages.field(header, offsets.header_method)), ..part })
    }

    fn precompiled(&self, module: u64, base: u64, address: u64) -> Option<Part> {
        let Self { pages, offsets, .. } = *self;
        let image = pages
            .field(pages.field(module, offsets.module_precompiled), offsets.precompiled_composite);
        let part = |index| self.part_in(pages.field(image, offsets.precompiled_parts), index, base);
        let count = self.count(image, offsets.precompiled_part_count);
        let index = last_where(count, |index| Some(part(index)?.code.start <= address))?;
        let found = part(index).filter(|part| part.code.contains(&address))?;
        // A method's body comes first, unless the compiler was told to move cold parts away.
        let reach =
            if self.count(image, offsets.precompiled_cold_count) == 0 { MAX_PARTS } else { 1 };
        let buckets = pages.field(image, offsets.precompiled_buckets);
        let mut earlier = (0..=index).rev().take(reach as usize).map_while(part);
        Some(Part {
            method: earlier.find_map(|part| self.method_at(buckets, part.code.start)),
            ..found
        })
    }

    /// In the hash table that has each precompiled method that has been called.
    fn method_at(&self, buckets: u64, entry: u64) -> Option<u64> {
        const MAX_PROBES: u64 = 64;
        const HAS_OVERFLOWED: u64 = 1 << 63;
        let count = Some(self.count(buckets, 0)).filter(|&count| count > 1)?;
        let first = u64::from((entry >> 2) as u32);
        let stride = 1 + u64::from(((entry >> 5) as u32).wrapping_add(1)) % (count - 1);
        for probe in 0..MAX_PROBES {
            let index = u64::from((first + probe * stride) as u32) % count;
            let bucket: [u64; 8] = self.pages.words(buckets.wrapping_add(64 * (index + 1)))?;
            let (keys, values) = bucket.split_at(4);
            if let Some(place) = keys.iter().position(|&key| key == entry) {
                return Some(values[place] << 1);
            } else if values[0] & HAS_OVERFLOWED == 0 {
                break;
            }
        }
        None
    }
}

/// Each 32 bytes of a heap have four bits, which say where in them a method starts. Since .NET 10,
/// an entry that one method covers holds that one's offset.
fn method_start(offset: u64, entry: impl Fn(u64) -> Option<u32>) -> Option<u64> {
    const MAX_ENTRIES: usize = 1 << 12;
    for index in (0..=offset / 256).rev().take(MAX_ENTRIES) {
        let bits = u64::from(entry(index)?);
        if let Some(words) = (bits & 0xf).checked_sub(9) {
            return Some((bits & !0xf) + 4 * words);
        }
        let start = |bucket: u64| {
            Some(256 * index + 32 * bucket + 4 * (bits >> (28 - 4 * bucket) & 0xf).checked_sub(1)?)
        };
        if let Some(start) = (0..8).rev().filter_map(start).find(|&start| start <= offset) {
            return Some(start);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn address_belongs_to_the_last_method_that_starts_before_it(
            starts in prop::collection::btree_map(0..64u64, 0..8u64, 0..12),
            offset in 0..2048u64,
        ) {
            let mut map = [0u32; 8];
            for (bucket, word) in &starts {
                map[*bucket as usize / 8] |= (*word as u32 + 1) << (28 - 4 * (bucket % 8));
            }
            let mut starts = starts.iter().map(|(bucket, word)| 32 * bucket + 4 * word);
            let found = method_start(offset, |index| map.get(index as usize).copied());
            prop_assert_eq!(found, starts.rfind(|&start| start <= offset));
        }
    }
}
