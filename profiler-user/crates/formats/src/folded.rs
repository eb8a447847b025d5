//! Folded stacks: one line a stack, root first, then a number.

use std::io::{self, Write};

use anyhow::Result;
use model::{Event, FrameKind, Profile, SampleKey, Value, problem};

use crate::allowance::Allowance;
use crate::view::View;

/// A name as one frame of a line.
pub fn frame_text(name: &str, kind: FrameKind) -> String {
    model::text::printable(name).replace(';', ":") + kind.suffix()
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
    let stacks = lines(profile, view, frame_text).into_iter();
    let mut lines: Vec<_> = stacks.map(|(stack, number)| format!("{stack} {number}\n")).collect();
    // A space in a name can order whole lines differently from their stacks.
    lines.sort();
    lines.iter().try_for_each(|line| out.write_all(line.as_bytes()))
}

/// Blank rows, `#` comments and a title before the first stack are passed over.
pub fn read(text: &str, mut allowance: Allowance) -> Result<Profile> {
    let mut profile = Profile::default();
    let (event, mut frames, mut title) = (profile.intern_event(&Event::bare()), Vec::new(), None);
    let mut has_one_number = false;
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let is_padding = |c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{1a}';
    for (number, line) in (1..).zip(lines.map(|line| line.trim_matches(is_padding))) {
        let parts =
            line.rsplit_once(char::is_whitespace).map(|(stack, count)| (stack.trim_end(), count));
        let parsed = parts.and_then(|(stack, count)| Some((stack, parse_count(count)?)));
        let is_comment = line.starts_with('#')
            && (parsed.is_none() || !line.contains(';') || line.starts_with("# "));
        let broken = || {
            let shown = model::text::shortened(line, 80);
            let cause =
                format!("line {number} does not end with a space and a whole number: `{shown}`");
            problem(cause, FORMATS)
        };
        match parsed {
            _ if line.is_empty() || is_comment => {}
            Some((stack, count)) => {
                let before = stack.rsplit_once(char::is_whitespace);
                has_one_number |= before.and_then(|(_, count)| parse_count(count)).is_none();
                frames.clear();
                for text in stack.split(';').map(str::trim).filter(|text| !text.is_empty()) {
                    allowance.spend_on_frame(text)?;
                    let suffixed = FrameKind::ALL
                        .into_iter()
                        .filter(|kind| !kind.suffix().is_empty())
                        .find_map(|kind| Some((text.strip_suffix(kind.suffix())?, kind)));
                    let (name, kind) = suffixed.unwrap_or((text, FrameKind::of_plain_name(text)));
                    frames.push(profile.named_frame(name, kind));
                }
                let stack = profile.intern_stack(&frames);
                let key = SampleKey { event, labels: Default::default(), stack };
                profile.add(key, Value { samples: count, weight: count });
            }
            None if profile.is_empty() && title.is_none() && !line.contains(';') => {
                title = Some(broken())
            }
            None => return Err(broken()),
        }
    }
    if !has_one_number && !profile.is_empty() {
        let cause = "every line ends with two numbers, so it is a difference of two profiles";
        let advice = "give the two profiles themselves to `pilotlight diff` or `view`";
        return Err(problem(cause, advice));
    }
    match title {
        Some(refusal) if profile.is_empty() => Err(refusal),
        Some(passed_over) => {
            let warning = format!("{passed_over}; taking it for a title");
            log::warn!("{warning}");
            profile.warnings.push(warning);
            Ok(profile)
        }
        None => Ok(profile),
    }
}

/// `42`, or `42.0` as scripts print it. `1.000` could be a thousand, so it is refused.
fn parse_count(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if fraction.len() == 3 || fraction.bytes().any(|digit| digit != b'0') {
        return None;
    }
    whole.parse().ok()
}

pub const FORMATS: &str =
    "pilotlight reads folded stacks (`main;work 42`) and pprof, plain or gzipped, and perf.data";
