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

/// Samples in the interpreter whose thread had no state to find. A search is too dear to go on for ever.
const MAX_FAILED_SEARCHES: u32 = 8;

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
    fn heed_search(&mut self, found: i64, is_in_interpreter: bool) {
        if found == slot::UNKNOWN || self.settings.slot != slot::UNKNOWN {
            return;
        }
        self.failed_searches += u32::from(found == slot::NONE && is_in_interpreter);
        if found != slot::NONE || self.failed_searches > MAX_FAILED_SEARCHES {
            (self.settings.slot, self.has_news) = (found, true);
        }
        if self.settings.slot == slot::NONE {
            log::warn!(
                "a process shows only native frames: its interpreter was loaded with dlopen ({})",
                self.language.description()
            );
        }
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
        let Some((&found, words)) = sample.runtime.split_first() else { return Vec::new() };
        let parts =
            Vec::from_iter((0..places.len()).map(|at| self.language.part(&places[at..], is_whole)));
        self.heed_search(found as i64, parts.contains(&Part::Call));
        let is_leaf_generated = matches!(places.first(), Some(Place::Anonymous(_)));
        let mut frames = bytemuck::try_cast_slice(words).unwrap_or_default().to_vec();
        L::sift(&mut self.cache.reader, &mut frames, sample, memory);
        self.groups(&frames, is_leaf_generated, memory).place(&parts, is_whole)
    }
}
