//! Finds V8's builtins: the interpreter and its helpers, which V8's own assembler made. They have
//! no CFI, and in a stripped file no symbols.

use std::ops::Range;

use crate::address::ElfAddress;
use crate::binary::FrameTable;
use crate::runtime::Image;

/// They take over 1 MiB, and no compiled function comes near that.
const MIN_BYTES: u64 = 512 << 10;
const MAX_FUNCTIONS: usize = 1 << 21;

/// The first large stretch of code between two described functions.
pub fn find(image: &Image) -> Option<Range<ElfAddress>> {
    let table = FrameTable::new(image.contents, image.layout);
    let mut described_until = None;
    table.functions_from(ElfAddress(0)).take(MAX_FUNCTIONS).find_map(|(start, description)| {
        let end = description.map(|description| description.range().end);
        let gap = std::mem::replace(&mut described_until, end)?..start;
        (gap.end.0.saturating_sub(gap.start.0) >= MIN_BYTES).then_some(gap)
    })
}
