//! Finds V8's builtins: the interpreter and its helpers, which V8's own assembler made. They have
//! no CFI, and in a stripped file no symbols.

use std::ops::Range;

use model::ElfAddress;

use crate::binary::FrameTable;
use crate::runtime::image::Image;

/// They take over 1 MiB, and no compiled function comes near that.
const MIN_BYTES: u64 = 512 << 10;
const MAX_PROBES: usize = 1 << 12;

/// The first large stretch of code between two described functions. It must hold one of the probes.
pub fn find(image: &Image) -> Option<Range<ElfAddress>> {
    let table = FrameTable::new(image.contents, image.layout);
    let probes =
        image.layout.code().flat_map(|code| (code.start.0..code.end.0).step_by(MIN_BYTES as usize));
    probes.take(MAX_PROBES).find_map(|probe| {
        let mut functions = table.functions_from(ElfAddress(probe));
        let gap = functions.next()?.1?.range().end..functions.next()?.0;
        (gap.end.0.saturating_sub(gap.start.0) >= MIN_BYTES).then_some(gap)
    })
}
