//! The frames of a thread that holds still, in the words that BPF would send.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use foldhash::HashSet;
use host::Memory;
use model::Sample;
use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::interpreter::{
    Frame, Interpreter, MAX_FRAMES, MAX_STEPS, Next, SEARCHED_SLOTS, Settings, Thread,
    searched_slot, slot,
};
use pilotlight_ebpf::survey::Sighting;

use crate::runtime::outside::{Outside, Pages};

const MAX_KNOWN: usize = 1 << 12;

pub struct Threads<Walk> {
    settings: Settings,
    /// Functions that have been sent, and so need no haste.
    known: HashSet<(u64, u32)>,
    walk: PhantomData<Walk>,
}

impl<Walk: Interpreter> Threads<Walk> {
    pub fn new(settings: Settings) -> Self {
        Self { settings, known: HashSet::default(), walk: PhantomData }
    }

    fn state_of(&mut self, thread: &Sighting, pages: &Pages) -> Option<u64> {
        if self.settings.only_state != 0 {
            return (thread.glance.tid == thread.process.pid).then_some(self.settings.only_state);
        }
        if self.settings.slot == slot::UNNEEDED {
            return Some(0);
        }
        let word_at = |slot| pages.word(thread.thread_pointer.wrapping_add_signed(slot));
        if self.settings.slot == slot::UNKNOWN {
            let walk = self.settings.interpreter::<Walk>();
            let is_it = |word: u64| {
                word != 0
                    && word.is_multiple_of(8)
                    && walk.is_state(word, thread.thread_pointer, pages)
            };
            let mut slots = (0..SEARCHED_SLOTS).map(searched_slot);
            self.settings.slot = slots.find(|&slot| is_it(word_at(slot)))?;
        }
        Some(word_at(self.settings.slot)).filter(|&state| state != 0)
    }

    fn frames_of(&mut self, thread: &Sighting, mut pages: Pages) -> Option<Vec<Frame>> {
        let state = self.state_of(thread, &pages)?;
        let (walk, mut cursor) = (self.settings.interpreter::<Walk>(), Walk::Cursor::zeroed());
        let (registers, pointer) = (&thread.registers, thread.thread_pointer);
        walk.begin(
            state,
            &Thread { registers, pointer, outermost: &registers.cursor(), like_luajit: &[0; 2] },
            &mut cursor,
            &pages,
        )?;
        let mut frames = Vec::new();
        for _ in 0..MAX_STEPS {
            match walk.step(&mut cursor, &mut pages) {
                Some(Next::Frame(frame)) if frames.len() < MAX_FRAMES as usize => {
                    frames.push(frame)
                }
                Some(Next::Again) => {}
                Some(Next::End) => return Some(frames),
                _ => break,
            }
        }
        frames.push(Frame::CUT);
        Some(frames)
    }
}

impl<Walk: Interpreter + Send> Outside for Threads<Walk> {
    fn read_frames(
        &mut self,
        thread: &Sighting,
        sample: &mut Sample,
        memory: Memory,
        is_still: &dyn Fn() -> bool,
    ) -> bool {
        let frames = self.frames_of(thread, Pages::new(memory)).unwrap_or_default();
        if !is_still() {
            return false;
        }
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        for frame in &frames {
            sample.is_urgent |= self.known.insert((frame.key, frame.fingerprint));
        }
        sample.runtime = [&[slot::UNKNOWN as u64], bytemuck::cast_slice(&frames)].concat();
        true
    }
}
