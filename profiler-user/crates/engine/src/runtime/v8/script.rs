//! A script's name, and where its lines end. V8 seldom keeps those, so they come from the source.

use std::sync::Arc;

use model::Pid;

use super::build::Offsets;
use super::heap::Heap;
use super::source_map::{self, SourceMap};
use super::strings;

const MAX_SOURCE_UNITS: u32 = 32 << 20;

pub struct Script {
    pub name: Arc<str>,
    first_line: i32,
    /// Absent when the source is unreadable or too long.
    line_ends: Option<Box<[u32]>>,
    pub map: Option<SourceMap>,
}

impl Script {
    pub fn read(
        heap: Heap,
        offsets: &Offsets,
        script: u64,
        thread: Pid,
        max_lines: usize,
    ) -> Option<Self> {
        let name = heap.field(script, offsets.script_name)?;
        heap.type_of(name)?;
        // Code from `eval` has `undefined` for a name.
        let name = match strings::length(heap, name) {
            Some(1..) => strings::text(heap, name)?,
            _ => "eval".into(),
        };
        let (name, mut text) = (name.strip_prefix("file://").unwrap_or(&name), Vec::new());
        let line_ends =
            line_ends(heap, heap.field(script, offsets.script_source)?, max_lines, &mut text);
        let room = line_ends.as_ref().map(|ends| size_of::<u32>() * (max_lines - ends.len()));
        Some(Self {
            map: room.and_then(|room| SourceMap::of(&text, name, thread, room)),
            name: name.into(),
            first_line: heap.integer(script, offsets.script_name + 8)?.saturating_add(1),
            line_ends,
        })
    }

    /// A map counts as the lines that would take its room.
    pub fn line_count(&self) -> usize {
        self.line_ends.as_ref().map_or(0, |ends| ends.len())
            + self.map.as_ref().map_or(0, SourceMap::bytes) / size_of::<u32>()
    }

    pub fn line_of(&self, offset: u32) -> Option<u32> {
        let before = self.line_ends.as_ref()?.partition_point(|&end| end < offset);
        (before as u32).checked_add_signed(self.first_line)
    }
}

/// Also fills `text`, if it is short enough to have a map.
fn line_ends(heap: Heap, source: u64, max_lines: usize, text: &mut Vec<u16>) -> Option<Box<[u32]>> {
    const RETURN: u16 = b'\r' as u16;
    const FEED: u16 = b'\n' as u16;
    let length = strings::length(heap, source).filter(|&length| length <= MAX_SOURCE_UNITS)?;
    let (mut ends, mut offset, mut last) = (Vec::new(), 0, 0);
    strings::visit(heap, source, length, |unit| {
        let is_end = matches!(unit, RETURN | 0x2028 | 0x2029) || (unit == FEED && last != RETURN);
        if is_end && ends.len() <= max_lines {
            ends.push(offset);
        }
        if length as usize <= source_map::MAX_BYTES {
            text.push(unit);
        }
        (offset, last) = (offset + 1, unit);
    })?;
    (ends.len() <= max_lines).then(|| ends.into())
}

pub fn base_name(file: &str) -> &str {
    // Node's own modules have names like `node:internal/fs/utils`, which say little when cut.
    if file.starts_with("node:") { file } else { file.rsplit('/').next().unwrap_or_default() }
}
