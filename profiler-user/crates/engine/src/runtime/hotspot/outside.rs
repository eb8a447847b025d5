//! A Java thread that holds still. The copy of its stack is all that is needed, unless it carries a
//! virtual thread that has frames on the heap.

use foldhash::HashMap;
use host::Memory;
use model::{Pid, Sample};
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::runtime::hotspot::{LINK_BYTES, MAX_BYTES, MAX_CHUNKS, Settings};
use pilotlight_ebpf::survey::Sighting;

use super::build::Variables;
use super::continuations::{Gates, Layout};
use super::peek::Peek;
use crate::arch::NATIVE;
use crate::runtime::outside::{Outside, Pages, copy_range};

const MAX_CARRIERS: usize = 1024;

pub struct Threads {
    variables: Variables,
    gates: Option<Gates>,
    /// Read once, when it is first needed.
    layout: Option<Option<Layout>>,
    /// The `JavaThread` of each.
    carriers: HashMap<Pid, u64>,
}

impl Threads {
    pub fn new(variables: Variables) -> Self {
        Self { variables, gates: None, layout: None, carriers: HashMap::default() }
    }

    /// Does what BPF does for a thread that runs.
    fn copy_chunks(
        &mut self,
        sighting: &Sighting,
        sample: &mut Sample,
        memory: Memory,
    ) -> Option<()> {
        let read = |address, into: &mut [u8]| memory.read(address, into);
        let (peek, Variables { exports, continuations, .. }) = (Peek(&read), &self.variables);
        let (tid, sp) = (sighting.glance.tid, sighting.registers.0[Registers::SP]);
        let gates = self.gates.or_else(|| Gates::read(continuations, peek))?;
        self.gates = Some(gates);
        let mask = NATIVE.address_mask(sp);
        let is_barrier = |word: &[u8; 8]| u64::from_le_bytes(*word) & mask == gates.barrier;
        sample.stack.from(sp)?.as_chunks().0.iter().any(is_barrier).then_some(())?;
        let read_layout = || Layout::read(exports, continuations, gates, peek);
        let layout = self.layout.get_or_insert_with(read_layout).as_ref()?;

        let (settings, pages) = (&layout.settings, &Pages::new(memory));
        let is_own = |thread: &u64| settings.owns(*thread, sp, pages);
        let known = self.carriers.get(&tid).copied().filter(is_own);
        let thread = known.or_else(|| layout.threads(peek)?.into_iter().find(is_own))?;
        if self.carriers.len() >= MAX_CARRIERS {
            self.carriers.clear();
        }
        self.carriers.insert(tid, thread);

        let entry = settings.entry(thread, sp, pages)?;
        let words = chunks(settings, thread, entry, pages);
        for &[sp, bottom] in words.as_chunks().0 {
            let end = bottom.min(sp.saturating_add(MAX_BYTES)).saturating_add(LINK_BYTES);
            copy_range(sample, sp.saturating_sub(LINK_BYTES)..end, memory);
        }
        // The collector does not hold still.
        let is_unmoved = words == chunks(settings, thread, entry, &Pages::new(memory));
        sample.runtime = [&[entry][..], if is_unmoved { &words[..] } else { &[] }].concat();
        Some(())
    }
}

/// The words that follow the entry's.
fn chunks(settings: &Settings, thread: u64, entry: u64, pages: &Pages) -> Vec<u64> {
    let (mut words, mut bytes) = (Vec::new(), 0u64);
    let Some((continuation, mut next)) = settings.tail(thread, entry, pages) else { return words };
    for _ in 0..=MAX_CHUNKS {
        if next == 0 {
            words.push(0);
            break;
        }
        let Some(chunk) = settings.chunk(next, continuation, pages).filter(|_| bytes <= MAX_BYTES)
        else {
            break;
        };
        next = chunk.parent;
        if let [sp, bottom] = chunk.frames
            && sp < bottom
        {
            words.extend(chunk.frames);
            bytes = bytes.saturating_add(bottom - sp);
        }
    }
    words
}

impl Outside for Threads {
    fn read_frames(
        &mut self,
        thread: &Sighting,
        sample: &mut Sample,
        memory: Memory,
        is_still: &dyn Fn() -> bool,
    ) -> bool {
        sample.is_urgent = true;
        self.copy_chunks(thread, sample, memory);
        is_still()
    }
}
