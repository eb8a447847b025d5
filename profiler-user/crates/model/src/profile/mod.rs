//! The model: named stacks with labels and values, interned so that each is held once.
//! Everything here takes values and returns values; nothing does I/O.

#[cfg(any(test, feature = "testing"))]
pub mod arbitrary;
mod call_tree;
mod diff;
mod event;
mod filter;
mod focus;
mod frame;
mod functions;
mod hiding;
mod inspect;
mod matcher;
mod memory;
mod merge;
mod namesakes;
mod outline;
mod prune;
mod requests;
mod rows;
mod runs;
mod sample;
mod span;
mod stacks;
mod waits;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::label;
use rows::Rows;
use stacks::Stacks;

pub use call_tree::{CallTree, End, Path};
pub use diff::{Change, Comparison, Normalization, Scale, Side};
pub use event::{Accrual, Event, Measure, Unit};
pub use filter::{Filter, KeptLabels};
pub use frame::{BUILT_IN, Frame, FrameKind, Module, Owner, PRUNED, TRUNCATED, UNKNOWN};
pub use functions::{FunctionTotals, GENERATED_CODE};
pub use hiding::{Hiding, RuntimeFrames};
pub use inspect::{Direction, Listing};
pub use matcher::{Matchers, is_label_name, user_regex};
pub use memory::Kill;
pub use merge::Importer;
pub use namesakes::tell_apart;
pub use prune::Leaves;
pub use sample::{EventId, FrameId, LabelsId, ModuleId, SampleKey, StackId, StringId, Value};
pub use span::{Extent, Span};
pub use waits::{Reason, Stance, WOKEN_BY};

type Interned<T> = IndexSet<T, RandomState>;

#[derive(Clone, Debug)]
pub struct Profile {
    pub span: Option<Span>,
    pub extent: Extent,
    /// Samples that were taken in this time but dropped.
    pub lost: u64,
    /// Whether more is missing than `lost` counts, as from a file that was cut off.
    pub has_uncounted_loss: bool,
    /// What the reader of its file had to say.
    pub warnings: Vec<String>,
    events: Vec<Event>,
    strings: Interned<Box<str>>,
    modules: Interned<Module>,
    frames: Interned<Frame>,
    stacks: Stacks,
    label_sets: Interned<Box<[(StringId, StringId)]>>,
    samples: Rows,
    /// Of strings and label sets.
    content_bytes: usize,
}

impl Default for Profile {
    fn default() -> Self {
        let mut profile = Self {
            span: None,
            extent: Extent::Unknown,
            lost: 0,
            has_uncounted_loss: false,
            warnings: Vec::new(),
            events: Vec::new(),
            strings: Interned::default(),
            modules: Interned::default(),
            frames: Interned::default(),
            stacks: Stacks::default(),
            label_sets: Interned::default(),
            samples: Rows::default(),
            content_bytes: 0,
        };
        // So that the default of each of these IDs means "none".
        profile.intern("");
        profile.intern_module(Module::default());
        profile.intern_labels([]);
        profile
    }
}

fn intern_slice<T: std::hash::Hash + Eq + ?Sized>(
    set: &mut Interned<Box<T>>,
    bytes: &mut usize,
    value: &T,
) -> u32
where
    for<'a> Box<T>: From<&'a T>,
{
    let index = set.get_index_of(value).unwrap_or_else(|| {
        *bytes += size_of_val(value);
        set.insert_full(value.into()).0
    });
    index as u32
}

impl Profile {
    pub fn intern(&mut self, text: &str) -> StringId {
        StringId(intern_slice(&mut self.strings, &mut self.content_bytes, text))
    }

    pub fn intern_module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.insert_full(module).0 as u32)
    }

    pub fn intern_frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.insert_full(frame).0 as u32)
    }

    /// A frame of which only the name is known.
    pub fn named_frame(&mut self, name: &str, kind: FrameKind) -> FrameId {
        let name = self.intern(name);
        self.intern_frame(Frame { name, kind, ..Frame::default() })
    }

    /// `frames` are root first.
    pub fn intern_stack(&mut self, frames: &[FrameId]) -> StackId {
        self.stacks.intern(frames)
    }

    /// Empty values are left out, and the first of two values for one name is kept.
    pub fn intern_labels<'a>(
        &mut self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> LabelsId {
        let mut labels: Vec<_> =
            labels.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        labels.sort_by_key(|(name, _)| *name);
        labels.dedup_by_key(|(name, _)| *name);
        let intern = |(name, value)| (self.intern(name), self.intern(value));
        let ids: Vec<_> = labels.into_iter().map(intern).collect();
        LabelsId(intern_slice(&mut self.label_sets, &mut self.content_bytes, &ids[..]))
    }

    /// Events with one name and unit are one event. It keeps the shorter period, so that no sample
    /// is too light for a format that counts periods.
    pub fn intern_event(&mut self, event: &Event) -> EventId {
        let is_same = |known: &Event| known.name == event.name && known.unit == event.unit;
        let index = self.events.iter().position(is_same).unwrap_or_else(|| {
            self.events.push(event.clone());
            self.events.len() - 1
        });
        let period = &mut self.events[index].period;
        if (1..*period).contains(&event.period) {
            *period = event.period;
        }
        EventId(index as u32)
    }

    pub fn add(&mut self, key: SampleKey, value: Value) {
        self.samples.add(key, value);
    }

    pub fn string(&self, id: StringId) -> &str {
        &self.strings[id.index()]
    }

    pub fn has_string(&self, text: &str) -> bool {
        self.strings.contains(text)
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    /// Root first.
    pub fn stack(&self, id: StackId) -> &[FrameId] {
        self.stacks.get(id)
    }

    /// Sorted by name.
    pub fn labels(&self, id: LabelsId) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.label_ids(id).iter().map(|&(name, value)| (self.string(name), self.string(value)))
    }

    pub fn label_ids(&self, id: LabelsId) -> &[(StringId, StringId)] {
        &self.label_sets[id.index()]
    }

    pub fn label(&self, id: LabelsId, name: &str) -> Option<&str> {
        self.labels(id).find(|(known, _)| label::is_same(known, name)).map(|(_, value)| value)
    }

    pub fn event(&self, id: EventId) -> &Event {
        &self.events[id.index()]
    }

    pub fn events(&self) -> impl ExactSizeIterator<Item = (EventId, &Event)> {
        self.events.iter().enumerate().map(|(index, event)| (EventId(index as u32), event))
    }

    /// CPU time if it is there, otherwise the first event.
    pub fn main_event(&self) -> Option<EventId> {
        self.events().find(|(_, event)| event.is_cpu()).or(self.events().next()).map(|(id, _)| id)
    }

    pub fn event_named(&self, name: &str) -> Option<EventId> {
        self.events().find(|(_, event)| event.name == name).map(|(id, _)| id)
    }

    /// Such as `cpu-clock at 19 Hz`, with the rate that the samples were really taken at.
    pub fn event_title(&self, id: EventId) -> String {
        self.event(id).title(self.total(id))
    }

    /// For how long samples were taken.
    pub fn sampled_ns(&self) -> Option<i64> {
        match self.extent {
            Extent::Time { sampled_ns } => Some(sampled_ns),
            Extent::Work | Extent::Unknown => self.span.map(Span::length_ns),
        }
    }

    /// Widens the span to include `span`.
    pub fn cover(&mut self, span: Span) {
        self.span = Some(self.span.map_or(span, |own| own.union(span)));
    }

    pub fn strings(&self) -> impl ExactSizeIterator<Item = &str> {
        self.strings.iter().map(AsRef::as_ref)
    }

    pub fn modules(&self) -> impl ExactSizeIterator<Item = &Module> {
        self.modules.iter()
    }

    pub fn frames(&self) -> impl ExactSizeIterator<Item = &Frame> {
        self.frames.iter()
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn label_sets(&self) -> impl ExactSizeIterator<Item = LabelsId> + use<> {
        (0..self.label_sets.len() as u32).map(LabelsId)
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = (SampleKey, Value)> {
        self.samples.all().iter().copied()
    }

    pub fn samples_of(&self, event: EventId) -> impl Iterator<Item = (SampleKey, Value)> {
        self.samples().filter(move |(key, _)| key.event == event)
    }

    /// The stack and value of each sample of an event.
    pub fn stacks_of(&self, event: EventId) -> impl Iterator<Item = (&[FrameId], Value)> {
        self.samples_of(event).map(|(key, value)| (self.stack(key.stack), value))
    }

    /// A stack without the kernel's frames at its leaf end.
    pub fn user_part<'a>(&self, stack: &'a [FrameId]) -> &'a [FrameId] {
        let leaf = stack.iter().rposition(|&frame| self.frame(frame).owner() != Owner::Kernel);
        &stack[..leaf.map_or(0, |leaf| leaf + 1)]
    }

    /// Gives the samples of each label set the labels that `more` returns, in place of any of
    /// those names. Where it returns none, the samples are dropped.
    pub fn relabel(
        &mut self,
        mut more: impl FnMut(&Self, LabelsId) -> Option<Vec<(String, String)>>,
    ) {
        let old_ids = self.label_sets();
        let relabelled = |labels| {
            let mut all = more(self, labels)?;
            all.extend(self.labels(labels).map(|(name, value)| (name.into(), value.into())));
            Some(self.intern_labels(all.iter().map(|(name, value)| (&**name, &**value))))
        };
        let new_ids: Vec<_> = old_ids.map(relabelled).collect();
        for (key, value) in self.samples.take() {
            if let Some(labels) = new_ids[key.labels.index()] {
                self.add(SampleKey { labels, ..key }, value);
            }
        }
    }

    /// Gives each frame, in order, the name and file that `changes` has for it.
    fn rename_frames(&mut self, changes: Vec<Option<[String; 2]>>) {
        if changes.iter().all(Option::is_none) {
            return;
        }
        let (mut frames, mut stacks) = (Vec::new(), Vec::new());
        for (frame, change) in std::iter::zip(std::mem::take(&mut self.frames), changes) {
            let renamed = change.map(|texts| texts.map(|text| self.intern(&text)));
            let [name, file] = renamed.unwrap_or([frame.name, frame.file]);
            frames.push(self.intern_frame(Frame { name, file, ..frame }));
        }
        for stack in std::mem::take(&mut self.stacks).iter() {
            let renamed = Vec::from_iter(stack.iter().map(|frame| frames[frame.index()]));
            stacks.push(self.intern_stack(&renamed));
        }
        for (key, value) in self.samples.take() {
            self.add(SampleKey { stack: stacks[key.stack.index()], ..key }, value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.all().is_empty()
    }

    pub fn total(&self, event: EventId) -> Value {
        self.samples_of(event).map(|(_, value)| value).sum()
    }

    /// An estimate, for memory caps.
    pub fn heap_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 64;
        let entries = self.strings.len()
            + self.frames.len()
            + self.stacks.len()
            + self.label_sets.len()
            + self.samples().len();
        self.content_bytes
            + size_of::<FrameId>() * self.stacks.frame_count()
            + ENTRY_BYTES * entries
    }
}
