//! Copies samples from one profile into another, with only what they refer to.

use super::Profile;
use super::event::Event;
use super::filter::Filter;
use super::frame::{Frame, Module};
use super::sample::{FrameId, LabelsId, SampleKey, StackId, Value};
use super::span::Extent;

/// Remembers where each of a source profile's frames, stacks and label sets went.
pub struct Importer<'a> {
    source: &'a Profile,
    frames: Vec<Option<FrameId>>,
    functions: Vec<Option<FrameId>>,
    stacks: Vec<Option<StackId>>,
    labels: Vec<Option<LabelsId>>,
    buffer: Vec<FrameId>,
}

impl<'a> Importer<'a> {
    pub fn new(source: &'a Profile) -> Self {
        let frames = vec![None; source.frames.len()];
        let stacks = vec![None; source.stacks.len()];
        let labels = vec![None; source.label_sets.len()];
        Self { source, functions: Vec::new(), frames, stacks, labels, buffer: Vec::new() }
    }

    pub fn frame(&mut self, into: &mut Profile, id: FrameId) -> FrameId {
        let source = self.source;
        *self.frames[id.index()].get_or_insert_with(|| into.copy_frame(source, source.frame(id)))
    }

    /// As [`Self::frame`], without the place in its function.
    pub fn function(&mut self, into: &mut Profile, id: FrameId) -> FrameId {
        self.functions.resize(self.frames.len(), None);
        let function = Frame { line: 0, discriminator: 0, address: 0, ..*self.source.frame(id) };
        *self.functions[id.index()].get_or_insert_with(|| into.copy_frame(self.source, &function))
    }

    pub fn stack(&mut self, into: &mut Profile, id: StackId) -> StackId {
        if let Some(known) = self.stacks[id.index()] {
            return known;
        }
        let mut frames = std::mem::take(&mut self.buffer);
        frames.clear();
        frames.extend(self.source.stack(id).iter().map(|&frame| self.frame(into, frame)));
        let stack = into.intern_stack(&frames);
        self.buffer = frames;
        *self.stacks[id.index()].insert(stack)
    }

    pub fn labels(&mut self, into: &mut Profile, id: LabelsId) -> LabelsId {
        *self.labels[id.index()].get_or_insert_with(|| into.intern_labels(self.source.labels(id)))
    }
}

impl Profile {
    /// A profile of the same time and events, with no samples.
    pub fn emptied(&self) -> Self {
        let Self { span, extent, lost, has_uncounted_loss, .. } = *self;
        let (events, warnings) = (self.events.clone(), self.warnings.clone());
        Self { span, extent, lost, has_uncounted_loss, warnings, events, ..Self::default() }
    }

    fn copy_frame(&mut self, source: &Profile, frame: &Frame) -> FrameId {
        let module = source.module(frame.module);
        let [name, file, linkage_name, path, build_id] =
            [frame.name, frame.file, frame.linkage_name, module.path, module.build_id]
                .map(|id| self.intern(source.string(id)));
        let module = self.intern_module(Module { path, build_id });
        self.intern_frame(Frame { name, file, linkage_name, module, ..*frame })
    }

    /// Adds one sample of a profile that is still growing. For many, [`Importer`] is quicker.
    pub fn copy_sample(&mut self, source: &Profile, key: SampleKey, value: Value) {
        let frames: Vec<_> = source
            .stack(key.stack)
            .iter()
            .map(|&frame| self.copy_frame(source, source.frame(frame)))
            .collect();
        let event = self.intern_event(source.event(key.event));
        let labels = self.intern_labels(source.labels(key.labels));
        let stack = self.intern_stack(&frames);
        self.add(SampleKey { event, labels, stack }, value);
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Profile) {
        self.merge_where(other, |_| true, |_| true);
    }

    pub fn merge_filtered(&mut self, other: &Profile, filter: &Filter) {
        let matches: Vec<bool> =
            other.label_sets().map(|labels| filter.matchers.accept(other.labels(labels))).collect();
        self.merge_events(
            other,
            |name| filter.keeps_event(name),
            |key| matches[key.labels.index()],
            |name| filter.keeps_label(name),
        );
    }

    /// Adds the samples of `other` that `keeps_sample` accepts, with the labels that `keeps_label` accepts.
    pub fn merge_where(
        &mut self,
        other: &Profile,
        keeps_sample: impl FnMut(SampleKey) -> bool,
        keeps_label: impl Fn(&str) -> bool,
    ) {
        self.merge_events(other, |_| true, keeps_sample, keeps_label);
    }

    pub fn take_warnings_of(&mut self, other: &Profile) {
        const MAX_WARNINGS: usize = 16;
        self.has_uncounted_loss |= other.has_uncounted_loss;
        for warning in &other.warnings {
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    /// Times that overlap are taken for hosts that ran side by side.
    fn extent_with(&self, other: &Profile) -> Extent {
        let overlap = self.span.zip(other.span).is_some_and(|(own, other)| own.overlaps(other));
        match (self.extent, other.extent) {
            (_, extent) if self.span.is_none() && self.is_empty() => extent,
            (Extent::Time { sampled_ns: own }, Extent::Time { sampled_ns }) => {
                let both_ns =
                    if overlap { own.max(sampled_ns) } else { own.saturating_add(sampled_ns) };
                Extent::Time { sampled_ns: both_ns }
            }
            _ => Extent::Unknown,
        }
    }

    fn merge_events(
        &mut self,
        other: &Profile,
        keeps_event: impl Fn(&str) -> bool,
        mut keeps_sample: impl FnMut(SampleKey) -> bool,
        keeps_label: impl Fn(&str) -> bool,
    ) {
        self.extent = self.extent_with(other);
        if let Some(span) = other.span {
            self.cover(span);
        }
        self.lost = self.lost.saturating_add(other.lost);
        self.take_warnings_of(other);
        let kept = |event: &Event| keeps_event(&event.name).then(|| self.intern_event(event));
        let events: Vec<_> = other.events.iter().map(kept).collect();
        let mut importer = Importer::new(other);
        let mut label_sets = vec![None; other.label_sets.len()];
        for (key, value) in other.samples().filter(|(key, _)| keeps_sample(*key)) {
            let Some(event) = events[key.event.index()] else { continue };
            let labels = *label_sets[key.labels.index()].get_or_insert_with(|| {
                self.intern_labels(other.labels(key.labels).filter(|(name, _)| keeps_label(name)))
            });
            let stack = importer.stack(self, key.stack);
            self.add(SampleKey { event, labels, stack }, value);
        }
    }

    pub fn filtered(&self, filter: &Filter) -> Profile {
        let mut filtered = Profile::default();
        filtered.merge_filtered(self, filter);
        filtered
    }

    /// The totals of each label set, with no stacks.
    pub fn summary(&self) -> Profile {
        self.summary_by(|_| true)
    }

    /// The same by the labels that `keeps_label` accepts.
    pub fn summary_by(&self, keeps_label: impl Fn(&str) -> bool) -> Profile {
        let mut summary = self.emptied();
        let (mut label_sets, stack) =
            (vec![None; self.label_sets.len()], summary.intern_stack(&[]));
        for (key, value) in self.samples() {
            let labels = *label_sets[key.labels.index()].get_or_insert_with(|| {
                summary.intern_labels(self.labels(key.labels).filter(|(name, _)| keeps_label(name)))
            });
            summary.add(SampleKey { labels, stack, ..key }, value);
        }
        summary
    }
}
