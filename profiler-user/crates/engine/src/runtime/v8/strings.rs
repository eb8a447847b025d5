//! Reads V8's strings, which may be joined from others, cut from others, or kept outside the heap.

use std::ops::Range;

use super::heap::Heap;

pub const FIRST_OTHER_TYPE: u16 = 128;
const SHAPE: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
/// Only the embedder's own code can tell where such a string's characters are.
const UNCACHED: u16 = 16;

const LENGTH: u64 = 12;
const FIRST_FIELD: u64 = 16;
const SECOND_FIELD: u64 = 24;

const MAX_PARTS: usize = 1024;
const CHUNK_UNITS: u32 = 32 << 10;
const MAX_NAME_UNITS: u32 = 512;

/// In UTF-16 units. Absent if it is no string.
pub fn length(heap: Heap, string: u64) -> Option<u32> {
    heap.type_of(string).filter(|&kind| kind < FIRST_OTHER_TYPE)?;
    heap.field(string, LENGTH)
}

/// The start of a string, with U+FFFD for each lone surrogate.
pub fn text(heap: Heap, string: u64) -> Option<String> {
    let mut units = Vec::new();
    visit(heap, string, length(heap, string)?.min(MAX_NAME_UNITS), |unit| units.push(unit))?;
    Some(String::from_utf16_lossy(&units))
}

/// Gives the first `count` units in order. The caller bounds `count`.
pub fn visit(heap: Heap, string: u64, count: u32, mut each: impl FnMut(u16)) -> Option<()> {
    let mut pending = vec![(string, 0..count)];
    for _ in 0..MAX_PARTS {
        let Some((string, wanted)) = pending.pop() else { return Some(()) };
        length(heap, string).filter(|&length| wanted.end <= length)?;
        let kind = heap.type_of(string)?;
        let first = || heap.field::<u64>(string, FIRST_FIELD);
        let second = || heap.field::<u64>(string, SECOND_FIELD);
        match kind & SHAPE {
            SEQUENTIAL => {
                flat(heap, (string - 1).wrapping_add(FIRST_FIELD), kind, wanted, &mut each)?
            }
            EXTERNAL if kind & UNCACHED == 0 => flat(heap, second()?, kind, wanted, &mut each)?,
            THIN => pending.push((first()?, wanted)),
            SLICED => {
                let skipped = u32::try_from(heap.integer(string, SECOND_FIELD)?).ok()?;
                let end = wanted.end.checked_add(skipped)?;
                pending.push((first()?, wanted.start + skipped..end));
            }
            JOINED => {
                let (left, Range { start, end }) = (first()?, wanted);
                let middle = length(heap, left)?;
                let parts = [
                    (second()?, start.saturating_sub(middle)..end.saturating_sub(middle)),
                    (left, start..end.min(middle)),
                ];
                pending.extend(parts.into_iter().filter(|(_, part)| !part.is_empty()));
            }
            _ => return None,
        }
    }
    None
}

fn flat(
    heap: Heap,
    characters: u64,
    kind: u16,
    wanted: Range<u32>,
    each: &mut impl FnMut(u16),
) -> Option<()> {
    let width = if kind & ONE_BYTE != 0 { 1 } else { 2 };
    let mut bytes = Vec::new();
    for start in wanted.clone().step_by(CHUNK_UNITS as usize) {
        bytes.resize(((wanted.end - start).min(CHUNK_UNITS) * width) as usize, 0);
        let address = characters.wrapping_add(u64::from(start) * u64::from(width));
        heap.0(address, &mut bytes).then_some(())?;
        match width {
            1 => bytes.iter().for_each(|&byte| each(byte.into())),
            _ => bytes.as_chunks().0.iter().for_each(|&pair| each(u16::from_le_bytes(pair))),
        }
    }
    Some(())
}
