//! A Java thread that holds still. The copy of its stack is all that is needed, unless it carries a
//! virtual thread that has frames on the heap.

use host::Memory;
use model::Sample;
use pilotlight_ebpf::arch::Registers;
use pilotlight_ebpf::runtime::hotspot::{LINK_BYTES, MAX_BYTES, MAX_CHUNKS};
use pilotlight_ebpf::survey::Sighting;

use super::build::Variables;
use super::continuations::{Gates, Layout};
use super::peek::Peek;
use crate::runtime::outside::{Outside, Pages, copy_range};

pub struct Threads {
    variables: Variables,
    gates: Option<Gates>,
    /// Read once, when it is first needed.
    layout: Option<Option<Layout>>,
}

impl Threads {
    pub fn new(variables: Variables) -> Self {
        Self { variables, gates: None, layout: None }
    }

    /// Does what BPF does for a thread that runs.
    fn copy_chunks(&mut self, sp: u64, sample: &mut Sample, memory: Memory) -> Option<()> {
        let read = |address, into: &mut [u8]| memory.read(address, into);
        let (peek, Variables { exports, continuations, .. }) = (Peek(&read), &self.variables);
        let gates = self.gates.or_else(|| Gates::read(continuations, peek))?;
        self.gates = Some(gates);
        let stack = sample.stack.from(sp)?.as_chunks().0;
        stack.contains(&gates.barrier().to_le_bytes()).then_some(())?;
        let read_layout = || Layout::read(exports, continuations, gates, peek);
        let layout = self.layout.get_or_insert_with(read_layout).as_ref()?;

        let (settings, pages) = (&layout.settings, &Pages::new(memory));
        let thread = layout.threads(peek)?.into_iter().find(|&it| settings.owns(it, sp, pages))?;
        let entry = settings.entry(thread, pages)?;
        sample.runtime.push(entry);
        let (continuation, mut next) = settings.tail(thread, entry, pages)?;
        let mut bytes_left = MAX_BYTES;
        for _ in 0..=MAX_CHUNKS {
            if next == 0 {
                sample.runtime.push(0);
                break;
            }
            let chunk = settings.chunk(next, continuation, pages)?;
            next = chunk.parent;
            if let [sp, bottom] = chunk.frames
                && sp < bottom
            {
                let end = sp + (bottom - sp).min(bytes_left);
                copy_range(
                    sample,
                    sp.saturating_sub(LINK_BYTES)..end.saturating_add(LINK_BYTES),
                    memory,
                );
                sample.runtime.extend(chunk.frames);
                bytes_left = bytes_left.checked_sub(bottom - sp)?;
            }
        }
        Some(())
    }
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
        self.copy_chunks(thread.registers.0[Registers::SP], sample, memory);
        is_still()
    }
}
