//! Leaves out frames that are not the program's. Their time goes to the nearest caller that is left.

use std::borrow::Cow;

use super::Profile;
use super::event::Event;
use super::frame::{Frame, FrameKind, Owner, UNKNOWN};
use super::merge::Importer;
use super::sample::{FrameId, SampleKey};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuntimeFrames {
    #[default]
    Shown,
    /// Hidden in stacks that have a script's function to charge them to. A collector's or a
    /// compiler's thread keeps its own.
    Charged,
    Hidden,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hiding {
    pub runtime: RuntimeFrames,
    pub kernel: bool,
    /// What a wait has under the program's own innermost function.
    pub under_waits: bool,
    /// The samples of idle threads, whose time goes nowhere.
    pub idle: bool,
}

impl Hiding {
    /// What tables do with frames unless they are told otherwise.
    pub const CHARGING: Self =
        Self { runtime: RuntimeFrames::Charged, kernel: false, under_waits: true, idle: false };
}

#[derive(Clone, Copy)]
struct Traits {
    owner: Owner,
    is_of_script: bool,
}

fn visible(
    stack: &[FrameId],
    hiding: Hiding,
    traits: impl Fn(FrameId) -> Traits,
) -> impl DoubleEndedIterator<Item = FrameId> {
    let hides_runtime = match hiding.runtime {
        RuntimeFrames::Charged => stack.iter().any(|&frame| traits(frame).is_of_script),
        runtime => runtime == RuntimeFrames::Hidden,
    };
    stack.iter().copied().filter(move |&frame| match traits(frame).owner {
        Owner::Program => true,
        Owner::Runtime => !hides_runtime,
        Owner::Kernel => !hiding.kernel,
    })
}

impl Profile {
    /// Whether [`Hiding::CHARGING`] may change anything.
    pub fn has_frames_to_charge(&self) -> bool {
        self.events().any(|(_, event)| Event::has_waits(&event.name))
            || self.frames().any(|frame| frame.owner() == Owner::Runtime)
    }

    pub(super) fn is_of_script(&self, frame: &Frame) -> bool {
        match frame.kind {
            FrameKind::Interpreted | FrameKind::Jit => frame.owner() == Owner::Program,
            FrameKind::Unnamed => self.string(frame.name) == UNKNOWN,
            _ => false,
        }
    }

    /// The frames of a stack that are left, root first.
    pub fn visible(
        &self,
        stack: &[FrameId],
        hiding: Hiding,
    ) -> impl DoubleEndedIterator<Item = FrameId> {
        visible(stack, hiding, |frame| self.traits_of(self.frame(frame)))
    }

    fn traits_of(&self, frame: &Frame) -> Traits {
        Traits { owner: frame.owner(), is_of_script: self.is_of_script(frame) }
    }

    pub fn hiding(&self, hiding: Hiding) -> Cow<'_, Self> {
        if hiding == Hiding::default() || !(hiding.kernel || self.has_frames_to_charge()) {
            return Cow::Borrowed(self);
        }
        let (mut left, mut importer) = (self.emptied(), Importer::new(self));
        // Frames are large, and each is looked at many times.
        let traits = Vec::from_iter(self.frames().map(|frame| self.traits_of(frame)));
        let (mut stacks, mut frames) = (vec![[None; 2]; self.stack_count()], Vec::new());
        for (key, value) in self.samples() {
            let has_waits = Event::has_waits(&self.event(key.event).name);
            if hiding.idle && has_waits && self.is_idle(key.labels) {
                continue;
            }
            let is_cut = hiding.under_waits && has_waits;
            let stack = *stacks[key.stack.index()][usize::from(is_cut)].get_or_insert_with(|| {
                let whole = self.stack(key.stack);
                frames.clear();
                let mut add = |part| {
                    let kept = visible(part, hiding, |frame| traits[frame.index()]);
                    frames.extend(kept.map(|frame| importer.frame(&mut left, frame)))
                };
                if is_cut {
                    self.charged_wait(whole).into_iter().for_each(add)
                } else {
                    add(whole)
                }
                left.intern_stack(&frames)
            });
            let labels = importer.labels(&mut left, key.labels);
            left.add(SampleKey { labels, stack, ..key }, value);
        }
        Cow::Owned(left)
    }

    /// As [`Self::hiding`], with no copy where there is nothing to hide.
    pub fn hide(&mut self, hiding: Hiding) {
        if let Cow::Owned(left) = self.hiding(hiding) {
            *self = left;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arbitrary::{contents, profile, spelt};

    #[test]
    fn time_goes_to_the_nearest_caller_that_is_left() {
        let all = spelt(&[
            "main r:run s:handle r:sort",
            "main r:run s:handle r:call deflate k:fault",
            "main r:collect",
        ]);
        for (runtime, kernel, expected) in [
            (
                RuntimeFrames::Charged,
                false,
                ["main s:handle", "main s:handle deflate k:fault", "main r:collect"],
            ),
            (RuntimeFrames::Hidden, true, ["main s:handle", "main s:handle deflate", "main"]),
        ] {
            assert_eq!(
                contents(&all.hiding(Hiding { runtime, kernel, ..Hiding::default() })),
                contents(&spelt(&expected))
            );
        }
    }

    proptest! {
        #[test]
        fn hiding_keeps_totals_and_leaves_only_the_program(original in profile()) {
            let left = original.hiding(Hiding { runtime: RuntimeFrames::Hidden, kernel: true, ..Hiding::default() });
            prop_assert!(left.frames().all(|frame| frame.owner() == Owner::Program));
            prop_assert_eq!(contents(&left.summary()), contents(&original.summary()));
        }
    }
}
