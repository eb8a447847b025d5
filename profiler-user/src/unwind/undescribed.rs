//! Rules for code that has no CFI.

use std::ops::Range;

use pilotlight_ebpf::rule::Rule;

use crate::address::ElfAddress;
use crate::binary::{FrameTable, Layout};

/// The dynamic loader's entry code, which has no CFI, is shorter than this.
const ENTRY_CODE_BYTES: u64 = 96;

/// Splits a `gap` between described functions into stretches, each given by its start.
pub fn rules(
    gap: Range<ElfAddress>,
    table: &FrameTable,
    layout: &Layout,
) -> Vec<(ElfAddress, Rule)> {
    if table.is_damaged {
        return vec![(gap.start, Rule::Unsupported)];
    }
    let mut rules = vec![(gap.start, Rule::FramePointer)];
    if let Some(entry) = layout.entry.filter(|entry| gap.contains(entry)) {
        rules.extend([
            (entry, Rule::Root),
            (ElfAddress(entry.0.saturating_add(ENTRY_CODE_BYTES)), Rule::FramePointer),
        ]);
    }
    rules
}
