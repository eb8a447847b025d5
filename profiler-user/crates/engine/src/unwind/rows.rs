//! A file's unwind rules: in full for one address, or as the kernel's rows for a piece.

use std::ops::Range;

use gimli::UnwindContext;
use model::ElfAddress;
use pilotlight_ebpf::rule::{PackedRule, Rule};
use pilotlight_ebpf::table::PIECE_SHIFT;

use super::fibers::Fibers;
use super::undescribed;
use crate::arch::{Processor, Recipe, Rules};
use crate::binary::{Binary, Description, FrameTable, guarded};

/// A piece holds no more functions than bytes; an index that claims more is damaged.
const MAX_FUNCTIONS_PER_PIECE: usize = 1 << PIECE_SHIFT;
/// Bounds the work that hostile CFI can cause for one piece.
const MAX_ROWS_READ: usize = 1 << 20;

/// How to leave the frame at one address.
#[derive(Clone, Debug)]
pub enum WayOut {
    Described(Recipe),
    Inferred(Rule),
    Damaged,
}

impl WayOut {
    /// The kernel's form of it.
    pub fn compact(&self, processor: &dyn Processor) -> Rule {
        match self {
            Self::Described(recipe) => processor.compact(recipe),
            Self::Inferred(rule) => *rule,
            Self::Damaged => Rule::Unsupported,
        }
    }
}

/// A rule, from this offset in its piece up to the next row.
pub type Row = (u16, PackedRule);

/// Gives the rules of a gap between described functions, for the part of it that is wanted.
type Undescribed<'a> = dyn Fn(Range<ElfAddress>, &Range<ElfAddress>) -> Rules + 'a;

fn with_table<T>(
    binary: &Binary,
    work: impl FnOnce(&FrameTable, &Undescribed, Fibers) -> T,
) -> Option<T> {
    let (contents, layout) = (binary.contents()?, binary.layout()?);
    guarded(&contents, || {
        let table = FrameTable::new(&contents, layout);
        // Where descriptions may be missing, a gap proves nothing.
        let undescribed = |gap: Range<ElfAddress>, wanted: &Range<ElfAddress>| {
            if table.is_damaged {
                vec![(gap.start, Rule::Unsupported)]
            } else {
                undescribed::rules(gap, wanted, &contents, layout)
            }
        };
        work(&table, &undescribed, Fibers { binary, file: contents.bytes(), layout, table: &table })
    })
}

/// A signal trampoline ends with its system call, during which a thread stands just past it.
fn overhang(description: &Description) -> u64 {
    (description.is_signal_trampoline() && !description.range().is_empty()).into()
}

/// Absent when the file cannot be read.
pub fn way_out(
    binary: &Binary,
    address: ElfAddress,
    context: &mut UnwindContext<usize>,
) -> Option<WayOut> {
    let processor = binary.layout()?.processor?;
    let wanted = address..ElfAddress(address.0.saturating_add(1));
    with_table(binary, |table, undescribed, fibers| {
        if !fibers.entries(&wanted).is_empty() {
            return WayOut::Inferred(Rule::Root);
        }
        let mut gap = ElfAddress(0)..ElfAddress(u64::MAX);
        for (start, description) in table.functions_from(address).take(2) {
            if start > address {
                gap.end = start;
                break;
            }
            let Some(description) = description else { return WayOut::Damaged };
            let back = if description.range().end == address { overhang(&description) } else { 0 };
            let address = ElfAddress(address.0 - back);
            if description.range().contains(&address) {
                let recipe = description.with_row_at(address, context, |row| {
                    Recipe::of_row(row, &description, processor.abi())
                });
                return recipe.flatten().map_or(WayOut::Damaged, WayOut::Described);
            }
            gap.start = description.range().end;
        }
        match undescribed(gap, &wanted).into_iter().rfind(|(start, _)| *start <= address) {
            Some((_, rule)) if !table.is_damaged => WayOut::Inferred(rule),
            _ => WayOut::Damaged,
        }
    })
}

/// Rows that cover all of piece `number`. Absent when the file cannot be read.
pub fn rows_of_piece(
    binary: &Binary,
    number: u32,
    context: &mut UnwindContext<usize>,
) -> Option<Vec<Row>> {
    let piece = ElfAddress(u64::from(number) << PIECE_SHIFT)
        ..ElfAddress((u64::from(number) + 1) << PIECE_SHIFT);
    let processor = binary.layout()?.processor?;
    with_table(binary, |table, undescribed, fibers| {
        let mut rows =
            Rows { piece: piece.clone(), rows: vec![(0, PackedRule::new(Rule::Unsupported))] };
        let (mut described_until, mut rows_read) = (Some(ElfAddress(0)), 0);
        let end_of_table = std::iter::once((ElfAddress(u64::MAX), None));
        let functions = table.functions_from(piece.start).chain(end_of_table);
        for (start, description) in functions.take(MAX_FUNCTIONS_PER_PIECE) {
            let gap_start = described_until.filter(|&until| until < start && start > piece.start);
            if let Some(gap_start) = gap_start {
                let rules = undescribed(gap_start..start, &piece).into_iter();
                for (from, rule) in rules.filter(|(from, _)| *from < start) {
                    rows.set(from, rule);
                }
            }
            rows.set(start, Rule::Unsupported);
            if start >= piece.end || rows_read > MAX_ROWS_READ {
                break;
            }
            described_until = description.map(|description| {
                let _ = description.rows(context, |row| {
                    let rule = Recipe::of_row(row, &description, processor.abi())
                        .map_or(Rule::Unsupported, |recipe| processor.compact(&recipe));
                    rows.set(ElfAddress(row.start_address()), rule);
                    let end = row.end_address().saturating_add(overhang(&description));
                    rows.set(ElfAddress(end), Rule::Unsupported);
                    rows_read += 1;
                    row.end_address() < piece.end.0
                });
                ElfAddress(description.range().end.0.saturating_add(overhang(&description)))
            });
        }
        fibers.entries(&piece).into_iter().for_each(|entry| rows.replace(entry, Rule::Root));
        rows.rows
    })
}

struct Rows {
    piece: Range<ElfAddress>,
    rows: Vec<Row>,
}

impl Rows {
    /// Within `range` alone.
    fn replace(&mut self, range: Range<ElfAddress>, rule: Rule) {
        let start_of = |offset: u16| ElfAddress(self.piece.start.0 + u64::from(offset));
        let holding = self.rows.partition_point(|&(offset, _)| start_of(offset) <= range.end);
        let rest = self.rows[holding.saturating_sub(1)..].iter();
        let rest: Vec<_> =
            rest.map(|&(offset, rule)| (start_of(offset).max(range.end), rule.unpack())).collect();
        self.set(range.start, rule);
        rest.into_iter().for_each(|(start, rule)| self.set(start, rule));
    }

    /// From `start` on, `rule` holds, whatever was said before.
    fn set(&mut self, start: ElfAddress, rule: Rule) {
        if start >= self.piece.end {
            return;
        }
        let offset = start.0.saturating_sub(self.piece.start.0) as u16;
        let rule = PackedRule::new(rule);
        while self.rows.pop_if(|(last, _)| *last >= offset).is_some() {}
        if self.rows.last().is_none_or(|(_, last)| *last != rule) {
            self.rows.push((offset, rule));
        }
    }
}

// They read the host's own libraries.
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
