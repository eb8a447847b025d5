//! Reads each function's names once.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use host::Memory;
use model::text::shortened;
use model::{BUILT_IN, FrameKind};
use pilotlight_ebpf::runtime::interpreter::Frame;

use super::language::{Code, Language};
use crate::runtime::frame::RuntimeFrame;
use crate::runtime::outside::Pages;

/// The cache starts over when it holds this much.
const MAX_BYTES: usize = 3 << 20;
const ENTRY_BYTES: usize = 200;

struct Function<Lines> {
    name: Arc<str>,
    file: Arc<str>,
    first_line: u32,
    lines: Lines,
    by_position: HashMap<u32, Arc<RuntimeFrame>>,
}

impl<Lines> From<Code<Lines>> for Function<Lines> {
    fn from(Code { name, file, first_line, lines }: Code<Lines>) -> Self {
        let name = shortened(&name, 512);
        let name = match file.as_deref().and_then(|file| file.rsplit('/').next()) {
            None | Some("") => name.to_string(),
            Some(base_name) => format!("{name} ({})", shortened(base_name, 256)),
        };
        let file = file.as_deref().unwrap_or(BUILT_IN).into();
        Self { name: name.into(), file, first_line, lines, by_position: HashMap::default() }
    }
}

pub struct Cache<L: Language> {
    pub reader: L::Reader,
    functions: HashMap<(u64, u32), Function<L::Lines>>,
    bytes: usize,
}

impl<L: Language> Cache<L> {
    pub fn new(reader: L::Reader) -> Self {
        Self { reader, functions: HashMap::default(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn frame(&mut self, frame: &Frame, memory: Memory) -> Option<Arc<RuntimeFrame>> {
        if self.bytes > MAX_BYTES {
            (self.functions, self.bytes) = Default::default();
        }
        let function = match self.functions.entry((frame.key, frame.fingerprint)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let mut read = |memory| L::read(&mut self.reader, frame, &mut Pages::new(memory));
                let function = Function::from(read(memory).or_else(|| read(memory.of_parent()?))?);
                self.bytes += ENTRY_BYTES
                    + function.name.len()
                    + function.file.len()
                    + L::bytes_in(&function.lines);
                slot.insert(function)
            }
        };
        let Function { name, file, first_line, lines, by_position } = function;
        let at_position = || {
            self.bytes += ENTRY_BYTES;
            let line = if frame.position == 0 { 0 } else { L::line(lines, frame.position) };
            let frame = RuntimeFrame::new(name.clone(), file.clone(), line, FrameKind::Interpreted);
            Arc::new(frame.starting_at(*first_line))
        };
        Some(by_position.entry(frame.position).or_insert_with(at_position).clone())
    }
}
