//! Finds the compiled code around an address, and tells which functions run there and where.

use model::ChainEntry;
use pilotlight_ebpf::runtime::v8::{code_hash, code_window};

use super::build::V8;
use super::deoptimization::{SAFEPOINT_HEADER_BYTES, Safepoints, active_functions};
use super::functions::Isolate;
use super::heap::{ELEMENTS, is_object};
use super::positions::{Position, bytecode_at, position_at};

/// Code that is longer has neither lines nor inlined functions past this.
const MAX_CODE_BYTES: u64 = 256 << 10;
const CODE_ALIGNMENT: u64 = 32;
const PAGE_BYTES: u64 = 4096;
/// Of the words that look like a header by chance.
const MAX_FALSE_HEADERS: usize = 64;
const MAX_INLINING_DEPTH: usize = 64;
/// Of a SharedFunctionInfo: its bytecode, or the code that Sparkplug made of that.
const SHARED_DATA: u64 = 8;

/// A function, by its SharedFunctionInfo, and how far it has come in its script.
pub type Call = (u64, Option<u32>);

#[derive(Clone, Copy)]
pub struct Code<'a> {
    isolate: Isolate<'a>,
    object: u64,
    /// Of the instruction, from the first.
    offset: u64,
    /// The address after the last instruction.
    end: u64,
}

/// Whether the instructions around `pc` are still those that BPF saw.
pub fn is_unchanged(isolate: Isolate, pc: u64, hash: u32) -> bool {
    isolate.heap.value(code_window(pc)).map(code_hash) == Some(hash)
}

/// Whether they are, and Sparkplug made them, which inlines nothing.
pub fn is_baseline(isolate: Isolate, entry: ChainEntry, hash: u32) -> bool {
    let Isolate { build: V8 { offsets, types, .. }, heap, .. } = isolate;
    is_unchanged(isolate, entry.address().0, hash)
        && Code::around(isolate, entry.instruction().0).is_some_and(|code| {
            heap.child(code.object, offsets.code_data, &[types.bytecode]).is_some()
        })
}

impl<'a> Code<'a> {
    /// A function's own link to its code is of no use: a frame may still run older code, or code
    /// that was made for one loop. So this searches back for the header, which names its Code.
    pub fn around(isolate: Isolate<'a>, instruction: u64) -> Option<Self> {
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = isolate;
        let pages = (0..=MAX_CODE_BYTES / PAGE_BYTES).map_while(|back| {
            let start = (instruction / PAGE_BYTES).checked_sub(back)? * PAGE_BYTES;
            Some((start, heap.value::<[[u64; 2]; PAGE_BYTES as usize / 16]>(start)?))
        });
        let mut headers = pages
            .flat_map(|(start, pairs)| {
                let pairs = pairs.into_iter().enumerate().rev();
                pairs.map(move |(index, pair)| (start + 16 * index as u64, pair))
            })
            .filter(|&(header, pair)| {
                let first = header.wrapping_add(offsets.stream_instructions);
                first <= instruction
                    && first.is_multiple_of(CODE_ALIGNMENT)
                    && pair.into_iter().all(|word| is_object(word) && word >> 47 == 0)
            })
            .take(MAX_FALSE_HEADERS);
        let (header, [_, object]) = headers.find(|&(header, [_, code])| {
            heap.field(code, offsets.code_stream) == Some(header + 1)
                && heap.type_of(code) == Some(types.code)
        })?;
        let first = header.wrapping_add(offsets.stream_instructions);
        let end = first.checked_add(heap.field::<u32>(object, offsets.code_size)?.into())?;
        (instruction < end).then_some(Self { isolate, object, offset: instruction - first, end })
    }

    fn table(self) -> Option<Vec<u8>> {
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = self.isolate;
        heap.bytes(heap.child(self.object, offsets.code_data + 8, &types.byte_arrays)?, ELEMENTS)
    }

    /// If Sparkplug made it of the function at `shared`.
    pub fn baseline_call(self, shared: u64) -> Option<Call> {
        let Isolate { build, heap, .. } = self.isolate;
        heap.field(shared, SHARED_DATA).filter(|data: &u64| *data == self.object)?;
        let script_offset = || {
            let array = bytecode_of(self.isolate, shared)?;
            let bytecode = heap.bytes(array, build.offsets.bytecode_data)?;
            let at = bytecode_at(&self.table()?, &bytecode, &build.bytecode_sizes, self.offset)?;
            in_script(self.isolate, array, at)
        };
        Some((shared, script_offset()))
    }

    /// If Maglev or TurboFan made it: the inlined functions, innermost first, and then its own.
    pub fn optimized_calls(self, is_calling: bool) -> Option<Vec<Call>> {
        let Isolate { build: V8 { offsets, types, encoding, .. }, heap, .. } = self.isolate;
        let data = heap.child(self.object, offsets.code_data, &types.arrays)?;
        heap.length(data).filter(|&length| ELEMENTS + 8 * length > offsets.data_inlinings)?;
        let mut own = heap.field(data, offsets.data_shared)?;
        if Some(heap.type_of(own)?) == types.shared_wrapper {
            own = heap.field(own, 8)?;
        }
        let table = self.table()?;
        if table.is_empty()
            && is_calling
            && let Some(calls) = self.calls_by_recipe(data)
            && calls.last().is_some_and(|&(shared, _)| shared == own)
        {
            return Some(calls);
        }
        let mut position = position_at(&table, *encoding, self.offset).unwrap_or_default();
        let mut calls = Vec::new();
        for _ in 0..MAX_INLINING_DEPTH {
            let Some(inlining) = position.inlining() else {
                calls.push((own, position.script_offset()));
                return Some(calls);
            };
            let (shared, call_site) = self.inlined(data, inlining)?;
            calls.push((shared.unwrap_or(own), position.script_offset()));
            position = call_site;
        }
        None
    }

    /// Whether the code has inlined functions, and does not say which of them makes this call.
    pub fn hides_inlined_callers(self) -> bool {
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = self.isolate;
        heap.child(self.object, offsets.code_data, &types.arrays).is_some_and(|data| {
            heap.integer(data, offsets.data_inlined_count).is_some_and(|count| count > 0)
                && self.table().is_some_and(|table| table.is_empty())
                && self.calls_by_recipe(data).is_none()
        })
    }

    /// As [`Self::optimized_calls`], for a call in code that has no positions.
    fn calls_by_recipe(self, data: u64) -> Option<Vec<Call>> {
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = self.isolate;
        let first_exit = offsets.data_exits?;
        let safepoints = Safepoints::new(heap.value(self.end)?)?;
        let mut entries = vec![0; safepoints.bytes()];
        heap.0(self.end + SAFEPOINT_HEADER_BYTES as u64, &mut entries).then_some(())?;
        let exit = safepoints.exit_at(&entries, self.offset + 1)?;
        // An exit has three numbers: a bytecode offset, the start of its recipe, and its trampoline.
        let field = |index: u64| heap.integer(data, first_exit + 8 * (3 * exit.index + index));
        (u64::try_from(field(2)?) == Ok(exit.trampoline)).then_some(())?;
        let recipes = heap.bytes(heap.child(data, ELEMENTS, &types.byte_arrays)?, ELEMENTS)?;
        let active = active_functions(&recipes, field(1)?.try_into().ok()?)?;
        let calls = active.iter().rev().take(MAX_INLINING_DEPTH).map(|active| {
            let shared = self.literal(data, active.literal)?;
            let place = bytecode_of(self.isolate, shared).zip(active.bytecode_offset);
            Some((shared, place.and_then(|(array, at)| in_script(self.isolate, array, at))))
        });
        calls.collect()
    }

    fn literal(self, data: u64, index: u64) -> Option<u64> {
        const WEAK_TAG: u64 = 2;
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = self.isolate;
        let literals = heap.child(data, offsets.data_literals, &types.arrays)?;
        heap.length(literals).filter(|&length| index < length)?;
        Some(heap.field::<u64>(literals, ELEMENTS + 8 * index)? & !WEAK_TAG)
    }

    /// The function of one inlined call, unless that is the code's own, and where it was called.
    fn inlined(self, data: u64, inlining: u16) -> Option<(Option<u64>, Position)> {
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = self.isolate;
        let inlinings = heap.child(data, offsets.data_inlinings, &types.byte_arrays)?;
        let at = 16 * u64::from(inlining);
        heap.length(inlinings).filter(|&length| at < length)?;
        let [call_site, literal] = heap.field::<[u64; 2]>(inlinings, ELEMENTS + at)?;
        let Ok(literal) = u64::try_from(literal as i32) else {
            return Some((None, Position(call_site)));
        };
        Some((Some(self.literal(data, literal)?), Position(call_site)))
    }
}

/// Where an interpreted function is in its script, from the offset that its frame held.
pub fn interpreted_at(isolate: Isolate, shared: u64, frame_offset: u16) -> Option<u32> {
    let array = bytecode_of(isolate, shared)?;
    // On entry, a frame points one byte before its bytecode.
    let from_entry =
        (u64::from(frame_offset) + 2).checked_sub(isolate.build.offsets.bytecode_data)?;
    isolate.heap.length(array).filter(|&length| from_entry <= length)?;
    in_script(isolate, array, from_entry.saturating_sub(1))
}

fn bytecode_of(isolate: Isolate, shared: u64) -> Option<u64> {
    let Isolate { build: V8 { offsets, types, .. }, heap, .. } = isolate;
    heap.child(shared, SHARED_DATA, &[types.bytecode]).or_else(|| {
        let baseline = heap.child(shared, SHARED_DATA, &[types.code])?;
        heap.child(baseline, offsets.code_data, &[types.bytecode])
    })
}

fn in_script(isolate: Isolate, bytecode: u64, offset: u64) -> Option<u32> {
    let Isolate { build: V8 { offsets, types, encoding, .. }, heap, .. } = isolate;
    let table = heap.child(bytecode, offsets.bytecode_positions, &types.byte_arrays)?;
    position_at(&heap.bytes(table, ELEMENTS)?, *encoding, offset)?.script_offset()
}
