//! Unwinds in user space, from a snapshot of the stack.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use gimli::UnwindContext;
use model::{ChainEntry, ElfAddress, Ending, Sample, Truncation};
use pilotlight_ebpf::record::MAX_USER_FRAMES;
use pilotlight_ebpf::rule::{Crossing, Cursor, Rule, Step};

use super::generated::Generated;
use super::place::{Locator, Place, SpaceAt, Stepper};
use super::rows::{WayOut, way_out};
use crate::arch::{Abi, Processor, RegisterFile};
use crate::binary::{BinaryId, guarded};

/// About 4 MiB. The cache starts over when it is full.
const MAX_CACHED_ADDRESSES: usize = 14_000;

pub struct Finisher {
    processor: &'static dyn Processor,
    ways_out: HashMap<(BinaryId, ElfAddress), WayOut>,
    unchained: HashMap<(BinaryId, ElfAddress), bool>,
    context: UnwindContext<usize>,
}

impl Finisher {
    pub fn new(processor: &'static dyn Processor) -> Self {
        let (ways_out, unchained) = Default::default();
        Self { processor, ways_out, unchained, context: UnwindContext::new() }
    }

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
        let slot = match self.ways_out.entry((binary.id, address)) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(slot) => slot,
        };
        let is_ours = binary.layout().is_some_and(|layout| layout.is_for(self.processor));
        let found = if is_ours { way_out(binary, address, &mut self.context) } else { None };
        Ok(slot.insert(found.ok_or(Truncation::UnreadableFile)?))
    }

    /// Appends the callers of the last frame in `sample.user`.
    pub fn finish(
        &mut self,
        sample: &mut Sample,
        space: SpaceAt,
        generated: Generated,
        mut stepper: Option<&mut dyn Stepper>,
    ) -> Result<(), Truncation> {
        let (Ending::Resume { sp, bp, snapshot_refused }, Some(&(mut entry))) =
            (sample.ending, sample.user.last())
        else {
            return Err(Truncation::UnknownCode);
        };
        let (processor, abi) = (self.processor, self.processor.abi());
        let address_mask = processor.address_mask(space.space.end().0.max(sp));
        let mut registers = match &sample.user_registers {
            Some(registers) if sample.user.len() == 1 => processor.by_dwarf_number(registers),
            _ => registers_at(abi, Cursor { ip: entry.0, sp, bp, ..Cursor::default() }),
        };
        let mut locator = Locator::new(space);
        let is_frame_pointer =
            |way_out: &WayOut| matches!(way_out, WayOut::Inferred(Rule::FramePointer));
        let generated_at = |entry: ChainEntry| {
            space.find(entry.instruction()).filter(|mapping| mapping.binary().is_none())
        };
        let mut bp_is_chained = sample.user.iter().rev().nth(1).is_some_and(|&callee| {
            generated_at(callee).is_none_or(|it| generated.rule_in(it) == Rule::FramePointer)
                && self.way_out(callee, &mut locator).is_ok_and(is_frame_pointer)
        });
        let mut go_thread = sample.go_thread.as_deref().copied().unwrap_or_default();
        loop {
            // .NET's precompiled code is in files that are no ELF.
            let is_generated = |locator: &mut Locator| {
                locator
                    .locate(entry.instruction())
                    .is_some_and(|(_, it)| !matches!(it, Place::InElf(..)))
            };
            let stepped = match &mut stepper {
                Some(stepper) if is_generated(&mut locator) => {
                    stepper.step(sample, space.time_ns, &mut registers)
                }
                _ => None,
            };
            match stepped {
                None => {}
                Some(Step::Moved) if sample.user.len() >= MAX_USER_FRAMES => {
                    return Err(Truncation::TooDeep);
                }
                Some(Step::Moved) => {
                    entry = ChainEntry::returning_to(registers[usize::from(abi.ip)].unwrap_or(0));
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
            let value = |register: u8| registers[usize::from(register)].unwrap_or(0);
            let cursor =
                Cursor { ip: entry.0, sp: value(abi.sp), bp: value(abi.bp), ..Cursor::default() };
            let of_runtime = match way_out {
                WayOut::Inferred(Rule::FramePointer) if generated != Generated::FramePointers => {
                    generated_at(entry).map(|mapping| generated.rule_at(mapping, &cursor, sample))
                }
                _ if sample.user.len() == 1 => generated.rule_of_leaf(&cursor),
                _ => None,
            }
            .map(WayOut::Inferred);
            let way_out = of_runtime.as_ref().unwrap_or(way_out);
            let of_leaf = sample.leaf_rule.map(WayOut::Inferred);
            let way_out = match &of_leaf {
                Some(of_leaf) if sample.user.len() == 1 && is_frame_pointer(way_out) => of_leaf,
                _ => way_out,
            };
            // Also gives whether the caller was interrupted, and made no call.
            let mut by_rule = |rule| {
                let value = |register: u8| registers[usize::from(register)];
                let (Some(sp), Some(bp)) = (value(abi.sp), value(abi.bp)) else {
                    return (Step::Unreadable, false);
                };
                let link = value(abi.return_address).unwrap_or(0);
                let mut cursor =
                    Cursor { ip: entry.0, sp, bp, bp_is_chained: bp_is_chained.into(), link };
                let step =
                    processor.step(rule, &mut cursor, &mut go_thread, address_mask, &sample.stack);
                registers = registers_at(abi, cursor);
                (step, ChainEntry(cursor.ip).is_interrupted())
            };
            let (step, is_interrupted) = match way_out {
                // Only the compact form knows how to do without the stack pointer, or with no rule
                // for the interrupted program counter.
                WayOut::Described(recipe)
                    if abi.has_link_register()
                        && (bp_is_chained || recipe.is_signal_trampoline) =>
                {
                    by_rule(processor.compact(recipe))
                }
                WayOut::Described(recipe) => {
                    let step = recipe.step(abi, address_mask, &mut registers, &sample.stack);
                    (step, recipe.is_signal_trampoline)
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
            let address = registers[usize::from(abi.ip)].unwrap_or(0);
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

    /// Go's tables give a frame its size some instructions before it is in the chain, and after.
    fn is_unchained(&mut self, leaf: ChainEntry, locator: &mut Locator) -> bool {
        let has_frame = matches!(
            self.way_out(leaf, locator),
            Ok(WayOut::Inferred(
                Rule::FromSp { bp_slot: 2, .. } | Rule::Linked { saves_bp: true, .. }
            ))
        );
        if !has_frame {
            return false;
        }
        let place = locator.locate(leaf.instruction());
        let Some((mapping, Place::InElf(id, address))) = place else { return false };
        if self.unchained.len() >= MAX_CACHED_ADDRESSES {
            self.unchained.clear();
        }
        let look = || {
            let binary = mapping.binary()?;
            let (contents, layout) = (binary.contents()?, binary.layout()?);
            guarded(&contents, || {
                let code = layout.bytes_from(contents.bytes(), address)?;
                Some(self.processor.is_go_frame_unchained(code))
            })?
        };
        *self.unchained.entry((id, address)).or_insert_with(|| look().unwrap_or(true))
    }

    /// Cuts a frame-pointer chain at the first entry that is not code, and tells whether what is
    /// left reaches a thread's entry point and skips no caller on the way.
    pub fn check_chain(&mut self, sample: &mut Sample, space: SpaceAt) -> Result<(), Truncation> {
        let (mut locator, chain) = (Locator::new(space), &mut sample.user);
        let (is_unwound, processor) = (sample.is_unwound, self.processor);
        // A leaf that has saved nothing is in no chain, and its caller only in the link register.
        if processor.abi().has_link_register()
            && !is_unwound
            && let (Some(&leaf), Some(registers)) = (chain.first(), &sample.user_registers)
            && let Ok(Rule::Linked { link_slot: 0, .. }) =
                self.way_out(leaf, &mut locator).map(|way_out| way_out.compact(processor))
        {
            let Cursor { sp, link, .. } = processor.cursor(registers);
            let link = link & processor.address_mask(space.space.end().0.max(sp));
            chain.insert(1, ChainEntry::returning_to(link));
        }
        let is_code = |entry: &&ChainEntry| locator.locate(entry.instruction()).is_some();
        chain.truncate(chain.iter().take_while(is_code).count());
        let first =
            chain.first().and_then(|leaf| locator.locate(leaf.instruction())?.0.binary()?.layout());
        if first.is_some_and(|layout| !layout.is_64_bit) {
            return Err(Truncation::ThirtyTwoBit);
        }
        if !is_unwound && chain.first().is_some_and(|&leaf| self.is_unchained(leaf, &mut locator)) {
            return Err(Truncation::FramePointers);
        }
        let mut has_let_go = false;
        for (index, &entry) in chain.iter().enumerate() {
            let way_out = self.way_out(entry, &mut locator).unwrap_or(&WayOut::Damaged);
            let is_last = index + 1 == chain.len();
            match way_out.compact(processor) {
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
            if !is_unwound && !is_in_chain(processor, way_out, index == 0) {
                break;
            }
        }
        Err(Truncation::FramePointers)
    }
}

/// Whether the next entry of a frame-pointer chain is this frame's caller.
fn is_in_chain(processor: &dyn Processor, way_out: &WayOut, is_leaf: bool) -> bool {
    match way_out.compact(processor) {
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
fn registers_at(abi: &Abi, cursor: Cursor) -> RegisterFile {
    let mut registers: RegisterFile = [None; _];
    registers[usize::from(abi.return_address)] = Some(cursor.link).filter(|&link| link != 0);
    registers[usize::from(abi.ip)] = Some(ChainEntry(cursor.ip).address().0);
    registers[usize::from(abi.sp)] = Some(cursor.sp);
    registers[usize::from(abi.bp)] = Some(cursor.bp);
    registers
}
