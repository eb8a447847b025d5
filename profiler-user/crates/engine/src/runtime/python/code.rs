//! Reads code objects, each once, and only if they are still those that BPF saw.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use host::Memory;
use model::FrameKind;
use model::text::shortened;
use pilotlight_ebpf::runtime::python::identity::{FileName, Identity, form};
use pilotlight_ebpf::runtime::python::{ABSENT, Frame, Offsets};

use super::build::Python;
use super::classes::Classes;
use super::lines;
use crate::runtime::frame::RuntimeFrame;

/// The cache starts over when it holds this much.
const MAX_CACHE_BYTES: usize = 3 << 20;
const MAX_TABLE_BYTES: u64 = 256 << 10;
const MAX_CHARACTERS: u64 = 512;

struct Code {
    name: Arc<str>,
    file: Arc<str>,
    first_line: i32,
    line_table: Vec<u8>,
    /// By the frame's instruction field.
    frames: HashMap<u32, Arc<RuntimeFrame>>,
}

pub struct CodeCache {
    classes: Classes,
    /// By address and fingerprint.
    codes: HashMap<(u64, u32), Code>,
    bytes: usize,
}

impl CodeCache {
    pub fn new(bias: u64) -> Self {
        Self { classes: Classes::new(bias), codes: HashMap::default(), bytes: 0 }
    }

    pub fn cached_bytes(&self) -> usize {
        self.bytes + self.classes.bytes()
    }

    /// Absent for a frame that Python itself hides.
    pub fn frame(
        &mut self,
        address: u64,
        frame: &Frame,
        python: &Python,
        memory: Memory,
    ) -> Option<Arc<RuntimeFrame>> {
        const ENTRY_BYTES: usize = 200;
        if self.bytes > MAX_CACHE_BYTES {
            (self.codes, self.bytes) = Default::default();
        }
        let code = match self.codes.entry((address, frame.fingerprint)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let mut read = |memory| {
                    Code::read(address, frame.fingerprint, python, &mut self.classes, memory)
                };
                let Some(code) = read(memory).or_else(|| read(memory.of_parent()?)) else {
                    return Some(RuntimeFrame::unknown());
                };
                self.bytes +=
                    2 * ENTRY_BYTES + code.name.len() + code.file.len() + code.line_table.len();
                slot.insert(code)
            }
        };
        // Since 3.13, a stub of this name checks what a class's own `__init__` returned.
        if &*code.file == "__init__" {
            return None;
        }
        let Code { name, file, first_line, line_table, frames } = code;
        let at_instruction = || {
            self.bytes += ENTRY_BYTES;
            let offset = match python.minor {
                10 => frame.instruction.wrapping_mul(2),
                _ => frame.instruction,
            };
            let start = if python.minor < 11 {
                Some(0)
            } else {
                instructions_around(offset, address, python, memory)
            };
            let line_from = |start: u32| {
                lines::line_at(
                    python.minor,
                    line_table,
                    *first_line,
                    offset.wrapping_sub(start) as i32,
                )
            };
            let line = start.map_or(0, line_from);
            let frame = RuntimeFrame::new(name.clone(), file.clone(), line, FrameKind::Interpreted);
            Arc::new(frame.starting_at((*first_line).try_into().unwrap_or(0)))
        };
        Some(frames.entry(frame.instruction).or_insert_with(at_instruction).clone())
    }
}

impl Code {
    fn read(
        address: u64,
        expected: u32,
        python: &Python,
        classes: &mut Classes,
        memory: Memory,
    ) -> Option<Self> {
        let offsets = &python.settings.offsets;
        let at = |offset: u16| address.wrapping_add(offset.into());
        let is_the_same = || {
            let references = references_to(address, python.has_gil, memory)?;
            let identity: Identity = memory.value(Identity::address(address, offsets))?;
            let read = |address| memory.value(address).unwrap_or_default();
            let found = identity.fingerprint(offsets, &mut FileName::default(), read);
            ((1..1 << 33).contains(&references) && found == expected).then_some(())
        };
        is_the_same()?;
        let text = |offset| read_string(memory.value(at(offset))?, offsets, memory);
        let is_qualified = offsets.code_qualified_name != ABSENT;
        let name =
            text(if is_qualified { offsets.code_qualified_name } else { offsets.code_name })?;
        let file = text(offsets.code_file)?;
        let mut of_function = || {
            classes.qualified_name(address, &file, python, memory, |it| {
                read_string(it, offsets, memory)
            })
        };
        // A decorator gives its own function the name of the one that it wraps.
        let is_own =
            |qualified: &String| qualified.strip_suffix(&name).is_some_and(|it| it.ends_with('.'));
        let name = (!is_qualified && !name.starts_with('<'))
            .then(&mut of_function)
            .flatten()
            .filter(is_own)
            .unwrap_or(name);
        let table: u64 = memory.value(at(offsets.code_lines))?;
        let length = memory
            .value::<u64>(table.wrapping_add(offsets.object_length.into()))?
            .min(MAX_TABLE_BYTES);
        let base_name = shortened(file.rsplit('/').next().unwrap_or_default(), 256);
        let name = format!("{name} ({base_name})").into();
        let first_line = memory.value(at(offsets.code_first_line))?;
        let line_table =
            memory.bytes(table.wrapping_add(offsets.bytes_data.into()), length as usize)?;
        is_the_same()?;
        Some(Self { name, file: file.into(), first_line, line_table, frames: HashMap::default() })
    }
}

fn references_to(object: u64, has_gil: bool, memory: Memory) -> Option<u64> {
    let [first, own, shared]: [u64; 3] = memory.value(object)?;
    // An allocator links a freed block through its first word. With no GIL, only whether any is left tells.
    Some(if has_gil {
        first & ((1 << 48) - 1)
    } else {
        (own >> 32 != 0 || shared >> 2 != 0).into()
    })
}

/// The low half of their address. With no GIL, each thread of 3.14 may run a copy of its own.
fn instructions_around(
    instruction: u32,
    code: u64,
    python: &Python,
    memory: Memory,
) -> Option<u32> {
    const MAX_COPIES: u64 = 4096;
    let offsets = &python.settings.offsets;
    let own = code.wrapping_add(offsets.code_instructions.into());
    if python.has_gil || python.minor < 14 {
        return Some(own as u32);
    }
    let length = memory.value::<u32>(code.wrapping_add(offsets.object_length.into()))?;
    let copies: u64 = memory.value(own.wrapping_sub(8))?;
    let starts = memory
        .bytes(copies.wrapping_add(8), 8 * memory.value::<u64>(copies)?.min(MAX_COPIES) as usize)?;
    let starts = starts.as_chunks().0.iter().map(|&start| u64::from_le_bytes(start));
    starts
        .filter(|&start| start != 0)
        .map(|start| start as u32)
        .find(|&start| instruction.wrapping_sub(start) / 2 < length)
}

/// Only the compact form, which is what the compiler makes.
fn read_string(address: u64, offsets: &Offsets, memory: Memory) -> Option<String> {
    let [length, _hash, form]: [u64; 3] =
        memory.value(address.wrapping_add(offsets.object_length.into()))?;
    let form = form >> offsets.form_shift;
    let (length, width) = (length.min(MAX_CHARACTERS), form::character_bytes(form) as usize);
    if form & form::COMPACT == 0 || ![1, 2, 4].contains(&width) {
        return None;
    }
    let start = if form & form::ASCII != 0 { offsets.ascii_text } else { offsets.compact_text };
    let units = memory.bytes(address.wrapping_add(start.into()), length as usize * width)?;
    let character = |unit: &[u8]| {
        let number = unit.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(units.chunks(width).map(character).collect())
}
