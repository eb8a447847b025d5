//! Random profiles, for the property tests of everything that takes one.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::Profile;
use super::event::Event;
use super::frame::{Frame, FrameKind};
use super::sample::{SampleKey, Value};
#[cfg(test)]
use super::{Hiding, Leaves, RuntimeFrames};
use crate::label;

pub fn profile() -> impl Strategy<Value = Profile> {
    let frame =
        ("[ab]|[a-z;# <&\"\n\u{1b}é]{1,6}", prop::sample::select(&FrameKind::ALL[..5]), 0..3u32);
    let sample = (prop::collection::vec(frame, 1..6), "[xy]", 1..1000u64, 0..3u64);
    (prop::collection::vec(sample, 1..24), 0..5u64).prop_map(|(samples, lost)| {
        let mut profile = Profile { lost, ..Profile::default() };
        let event = profile.intern_event(&Event::cpu(100));
        for (frames, process, samples, extra) in samples {
            let mut frame = |(index, (name, kind, line)): (usize, &(String, FrameKind, u32))| {
                let (name, file) = (profile.intern(name), profile.intern("a.c"));
                let kind = if index == 0 && *kind == FrameKind::Inlined {
                    FrameKind::Native
                } else {
                    *kind
                };
                // What is declared of a function follows from its name, as it does in a program.
                let length = profile.string(name).len() as u32;
                let linkage_name = profile.intern(if length > 3 { "_Z1f" } else { "" });
                let declared = Frame {
                    start_line: length / 2,
                    linkage_name,
                    is_of_runtime: length == 2,
                    ..Frame::default()
                };
                profile.intern_frame(Frame {
                    name,
                    kind,
                    file,
                    line: *line,
                    discriminator: line / 2,
                    ..declared
                })
            };
            let frames: Vec<_> = frames.iter().enumerate().map(&mut frame).collect();
            let (stack, labels) =
                (profile.intern_stack(&frames), profile.intern_labels([(label::COMM, &*process)]));
            profile.add(
                SampleKey { event, labels, stack },
                Value { samples, weight: samples * 10_000_000 + extra },
            );
        }
        profile
    })
}

/// One sample of each stack, whose frames are as `run@12`: a name and a line of `a.c`. Before it,
/// `s:` makes it a script's, `r:` a runtime's, `k:` the kernel's and `i:` an inlined one.
pub fn spelt(stacks: &[&str]) -> Profile {
    let mut profile = Profile::default();
    let event = profile.intern_event(&Event::cpu(100));
    for stack in stacks {
        let mut frame = |word: &str| {
            let (mark, word) = word.split_once(':').unwrap_or(("", word));
            let (name, line) = word.split_once('@').unwrap_or((word, "0"));
            let kind = match mark {
                "s" => FrameKind::Interpreted,
                "k" => FrameKind::Kernel,
                "i" => FrameKind::Inlined,
                _ => FrameKind::Native,
            };
            let (name, file, line) =
                (profile.intern(name), profile.intern("a.c"), line.parse().unwrap_or(0));
            // Functions start at each tenth line.
            let placed = Frame { file, line, start_line: line / 10 * 10, ..Frame::default() };
            profile.intern_frame(Frame { name, kind, is_of_runtime: mark == "r", ..placed })
        };
        let frames: Vec<_> = stack.split(' ').map(&mut frame).collect();
        let key =
            SampleKey { event, labels: Default::default(), stack: profile.intern_stack(&frames) };
        profile.add(key, Value { samples: 1, weight: 10_000_000 });
    }
    profile
}

/// What a profile says, whatever its IDs.
pub fn contents(profile: &Profile) -> BTreeMap<String, (u64, u64)> {
    let sample = |(key, value): (SampleKey, Value)| {
        let frames = profile.stack(key.stack).iter().map(|&id| profile.frame(id));
        let frames: Vec<_> = frames
            .map(|frame| {
                let texts =
                    [frame.name, frame.file, frame.linkage_name].map(|id| profile.string(id));
                (
                    texts,
                    frame.kind,
                    frame.owner(),
                    [frame.line, frame.start_line, frame.discriminator],
                )
            })
            .collect();
        let labels: Vec<_> = profile.labels(key.labels).collect();
        (
            format!("{:?} {labels:?} {frames:?}", profile.event(key.event)),
            (value.samples, value.weight),
        )
    };
    profile.samples().map(sample).collect()
}

proptest! {
    #[test]
    fn self_time_survives_pruning_after_pruning_whatever_is_hidden(
        original in profile(),
        nodes in [0..40usize, 0..40usize],
        runtime in prop::sample::select(&[RuntimeFrames::Shown, RuntimeFrames::Charged, RuntimeFrames::Hidden]),
        kernel: bool,
    ) {
        let own = |profile: &Profile| {
            let left = profile.hiding(Hiding { runtime, kernel, ..Hiding::default() });
            let functions = left.functions(Default::default()).into_iter().filter(|it| it.own.samples > 0);
            BTreeMap::from_iter(functions.map(|it| (it.label(), (it.own.samples, it.own.weight))))
        };
        let pruned = original.pruned(nodes[0], Leaves::Kept).pruned(nodes[1], Leaves::Kept);
        prop_assert_eq!(own(&pruned), own(&original));
    }

    #[test]
    fn pruning_and_merging_keep_totals(original in profile(), nodes in 0..40usize, leaves in prop::sample::select(&[Leaves::Kept, Leaves::Folded])) {
        let event = super::sample::EventId::default();
        prop_assert_eq!(original.pruned(nodes, leaves).total(event), original.total(event));
        prop_assert_eq!(contents(&original.pruned(usize::MAX, leaves)), contents(&original));
        let in_kernel = |profile: &Profile| -> Value {
            profile.stacks_of(event).filter(|(stack, _)| profile.user_part(stack).len() < stack.len()).map(|(_, value)| value).sum()
        };
        prop_assert_eq!(in_kernel(&original.reduced(|_| nodes, leaves)), in_kernel(&original));
        prop_assert_eq!(contents(&original.reduced(|_| nodes, leaves).summary()), contents(&original.summary()));
        let mut twice = original.clone();
        twice.merge(&original);
        let doubled: BTreeMap<_, _> = contents(&original).into_iter().map(|(key, (samples, weight))| (key, (2 * samples, 2 * weight))).collect();
        prop_assert_eq!(contents(&twice), doubled);
    }
}
