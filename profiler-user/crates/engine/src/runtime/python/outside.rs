//! The frames of a thread that holds still, or of a task, in the words that BPF would send.

use std::sync::Arc;

use foldhash::HashMap;
use host::Memory;
use model::{Ending, Pid, Sample};
use pilotlight_ebpf::runtime::MAX_WORDS;
use pilotlight_ebpf::runtime::hash::mix;
use pilotlight_ebpf::runtime::python::identity::{FileName, Identity};
use pilotlight_ebpf::runtime::python::{ABSENT, Frame};
use pilotlight_ebpf::survey::Sighting;

use super::asyncio::Tasks;
use super::build::{MARK_SHIFT, Python};
use super::objects::Objects;
use crate::runtime::outside::{Outside, Pages, Task};

const MAX_THREADS: usize = 1 << 15;
const MAX_INTERPRETERS: usize = 64;
const MAX_KNOWN: usize = 1 << 12;
/// On arm64, `pthread_self` is this near under the thread pointer. On x86-64 they are equal.
const THREAD_BLOCK_BYTES: u64 = 4096;

pub struct Threads {
    python: Arc<Python>,
    bias: u64,
    /// Where each thread's state was last found. It is checked before it is used.
    states: HashMap<Pid, u64>,
    /// By their code's address: fingerprints that were taken while a thread held that code.
    proven: HashMap<u64, u32>,
    tasks: Tasks,
    /// What `tasks` last found.
    entries: Vec<u64>,
}

fn code_of(frame: &Frame) -> u64 {
    frame.code_and_mark & ((1 << MARK_SHIFT) - 1)
}

impl Threads {
    pub fn new(python: Arc<Python>, bias: u64) -> Self {
        let (states, proven, tasks, entries) = Default::default();
        Self { python, bias, states, proven, tasks, entries }
    }

    fn all_states(&self, pages: &Pages) -> impl Iterator<Item = u64> {
        let offsets = self.python.settings.offsets;
        let list = move |first: u64, link: u16| {
            std::iter::successors(Some(first), move |&entry| Some(pages.field(entry, link)))
                .take_while(|&entry| entry != 0)
        };
        let runtime = self.python.settings.runtime.wrapping_add(self.bias);
        let interpreters =
            list(pages.field(runtime, offsets.runtime_interpreters), offsets.interpreter_next);
        let states = interpreters.take(MAX_INTERPRETERS).flat_map(move |it| {
            list(pages.field(it, offsets.interpreter_threads), offsets.thread_next)
        });
        states.take(MAX_THREADS)
    }

    fn newest_frame(&mut self, thread: &Sighting, pages: &Pages) -> Option<u64> {
        let offsets = self.python.settings.offsets;
        let enter = |state: u64| {
            let is_its = thread.thread_pointer.wrapping_sub(pages.field(state, offsets.thread_id))
                < THREAD_BLOCK_BYTES;
            let mut frame = if is_its { pages.field(state, offsets.thread_frame) } else { 0 };
            if offsets.record_frame != ABSENT {
                frame = pages.field(frame, offsets.record_frame);
            }
            (frame != 0).then_some((state, frame))
        };
        let known = self.states.get(&thread.glance.tid).copied();
        let (state, frame) = known.into_iter().chain(self.all_states(pages)).find_map(enter)?;
        if self.states.len() >= MAX_THREADS {
            self.states.clear();
        }
        self.states.insert(thread.glance.tid, state);
        Some(frame)
    }

    /// With no fingerprint yet.
    fn frame_at(&self, address: u64, pages: &Pages) -> Option<Frame> {
        let offsets = &self.python.settings.offsets;
        let at = |offset: u16| address.wrapping_add(offset.into());
        let mark: u8 =
            if offsets.frame_mark == ABSENT { 1 } else { pages.value(at(offsets.frame_mark))? };
        // Since 3.14, the low bits of a reference are flags.
        let code = (pages.value::<u64>(at(offsets.frame_code))? & !7) << 8 >> 8;
        let instruction = pages.value(at(offsets.frame_instruction))?;
        Some(Frame {
            code_and_mark: code | u64::from(mark) << MARK_SHIFT,
            instruction,
            fingerprint: 0,
        })
    }

    fn take_fingerprints(&self, frames: &mut [Frame], pages: &Pages) {
        let (settings, mut file) = (&self.python.settings, FileName::default());
        for frame in frames
            .iter_mut()
            .filter(|it| it.code_and_mark >> MARK_SHIFT < settings.first_empty_mark)
        {
            let identity: Option<Identity> =
                pages.value(Identity::address(code_of(frame), &settings.offsets));
            let read = |address| pages.value(address).unwrap_or_default();
            frame.fingerprint =
                identity.map_or(0, |it| it.fingerprint(&settings.offsets, &mut file, read));
        }
    }

    fn objects<'a>(&self, pages: &'a Pages) -> Objects<'a> {
        Objects {
            pages,
            minor: self.python.minor,
            bias: self.bias,
            ascii_text: self.python.settings.offsets.ascii_text,
        }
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
        let (pages, mut frames) = (Pages::new(memory), Vec::new());
        let mut next = self.newest_frame(thread, &pages).unwrap_or(0);
        while next != 0 {
            // A frame with no code says that more was left.
            let frame =
                (frames.len() + 1 < MAX_WORDS / 2).then(|| self.frame_at(next, &pages)).flatten();
            frames.push(frame.unwrap_or_default());
            next =
                frame.map_or(0, |_| pages.field(next, self.python.settings.offsets.frame_previous));
        }
        // Fingerprints take longer than many waits last. Those that are as before need no still thread.
        if !is_still() {
            return false;
        }
        self.take_fingerprints(&mut frames, &pages);
        sample.is_urgent =
            frames.iter().any(|it| self.proven.get(&code_of(it)) != Some(&it.fingerprint));
        if sample.is_urgent && !is_still() {
            return false;
        }
        if self.proven.len() >= MAX_KNOWN {
            self.proven.clear();
        }
        self.proven.extend(frames.iter().map(|frame| (code_of(frame), frame.fingerprint)));
        sample.runtime = bytemuck::cast_slice(&frames).into();
        true
    }

    fn task_name(&self) -> Option<&'static str> {
        Some("asyncio task")
    }

    fn count_tasks(&mut self, memory: Memory, now_ns: u64) -> usize {
        let pages = Pages::new(memory);
        // Before 3.14, one thread leads to all tasks.
        let wanted = if self.python.tasks.thread_tasks == ABSENT { 1 } else { MAX_THREADS };
        let (threads, objects) =
            (Vec::from_iter(self.all_states(&pages).take(wanted)), self.objects(&pages));
        self.entries =
            self.tasks.all(&self.python, &objects, &threads, memory, now_ns).unwrap_or_default();
        self.entries.len()
    }

    fn task(&mut self, place: usize, memory: Memory) -> Option<Task> {
        let (pages, entry) = (Pages::new(memory), *self.entries.get(place)?);
        let awaits = self.tasks.awaits(&self.python, &self.objects(&pages), entry)?;
        let mut frames: Vec<_> = awaits
            .frames
            .iter()
            .map(|&frame| self.frame_at(frame, &pages))
            .collect::<Option<_>>()?;
        self.take_fingerprints(&mut frames, &pages);
        let runtime: Vec<u64> = bytemuck::cast_slice(&frames).into();
        let key = runtime.iter().copied().fold(awaits.is_ready.into(), mix);
        Some(Task {
            key,
            is_ready: awaits.is_ready,
            sample: Sample { runtime, ending: Ending::Root, ..Sample::default() },
        })
    }
}
