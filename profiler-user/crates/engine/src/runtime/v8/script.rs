//! A script's name, and where its lines end. V8 seldom keeps those, so they come from the source.

use std::sync::Arc;

use super::build::Offsets;
use super::heap::Heap;
use super::strings;

const MAX_SOURCE_UNITS: u32 = 32 << 20;

pub struct Script {
    pub name: Arc<str>,
    first_line: i32,
    /// Absent when the source is unreadable or too long.
    line_ends: Option<Box<[u32]>>,
}

impl Script {
    pub fn read(heap: Heap, offsets: &Offsets, script: u64, max_lines: usize) -> Option<Self> {
        let name = heap.field(script, offsets.script_name)?;
        heap.type_of(name)?;
        // Code from `eval` has `undefined` for a name.
        let name = match strings::length(heap, name) {
            Some(1..) => strings::text(heap, name)?,
            _ => "eval".into(),
        };
        Some(Self {
            name: name.strip_prefix("file://").unwrap_or(&name).into(),
            first_line: heap.integer(script, offsets.script_name + 8)?.saturating_add(1),
            line_ends: line_ends(heap, heap.field(script, offsets.script_source)?, max_lines),
        })
    }

    pub fn line_count(&self) -> usize {
        self.line_ends.as_ref().map_or(0, |ends| ends.len())
    }

    pub fn line_of(&self, offset: u32) -> Option<u32> {
        let before = self.line_ends.as_ref()?.partition_point(|&end| end < offset);
        (before as u32).checked_add_signed(self.first_line)
    }

    pub fn base_name(&self) -> &str {
        // Node's own modules have names like `node:internal/fs/utils`, which say little when cut.
        let is_built_in = self.name.starts_with("node:");
        if is_built_in { &self.name } else { self.name.rsplit('/').next().unwrap_or_default() }
    }
}

fn line_ends(heap: Heap, source: u64, max_lines: usize) -> Option<Box<[u32]>> {
    const RETURN: u16 = b'\r' as u16;
    const FEED: u16 = b'\n' as u16;
    let length = strings::length(heap, source).filter(|&length| length <= MAX_SOURCE_UNITS)?;
    let (mut ends, mut offset, mut last) = (Vec::new(), 0, 0);
    strings::visit(heap, source, length, |unit| {
        let is_end = matches!(unit, RETURN | 0x2028 | 0x2029) || (unit == FEED && last != RETURN);
        if is_end && ends.len() <= max_lines {
            ends.push(offset);
        }
        (offset, last) = (offset + 1, unit);
    })?;
    (ends.len() <= max_lines).then(|| ends.into())
}
