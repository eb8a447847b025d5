//! What Ruby, PHP, Perl, Erlang and LuaJIT share. Frames come in as the walk in `profiler-ebpf` gives them; they get
//! their names, and take the places of the interpreter's native frames.

mod cache;
mod language;
mod outside;
mod placing;

use std::sync::Arc;

use host::Memory;
use model::Sample;
use pilotlight_ebpf::runtime::RuntimeSettings;
use pilotlight_ebpf::runtime::interpreter::{Frame, Interpreter, Settings, flag, slot};

pub use language::{Code, Language, Part, State, text};

use super::frame::{Overlay, RuntimeFrame};
use super::kind::{Build, Runtime};
use super::outside::Outside;
use crate::unwind::{Generated, Place};
use cache::Cache;
use language::settings_of;
use placing::Groups;

/// A search for the thread's state is too dear for every sample of a process that has none. After so
/// many it pauses until the interpreter runs, and after so many pauses for good.
const SEARCHES_IN_A_ROW: u32 = 16;
const MAX_PAUSES: u32 = 8;

impl<L: Language> Build for L {
    fn describe(&self) -> String {
        self.description()
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        let (settings, cache) = (settings_of(&*self, bias), Cache::new(self.reader(bias)));
        Box::new(Running {
            language: self,
            bias,
            settings,
            has_news: false,
            failed_searches: 0,
            cache,
        })
    }

    fn outside(self: Arc<Self>, bias: u64) -> Box<dyn Outside> {
        Box::new(outside::Threads::<L::Walk>::new(settings_of(&*self, bias)))
    }
}

struct Running<L: Language> {
    language: Arc<L>,
    bias: u64,
    settings: Settings,
    has_news: bool,
    failed_searches: u32,
    cache: Cache<L>,
}

impl<L: Language> Running<L> {
    /// `found` is absent while BPF does not search.
    fn heed_search(&mut self, found: Option<i64>, is_in_interpreter: bool) {
        const MAX_FAILURES: u32 = MAX_PAUSES * SEARCHES_IN_A_ROW;
        let slot = match (self.settings.slot, found) {
            (slot::UNKNOWN, Some(slot::NONE)) => {
                self.failed_searches += 1;
                if self.failed_searches == MAX_FAILURES {
                    let runtime = self.language.description();
                    log::warn!(
                        "a process shows only native frames, as its threads' state was not found ({runtime})"
                    );
                }
                if self.failed_searches.is_multiple_of(SEARCHES_IN_A_ROW) {
                    slot::NONE
                } else {
                    slot::UNKNOWN
                }
            }
            (slot::UNKNOWN, Some(found)) => found,
            (slot::NONE, Some(found)) if ![slot::UNKNOWN, slot::NONE].contains(&found) => found,
            (slot::NONE, None) if is_in_interpreter && self.failed_searches < MAX_FAILURES => {
                slot::UNKNOWN
            }
            (slot, _) => slot,
        };
        self.has_news |= std::mem::replace(&mut self.settings.slot, slot) != slot;
    }

    fn groups(&mut self, frames: &[Frame], is_leaf_generated: bool, memory: Memory) -> Groups {
        let mut groups = Groups::default();
        for (index, &(mut frame)) in frames.iter().enumerate() {
            // Generated code tells its frame where it is only before a call.
            if index == 0 && is_leaf_generated && !L::KNOWS_EACH_INSTRUCTION {
                frame.position = 0;
            }
            // Its place would be among the native frames, which show it already.
            let is_called_from_c = frame.has(flag::BUILT_IN)
                && frames.get(index + 1).is_none_or(|caller| caller.has(flag::BUILT_IN));
            if frame.has(flag::CUT) {
                groups.cut();
            } else if !frame.has(flag::HIDDEN) && !is_called_from_c {
                groups.add(self.cache.frame(&frame, memory).unwrap_or_else(RuntimeFrame::unknown));
            }
            if frame.has(flag::ENTRY) {
                groups.end_call();
            }
        }
        groups
    }
}

impl<L: Language> Runtime for Running<L> {
    fn walk_settings(&self) -> RuntimeSettings {
        RuntimeSettings::new(L::Walk::KIND, self.settings)
    }

    fn new_walk_settings(&mut self) -> Option<RuntimeSettings> {
        std::mem::take(&mut self.has_news).then(|| self.walk_settings())
    }

    fn cached_bytes(&self) -> usize {
        self.cache.bytes()
    }

    fn generated(&self) -> Generated {
        self.language.generated(self.bias)
    }

    fn overlays(
        &mut self,
        sample: &Sample,
        places: &[Place],
        is_whole: bool,
        memory: Memory,
    ) -> Vec<Overlay> {
        let parts =
            Vec::from_iter((0..places.len()).map(|at| self.language.part(&places[at..], is_whole)));
        self.heed_search(
            sample.runtime.first().map(|&found| found as i64),
            parts.contains(&Part::Call),
        );
        let words = sample.runtime.get(1..).unwrap_or_default();
        let is_leaf_generated = matches!(places.first(), Some(Place::Anonymous(_)));
        let mut frames = bytemuck::try_cast_slice(words).unwrap_or_default().to_vec();
        L::sift(&mut self.cache.reader, &mut frames, sample, memory);
        self.groups(&frames, is_leaf_generated, memory).place(&parts, is_whole)
    }
}
