//! Folded stacks: one line a stack, root first, then a number.

use std::io::{self, Write};

use super::View;
use crate::profile::{FrameKind, Profile, Value};

/// A name as one frame of a line.
pub fn frame_text(name: &str, kind: FrameKind) -> String {
    crate::text::printable(name).replace(';', ":") + kind.suffix()
}

/// Each distinct stack and its number, sorted. `spell` gives a frame's text.
pub fn lines(
    profile: &Profile,
    view: &View,
    spell: impl Fn(&str, FrameKind) -> String,
) -> Vec<(String, u64)> {
    let outline = profile.outline(view.event, &view.root_labels);
    let names: Vec<_> = outline.names.iter().map(|&(name, kind)| spell(name, kind)).collect();
    let text = |stack: &[u32]| {
        stack.iter().map(|&name| &*names[name as usize]).collect::<Vec<_>>().join(";")
    };
    let mut lines: Vec<(String, Value)> =
        outline.stacks.iter().map(|(stack, value)| (text(stack), *value)).collect();
    lines.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    // Different names can be spelled alike.
    lines.dedup_by(|(stack, value), (kept, total)| {
        let is_same = stack == kept;
        if is_same {
            *total += *value;
        }
        is_same
    });
    let numbered =
        lines.into_iter().map(|(stack, value)| (stack, profile.event(view.event).number(value)));
    numbered.filter(|(_, number)| *number > 0).collect()
}

pub fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut lines: Vec<_> = lines(profile, view, frame_text)
        .into_iter()
        .map(|(stack, number)| format!("{stack} {number}\n"))
        .collect();
    // A space in a name can order whole lines differently from their stacks.
    lines.sort();
    lines.iter().try_for_each(|line| out.write_all(line.as_bytes()))
}
