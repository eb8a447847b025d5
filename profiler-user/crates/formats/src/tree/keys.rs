//! Which frames the page draws as one, and the samples that it is given.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use model::{FrameId, FrameKind, LabelsId, PRUNED, Profile, Value};

/// A frame as the page tells it from others: name, kind, file and line.
type Key<'a> = (&'a str, FrameKind, &'a str, u32);

pub struct Keys<'a> {
    pub all: IndexSet<Key<'a>, RandomState>,
    pub of_frames: Vec<u32>,
    /// The markers that begin the stacks of each label set.
    pub of_labels: Vec<Vec<u32>>,
    pub pruned: u32,
    pub no_stack: [u32; 1],
}

impl<'a> Keys<'a> {
    pub fn of(profile: &'a Profile, root_labels: &[String]) -> Self {
        let mut all = IndexSet::default();
        let mut key = |key: Key<'a>| all.insert_full(key).0 as u32;
        let of_frames = (profile.frames())
            .map(|frame| {
                let [name, file] = [frame.name, frame.file].map(|id| profile.string(id));
                // It is no function, even where it stands for the kernel's.
                let kind = if name == PRUNED { FrameKind::Marker } else { frame.kind };
                key((name, kind, file, frame.line))
            })
            .collect();
        let mut marker = |name| key((name, FrameKind::Marker, "", 0));
        let of_labels = (profile.label_sets())
            .map(|labels| {
                let values = root_labels.iter().filter_map(|name| profile.label(labels, name));
                values.map(&mut marker).collect()
            })
            .collect();
        let (pruned, no_stack) = (marker(PRUNED), [marker("[no stack]")]);
        Self { all, of_frames, of_labels, pruned, no_stack }
    }

    /// Root first.
    pub fn of_sample(&self, sample: &Sample) -> impl Iterator<Item = u32> {
        let frames = sample.frames.iter().map(|frame| self.of_frames[frame.index()]);
        self.of_labels[sample.labels.index()].iter().copied().chain(frames)
    }

    /// The sum, by `|`, of what `bits` gives for each name in a sample.
    pub fn bits_of(&self, bits: impl Fn(&str) -> u64) -> impl Fn(&Sample) -> u64 {
        let by_key: Vec<u64> = self.all.iter().map(|key| bits(key.0)).collect();
        move |sample| self.of_sample(sample).fold(0, |sum, key| sum | by_key[key as usize])
    }
}

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub labels: LabelsId,
    pub frames: &'a [FrameId],
    pub value: Value,
    pub is_before: bool,
    /// After, and before as scaled.
    pub weights: [f64; 2],
}
