//! A profile as it is drawn: stacks of names, with label values as their first frames.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::Profile;
use super::frame::FrameKind;
use super::sample::{EventId, Value};

/// Stacks that differ only in lines, addresses or other labels are one here.
#[derive(Debug, Default)]
pub struct Outline<'a> {
    pub names: IndexSet<(&'a str, FrameKind), RandomState>,
    /// Each stack is indices into `names`, root first.
    pub stacks: Vec<(Box<[u32]>, Value)>,
}

impl Profile {
    pub fn outline(&self, event: EventId, root_labels: &[String]) -> Outline<'_> {
        let mut names = IndexSet::default();
        let mut name_of = |name, kind| names.insert_full((name, kind)).0 as u32;
        let of_frame: Vec<u32> =
            self.frames().map(|frame| name_of(self.string(frame.name), frame.kind)).collect();
        let mut roots_of = |labels| -> Vec<u32> {
            let values = root_labels.iter().filter_map(|name| self.label(labels, name));
            values.map(|value| name_of(value, FrameKind::Marker)).collect()
        };
        let roots: Vec<_> = self.label_sets().map(&mut roots_of).collect();
        let no_stack = name_of("[no stack]", FrameKind::Marker);

        let (mut stacks, mut stack) = (HashMap::<Box<[u32]>, Value>::default(), Vec::new());
        for (key, value) in self.samples_of(event) {
            stack.clone_from(&roots[key.labels.index()]);
            stack.extend(self.stack(key.stack).iter().map(|frame| of_frame[frame.index()]));
            if stack.is_empty() {
                stack.push(no_stack);
            }
            match stacks.get_mut(&stack[..]) {
                Some(total) => *total += value,
                None => drop(stacks.insert(stack[..].into(), value)),
            }
        }
        let mut stacks: Vec<_> = stacks.into_iter().collect();
        stacks.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Outline { names, stacks }
    }
}
