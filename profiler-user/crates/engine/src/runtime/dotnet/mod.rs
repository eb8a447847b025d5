//! .NET 8 and later. Small methods keep no frame pointer, so BPF copies the stack, and each frame is
//! left by the unwind codes that the runtime has for it. Names come from each assembly's metadata.

mod code;
mod code_map;
mod frames;
mod layout;
mod metadata;
mod methods;

use std::sync::{Arc, LazyLock};

use bytemuck::Zeroable;
use host::Memory;
use model::Sample;
use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::rule::{Cursor, Rule, Step};
use pilotlight_ebpf::runtime::{RuntimeSettings, kind};

use super::frame::{Overlay, RuntimeFrame};
use super::kind::{Build, Kind, Runtime};
use super::outside::{Outside, Pages};
use crate::arch::{NATIVE, RegisterFile};
use crate::unwind::{Generated, Place, Stepper};
use code::Sites;
use layout::Layout;

pub const KIND: Kind = Kind {
    is_likely: |name| name == "libcoreclr.so",
    recognize: |image| {
        let table = image.symbol("g_dacTable")?.start;
        Some(Layout::of(image, table).map(|layout| Arc::new(layout) as _))
    },
    owns: Some(|_| true),
};

static STUB: LazyLock<Arc<RuntimeFrame>> = LazyLock::new(|| RuntimeFrame::stub("[stub]"));

impl Build for Layout {
    fn describe(&self) -> String {
        format!("{}: methods with their classes, compiled ahead or as it runs", self.name)
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        Box::new(Running { sites: Sites::new(self, bias), overlays: Vec::new() })
    }

    fn outside(self: Arc<Self>, _: u64) -> Box<dyn Outside> {
        Box::new(StacksOnly)
    }
}

struct StacksOnly;

impl Outside for StacksOnly {}

struct Running {
    sites: Sites,
    /// Of the sample that is being unwound.
    overlays: Vec<Overlay>,
}

struct Stepping<'a> {
    running: &'a mut Running,
    pages: Pages,
}

impl Stepping<'_> {
    /// A stub has no unwind codes. It ends with a jump, and has pushed two registers at most.
    fn rule_of_stub(&self, sp: u64, sample: &Sample) -> Option<Rule> {
        let is_return = |&offset: &u32| {
            let word = sample.stack.word(sp.wrapping_add(offset.into()));
            word.is_some_and(|word| self.running.sites.is_managed(word, &self.pages))
        };
        let offset = [0, 8, 16].into_iter().find(is_return)?;
        Some(Rule::FromSp { cfa_offset: offset + 8, bp_slot: 0 })
    }
}

impl Stepper for Stepping<'_> {
    fn step(
        &mut self,
        sample: &Sample,
        time_ns: u64,
        registers: &mut RegisterFile,
    ) -> Option<Step> {
        let (abi, &entry) = (NATIVE.abi(), sample.user.last()?);
        let [sp, bp] = [abi.sp, abi.bp].map(|register| registers[usize::from(register)]);
        let mut cursor = Cursor { ip: entry.0, sp: sp?, bp: bp?, ..Cursor::default() };
        let (frame, rule) = match self.running.sites.at(entry, time_ns, &self.pages) {
            Some(site) => (site.frame, site.rule),
            None if entry.is_interrupted()
                && let Some(rule) = self.rule_of_stub(cursor.sp, sample) =>
            {
                (STUB.clone(), Some(rule))
            }
            // Its method has been freed. A frame pointer would skip the caller of one that had none.
            None => (RuntimeFrame::unknown(), None),
        };
        self.running.overlays.push(Overlay { at: sample.user.len() - 1, frames: vec![frame] });
        let rule = rule.unwrap_or(Rule::Unsupported);
        let step =
            NATIVE.step(rule, &mut cursor, &mut GoThread::default(), u64::MAX, &sample.stack);
        registers.fill(None);
        for (register, value) in [(abi.ip, cursor.ip), (abi.sp, cursor.sp), (abi.bp, cursor.bp)] {
            registers[usize::from(register)] = Some(value);
        }
        Some(step)
    }
}

impl Runtime for Running {
    fn walk_settings(&self) -> RuntimeSettings {
        RuntimeSettings { kind: kind::SNAPSHOT, ..Zeroable::zeroed() }
    }

    fn cached_bytes(&self) -> usize {
        self.sites.bytes()
    }

    fn generated(&self) -> Generated {
        Generated::Stepped
    }

    fn stepper(&mut self, memory: Memory) -> Option<Box<dyn Stepper + '_>> {
        Some(Box::new(Stepping { running: self, pages: Pages::new(memory) }))
    }

    fn overlays(&mut self, _: &Sample, places: &[Place], _: bool, _: Memory) -> Vec<Overlay> {
        self.overlays.retain(|overlay| overlay.at < places.len());
        std::mem::take(&mut self.overlays)
    }
}
