//! Unwinds in user space, from a snapshot of the stack.

use foldhash::HashMap;
use gimli::UnwindContext;
use pilotlight_ebpf::go::{self, Crossing, GoThread};
use pilotlight_ebpf::record::MAX_USER_FRAMES;
use pilotlight_ebpf::rule::{Cursor, Rule, Step};

use super::recipe::{HAS_LINK_REGISTER, RegisterFile};
use super::rows::{WayOut, way_out};
use super::{Locator, Place, SpaceAt, Stepper};
use crate::address::{ChainEntry, ElfAddress};
use crate::arch::{self, BP, IP, RETURN_ADDRESS, SP};
use crate::binary::BinaryId;
use crate::counts::Truncation;
use crate::raw::{Ending, Sample, StackMemory};

/// About 4 MiB. The cache starts over when it is full.
const MAX_CACHED_ADDRESSES: usize = 14_000;

#[derive(Default)]
pub struct Finisher {
    ways_out: HashMap<(BinaryId, ElfAddress), WayOut>,
    context: UnwindContext<usize>,
}

impl Finisher {
    fn way_out(&mut self, entry: ChainEntry, locator: &mut Locator) -> Result<&WayOut, Truncation> {
        let (mapping, place) =
            locator.locate(entry.instruction()).ok_or(Truncation::UnknownCode)?;
        let (binary, address) = match (mapping.binary(), place) {
            (None, _) => return Ok(&WayOut::Inferred(Rule::FramePointer)),
            (Some(binary), Place::InElf(_, address)) => (binary, address),
            (Some(_), _) => return Err(Truncation::UnreadableFile),
        };
        if self.ways_out.len() >= MAX_CACHED_ADDRESSES {
            self.ways_out.clear();
        }
        Ok(match self.ways_out.entry((binary.id, address)) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(slot) => slot.insert(
                way_out(binary, address, &mut self.context).ok_or(Truncation::UnreadableFile)?,
            ),
        })
    }

    /// Appends the callers of the last frame in `sample.user`.
    pub fn finish(
        &mut self,
        sample: &mut Sample,
        space: SpaceAt,
        mut stepper: Option<&mut dyn Stepper>,
    ) -> Result<(), Truncation> {
        let (Ending::Resume { sp, bp, snapshot_refused }, Some(&(mut entry))) =
            (sample.ending, sample.user.last())
        else {
            return Err(Truncation::UnknownCode);
        };
        let mut registers = match &sample.user_registers {
            Some(registers) if sample.user.len() == 1 => arch::dwarf_registers(registers),
            _ => registers_at(Cursor { ip: entry.0, sp, bp, ..Cursor::default() }),
        };
        let mut locator = Locator::new(space);
        let is_frame_pointer =
            |way_out: &WayOut| matches!(way_out, WayOut::Inferred(Rule::FramePointer));
        let callee = sample.user.iter().rev().nth(1);
        let mut bp_is_chained = callee
            .is_some_and(|&callee| self.way_out(callee, &mut locator).is_ok_and(is_frame_pointer));
        let mut go_thread = sample.go_thread.as_deref().copied().unwrap_or_default();
        loop {
            let generated = stepper
                .as_mut()
                .filter(|_| {
                    matches!(locator.locate(entry.instruction()), Some((_, Place::Anonymous(_))))
                })
                .and_then(|stepper| stepper.step(sample, space.time_ns, &mut registers));
            match generated {
                None => {}
                Some(Step::Moved) if sample.user.len() >= MAX_USER_FRAMES => {
                    return Err(Truncation::TooDeep);
                }
                Some(Step::Moved) => {
                    entry = ChainEntry::returning_to(registers[usize::from(IP)].unwrap_or(0));
                    sample.user.push(entry);
                    bp_is_chained = false;
                    continue;
                }
                Some(Step::Unreadable) if snapshot_refused => {
                    return Err(Truncation::SnapshotBudget);
                }
                Some(Step::Unreadable) => return Err(Truncation::SnapshotEnd),
                Some(_) => return Err(Truncation::GeneratedCode),
            }
            let way_out = self.way_out(entry, &mut locator).map_err(|reason| match reason {
                Truncation::UnknownCode if bp_is_chained => Truncation::NoUnwindInfo,
                reason => reason,
            })?;
            let of_leaf = sample.leaf_rule.map(WayOut::Inferred);
            let way_out = match &of_leaf {
                Some(of_leaf) if sample.user.len() == 1 && is_frame_pointer(way_out) => of_leaf,
                _ => way_out,
            };
            let mut by_rule = |rule| {
                step_by_rule(
                    rule,
                    entry,
                    bp_is_chained,
                    &mut registers,
                    &mut go_thread,
                    &sample.stack,
                )
            };
            let (step, is_interrupted) = match way_out {
                // Only the compact form knows how to do without the stack pointer, or with no rule
                // for the interrupted program counter.
                WayOut::Described(recipe)
                    if HAS_LINK_REGISTER && (bp_is_chained || recipe.is_signal_trampoline) =>
                {
                    by_rule(arch::compact(recipe))
                }
                WayOut::Described(recipe) => {
                    (recipe.step(&mut registers, &sample.stack), recipe.is_signal_trampoline)
                }
                WayOut::Inferred(rule) => by_rule(*rule),
                WayOut::Damaged => (Step::Unsupported, false),
            };
            bp_is_chained = is_frame_pointer(way_out);
            let has_no_rule = matches!(way_out, WayOut::Inferred(Rule::Unsupported));
            match step {
                Step::Moved if sample.user.len() >= MAX_USER_FRAMES => {
                    return Err(Truncation::TooDeep);
                }
                Step::Moved => {}
                Step::Root => return Ok(()),
                Step::Unreadable if snapshot_refused => return Err(Truncation::SnapshotBudget),
                _ if bp_is_chained || has_no_rule => return Err(Truncation::NoUnwindInfo),
                Step::Unreadable => return Err(Truncation::SnapshotEnd),
                Step::Unsupported | Step::Implausible => return Err(Truncation::BadUnwindInfo),
            }
            let address = registers[usize::from(IP)].unwrap_or(0);
            entry = if is_interrupted {
                ChainEntry::interrupted(address)
            } else {
                ChainEntry::returning_to(address)
            };
            sample.user.push(entry);
        }
    }

    /// Why the kernel's walk could not leave the last frame of `chain`.
    pub fn why_broken(&mut self, chain: &[ChainEntry], space: SpaceAt) -> Truncation {
        match chain.last().map(|&last| self.way_out(last, &mut Locator::new(space))) {
            Some(Ok(WayOut::Inferred(_))) => Truncation::NoUnwindInfo,
            Some(Err(reason)) => reason,
            _ => Truncation::BadUnwindInfo,
        }
    }

    /// Cuts a frame-pointer chain at the first entry that is not code, and tells whether what is
    /// left reaches a thread's entry point and skips no caller on the way.
    pub fn check_chain(&mut self, sample: &mut Sample, space: SpaceAt) -> Result<(), Truncation> {
        let (mut locator, chain) = (Locator::new(space), &mut sample.user);
        let is_unwound = sample.is_unwound;
        // A leaf that has saved nothing is in no chain, and its caller only in the link register.
        if let (true, Some(&leaf), Some(registers)) =
            (HAS_LINK_REGISTER && !is_unwound, chain.first(), &sample.user_registers)
            && let Ok(Rule::Linked { link_slot: 0, .. }) =
                self.way_out(leaf, &mut locator).map(WayOut::compact)
        {
            let link = registers.cursor().link & ((1 << arch::address_bits()) - 1);
            chain.insert(1, ChainEntry::returning_to(link));
        }
        chain.truncate(
            chain.iter().take_while(|entry| locator.locate(entry.instruction()).is_some()).count(),
        );
        let first =
            chain.first().and_then(|leaf| locator.locate(leaf.instruction())?.0.binary()?.layout());
        if first.is_some_and(|layout| !layout.is_64_bit) {
            return Err(Truncation::ThirtyTwoBit);
        }
        let mut has_let_go = false;
        for (index, &entry) in chain.iter().enumerate() {
            let way_out = self.way_out(entry, &mut locator).unwrap_or(&WayOut::Damaged);
            let is_last = index + 1 == chain.len();
            match way_out.compact() {
                Rule::Go { crossing: Crossing::Scheduler, .. } => has_let_go = true,
                // Older versions of Go leave the chain leading on, into the goroutine that was let go.
                Rule::Go { crossing: Crossing::Suspended, .. } if has_let_go => {
                    chain.truncate(index + 1);
                    return Ok(());
                }
                Rule::Go { crossing: Crossing::Suspended, .. } if is_unwound && is_last => {
                    return Ok(());
                }
                Rule::Root if is_last => return Ok(()),
                _ => {}
            }
            if !is_unwound && !is_in_chain(way_out, index == 0) {
                break;
            }
        }
        Err(Truncation::FramePointers)
    }
}

/// Whether the next entry of a frame-pointer chain is this frame's caller.
fn is_in_chain(way_out: &WayOut, is_leaf: bool) -> bool {
    match way_out.compact() {
        Rule::FramePointer
        | Rule::Realigned { .. }
        | Rule::FromBp { cfa_offset: 16, bp_slot: 2 } => true,
        // Go's frames are described by their size. C with such a rule has only saved the register.
        Rule::FromSp { bp_slot: 2, .. } => matches!(way_out, WayOut::Inferred(_)),
        Rule::Linked { link_slot, saves_bp, .. } => saves_bp || (is_leaf && link_slot == 0),
        Rule::Go { crossing: Crossing::Suspended | Crossing::Resuming, .. } => false,
        Rule::Go { frame_bytes, .. } => frame_bytes > 0,
        _ => false,
    }
}

/// The registers that the kernel's walk tracks.
fn registers_at(cursor: Cursor) -> RegisterFile {
    let mut registers = [None; arch::DWARF_REGISTERS];
    registers[usize::from(RETURN_ADDRESS)] = Some(cursor.link).filter(|&link| link != 0);
    registers[usize::from(IP)] = Some(ChainEntry(cursor.ip).address().0);
    registers[usize::from(SP)] = Some(cursor.sp);
    registers[usize::from(BP)] = Some(cursor.bp);
    registers
}

/// Also returns whether the caller was interrupted, and made no call.
fn step_by_rule(
    rule: Rule,
    entry: ChainEntry,
    bp_is_chained: bool,
    registers: &mut RegisterFile,
    go_thread: &mut GoThread,
    stack: &StackMemory,
) -> (Step, bool) {
    let (Some(sp), Some(bp)) = (registers[usize::from(SP)], registers[usize::from(BP)]) else {
        return (Step::Unreadable, false);
    };
    let link = registers[usize::from(RETURN_ADDRESS)].unwrap_or(0);
    let mut cursor = Cursor { ip: entry.0, sp, bp, bp_is_chained: bp_is_chained.into(), link };
    let address_mask = (1 << arch::address_bits()) - 1;
    let read = |address| stack.word(address);
    let step = match rule {
        Rule::Go { crossing, frame_bytes } => {
            go::step(crossing, frame_bytes, &mut cursor, go_thread, address_mask, read)
        }
        _ => pilotlight_ebpf::arch::step(rule, &mut cursor, address_mask, read),
    };
    *registers = registers_at(cursor);
    (step, ChainEntry(cursor.ip).is_interrupted())
}
