//! Goroutines that have no thread, as `runtime/runtime2.go` declares them.

use std::sync::Arc;

use host::Memory;
use model::{ChainEntry, Ending, Sample};
use pilotlight_ebpf::arch::RED_ZONE;
use pilotlight_ebpf::go::{G_NOTE, NOTE_LINK, Stack};
use pilotlight_ebpf::record::MAX_USER_FRAMES;
use pilotlight_ebpf::request::GoLabels;
use pilotlight_ebpf::runtime::hash::mix;

use crate::runtime::outside::{Task, copy_range};
use crate::runtime::published::request_of_goroutine;

pub const MAX_GOROUTINES: u64 = 1 << 24;

/// Where `goid` is. It is the first in Go 1.23 and 1.24, and there the second is never 1 for long.
const ID_OFFSETS: [usize; 2] = [160, 152];
/// From `goid`.
const STATUS_BELOW: usize = 8;
const REASON_ABOVE: usize = 24;

const RUNNABLE: u32 = 1;
const WAITING: u32 = 4;
const PREEMPTED: u32 = 9;
/// Since Go 1.26: waiting, and found to wait for ever.
const LEAKED: u32 = 10;
/// With any of them while the collector reads the stack.
const SCANNED: u32 = 0x1000;

/// The start of a `runtime.g`.
pub struct G([u64; 24]);

impl G {
    /// Absent unless its note points back at it.
    pub fn read(address: u64, memory: Memory) -> Option<Self> {
        let g = Self(memory.value(address)?);
        (g.noted(16) == address).then_some(g)
    }

    fn noted(&self, offset: u64) -> u64 {
        self.0[(G_NOTE + offset) as usize / 8]
    }

    /// Of the first goroutine.
    pub fn offset_of_first_id(&self) -> Option<usize> {
        ID_OFFSETS.into_iter().find(|offset| self.0[offset / 8] == 1)
    }
}

pub struct Goroutines {
    list: u64,
    id_offset: usize,
    reasons: Vec<Option<Arc<str>>>,
    /// Where the list's entries were when they were counted, and the first of them.
    entries: u64,
    first: Vec<u64>,
}

impl Goroutines {
    pub fn new(list: u64, id_offset: usize, reasons: Vec<Option<Arc<str>>>) -> Self {
        Self { list, id_offset, reasons, entries: 0, first: Vec::new() }
    }

    /// Those that have ended stay in the list, to be used again.
    pub fn count(&mut self, memory: Memory) -> Option<usize> {
        const KEPT: u64 = 512;
        let [entries, length]: [u64; 2] = memory.value(self.list)?;
        (self.entries, self.first) = (entries, vec![0; length.min(KEPT) as usize]);
        memory
            .read(entries, bytemuck::cast_slice_mut(&mut self.first))
            .then_some(length.min(MAX_GOROUTINES) as usize)
    }

    pub fn parked(&self, place: usize, labels: GoLabels, memory: Memory) -> Option<Task> {
        let far = || memory.value(self.entries.wrapping_add(8 * place as u64));
        let address = self.first.get(place).copied().or_else(far)?;
        let g = G::read(address, memory)?;
        let (status, machine) =
            (g.0[(self.id_offset - STATUS_BELOW) / 8] as u32 & !SCANNED, g.0[6]);
        let (stack, sp, pc) = (Stack { low: g.0[0], high: g.0[1] }, g.noted(0), g.noted(8));
        // One that waits on the system stack, as for the collector, is seen with its thread.
        if ![RUNNABLE, WAITING, PREEMPTED, LEAKED].contains(&status)
            || machine != 0
            || !stack.contains(sp)
        {
            return None;
        }
        // It moved down a word in Go 1.25. A goroutine that has yet to start has none.
        let bp = [16, 8]
            .map(|above| g.noted(NOTE_LINK + above))
            .into_iter()
            .find(|&bp| stack.contains(bp));
        let is_ready = [RUNNABLE, PREEMPTED].contains(&status);
        let reason = if is_ready { 0 } else { g.0[(self.id_offset + REASON_ABOVE) / 8] as u8 };
        let mut sample = Sample {
            user: vec![if bp.is_some() {
                ChainEntry::returning_to(pc)
            } else {
                ChainEntry::interrupted(pc)
            }],
            ending: Ending::Resume { sp, bp: bp.unwrap_or(0), snapshot_refused: false },
            awaited: self.reasons.get(usize::from(reason)).cloned().flatten(),
            request: request_of_goroutine(labels, address, memory),
            ..Sample::default()
        };
        copy_range(&mut sample, sp.saturating_sub(RED_ZONE).max(stack.low)..stack.high, memory);
        let frames =
            std::iter::successors(bp, |&bp| sample.stack.word(bp).filter(|&caller| caller > bp));
        let callers =
            frames.take(MAX_USER_FRAMES).filter_map(|bp| sample.stack.word(bp.wrapping_add(8)));
        // One that was preempted in a function with no frame has a caller that is in no chain.
        let likeness = if is_ready { address } else { stack.high - sp };
        let key = [pc, likeness, reason.into(), is_ready.into()]
            .into_iter()
            .chain(callers)
            .chain(sample.request.iter().copied())
            .fold(0, mix);
        Some(Task { key, is_ready, sample })
    }
}
