//! A function of a runtime's file, which is known in a stack though the file is stripped.

use std::ops::Range;

use gimli::{CfaRule, UnwindContext};
use model::ElfAddress;
use pilotlight_ebpf::rule::Rule;

use super::image::Image;
use crate::arch::{Code, NATIVE, Recipe};
use crate::binary::{BinaryId, Description, FrameTable};
use crate::unwind::Place;

pub struct Function {
    file: BinaryId,
    pub hot: Range<ElfAddress>,
    cold: Vec<Range<ElfAddress>>,
}

impl Function {
    pub fn new(image: &Image, hot: Range<ElfAddress>) -> Self {
        Self { file: image.id, cold: moved_parts(image, &hot), hot }
    }

    pub fn has(&self, place: Place) -> bool {
        let Place::InElf(file, address) = place else { return false };
        file == self.file && self.cold.iter().chain([&self.hot]).any(|code| code.contains(&address))
    }

    /// The rule that holds for most of it.
    pub fn rule_of_body(&self, image: &Image) -> Option<Rule> {
        const MAX_ROWS: usize = 1 << 12;
        let table = FrameTable::new(image.contents, image.layout);
        let (description, mut rows) = (table.function_at(self.hot.start)?, Vec::new());
        let _ = description.rows(&mut UnwindContext::new(), |row| {
            let recipe = Recipe::of_row(row, &description, NATIVE.abi());
            rows.push((row.end_address().wrapping_sub(row.start_address()), recipe));
            rows.len() < MAX_ROWS
        });
        Some(NATIVE.compact(&rows.into_iter().max_by_key(|(bytes, _)| *bytes)?.1?))
    }
}

pub fn bytes_in(function: &Range<ElfAddress>) -> u64 {
    function.end.0.wrapping_sub(function.start.0)
}

pub fn code_of<'a>(image: &Image<'a>, function: &Range<ElfAddress>) -> Option<Code<'a>> {
    const MAX_BYTES: u64 = 1 << 20;
    (bytes_in(function) < MAX_BYTES)
        .then(|| image.layout.code_of(image.contents.bytes(), function))?
}

/// The other functions that one calls, or ends with a jump to.
pub fn callees(image: &Image, function: &Range<ElfAddress>) -> Vec<Range<ElfAddress>> {
    const MAX_CALLS: usize = 256;
    let Some(code) = code_of(image, function) else { return Vec::new() };
    let table = FrameTable::new(image.contents, image.layout);
    let targets = [NATIVE.call_targets(code), NATIVE.jump_targets(code)].concat();
    let outside = targets.into_iter().map(ElfAddress).filter(|target| !function.contains(target));
    let starting_at =
        |target| Some(table.function_at(target)?.range()).filter(|it| it.start == target);
    outside.take(MAX_CALLS).filter_map(starting_at).collect()
}

/// The pieces that an optimizer moved out of `hot`. A stripped file has no names for them, but
/// `hot` jumps into them with its frame still on the stack, which no tail call does.
fn moved_parts(image: &Image, hot: &Range<ElfAddress>) -> Vec<Range<ElfAddress>> {
    const MAX_FUNCTIONS: usize = 32;
    let targets = code_of(image, hot).map_or_else(Vec::new, |code| NATIVE.jump_targets(code));
    let table = FrameTable::new(image.contents, image.layout);
    let (mut seen, mut parts) = (vec![hot.clone()], Vec::new());
    for target in targets.into_iter().map(ElfAddress) {
        if seen.len() < MAX_FUNCTIONS
            && !seen.iter().any(|function| function.contains(&target))
            && let Some(function) = table.function_at(target)
        {
            seen.push(function.range());
            parts.extend(has_frame_at(&function, target).then(|| function.range()));
        }
    }
    parts
}

fn has_frame_at(function: &Description, address: ElfAddress) -> bool {
    let has_frame = |row: &gimli::UnwindTableRow<usize>| {
        matches!(*row.cfa(), CfaRule::RegisterAndOffset { register, offset }
            if register.0 != u16::from(NATIVE.abi().sp) || offset > 16)
    };
    function.with_row_at(address, &mut UnwindContext::new(), has_frame) == Some(true)
}
