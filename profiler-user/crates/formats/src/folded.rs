//! Folded stacks: one line a stack, root first, then a number.

use std::io::{self, Write};

use anyhow::Result;
use model::{Event, FrameKind, Profile, SampleKey, StackId, Value, problem};

use crate::allowance::Allowance;
use crate::view::View;
use crate::{fractions, lines};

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

/// Undoes [`frame_text`].
pub fn name_and_kind(text: &str) -> (&str, FrameKind) {
    let mut marked = FrameKind::ALL.into_iter().filter(|kind| !kind.suffix().is_empty());
    let suffixed = marked.find_map(|kind| Some((text.strip_suffix(kind.suffix())?, kind)));
    suffixed.unwrap_or((text, FrameKind::of_plain_name(text)))
}

/// Blank rows, `#` comments and a title before the first stack are passed over.
pub fn read(text: &str, mut allowance: Allowance) -> Result<Profile> {
    let mut profile = Profile::default();
    let (mut counts, mut frames, mut title) = (Counts::default(), Vec::new(), None);
    let mut has_one_number = false;
    for (number, line) in lines::numbered(text).map(|(number, line)| (number, line.trim())) {
        let parts =
            line.rsplit_once(char::is_whitespace).map(|(stack, count)| (stack.trim_end(), count));
        let parsed = parts.and_then(|(stack, text)| Some((stack, text, parse_count(text)?)));
        let is_comment = line.starts_with('#')
            && (parsed.is_none() || !line.contains(';') || line.starts_with("# "));
        let broken = || {
            let shown = lines::quoted(line);
            let cause = format!("line {number} does not end with a space and a number: {shown}");
            problem(cause, FORMATS)
        };
        match parsed {
            _ if line.is_empty() || is_comment => {}
            Some((stack, count_text, parts)) => {
                let before = stack.rsplit_once(char::is_whitespace);
                has_one_number |= before.and_then(|(_, count)| parse_count(count)).is_none();
                frames.clear();
                for text in stack.split(';').map(str::trim).filter(|text| !text.is_empty()) {
                    allowance.spend_on_frame(text)?;
                    let (name, kind) = name_and_kind(text);
                    frames.push(profile.named_frame(name, kind));
                }
                counts.add(profile.intern_stack(&frames), parts);
                counts.note_spelling(number, count_text);
            }
            None if counts.parts.is_empty() && title.is_none() && !line.contains(';') => {
                title = Some(broken())
            }
            None => return Err(broken()),
        }
    }
    counts.move_into(&mut profile)?;
    if !has_one_number && !profile.is_empty() {
        let cause = "every line ends with two numbers, so it is a difference of two profiles";
        let advice = "give the two profiles themselves to `pilotlight diff` or `view`";
        return Err(problem(cause, advice));
    }
    match title {
        Some(refusal) if profile.is_empty() => Err(refusal),
        Some(passed_over) => {
            profile.warnings.push(format!("{passed_over}; taking it for a title"));
            Ok(profile)
        }
        None => Ok(profile),
    }
}

#[derive(Default)]
struct Counts<'a> {
    /// Of each stack, in millionths.
    parts: Vec<u128>,
    has_fractions: bool,
    /// The first count like `1.200`, whose point could group thousands, and its line.
    ambiguous: Option<(usize, &'a str)>,
    /// Whether some count, such as `0.125` or `1.5`, shows that points do not.
    is_ungrouped: bool,
}

impl<'a> Counts<'a> {
    fn add(&mut self, stack: StackId, parts: u128) {
        self.parts.resize(self.parts.len().max(stack.index() + 1), 0);
        self.parts[stack.index()] = self.parts[stack.index()].saturating_add(parts);
        self.has_fractions |= !parts.is_multiple_of(fractions::PARTS.into());
    }

    fn note_spelling(&mut self, number: usize, text: &'a str) {
        match text.split_once('.') {
            Some((whole, rest)) if whole.len() <= 3 && whole >= "1" && rest.len() == 3 => {
                self.ambiguous.get_or_insert((number, text));
            }
            Some(_) => self.is_ungrouped = true,
            None => {}
        }
    }

    fn move_into(self, profile: &mut Profile) -> Result<()> {
        if let (Some((number, text)), false) = (self.ambiguous, self.is_ungrouped) {
            let cause =
                format!("line {number} ends with {text}, which may be thousands or a fraction");
            let advice = format!("write {} or {text}0", text.replace('.', ""));
            return Err(problem(cause, advice));
        }
        let event = if self.has_fractions { fractions::event() } else { Event::bare() };
        let event = profile.intern_event(&event);
        for (stack, parts) in (0..).map(StackId).zip(self.parts) {
            let value = if self.has_fractions {
                let cause = "it has counts with fractions, and one that is too large for that";
                let too_large = |_| problem(cause, "round the counts to whole numbers");
                Value { samples: 0, weight: parts.try_into().map_err(too_large)? }
            } else {
                let count = (parts / u128::from(fractions::PARTS)).try_into().unwrap_or(u64::MAX);
                Value { samples: count, weight: count }
            };
            profile.add(SampleKey { event, labels: Default::default(), stack }, value);
        }
        profile.warnings.extend(self.has_fractions.then(|| fractions::WARNING.into()));
        Ok(())
    }
}

/// `42`, `42.5` or `4.25e1`, in millionths.
fn parse_count(text: &str) -> Option<u128> {
    let parts = |whole: u64, fraction: f64| {
        let fraction = (fraction * fractions::PARTS as f64).round();
        u128::from(whole) * u128::from(fractions::PARTS) + fraction as u128
    };
    // A float cannot hold every whole number.
    if let Ok(whole) = text.parse() {
        return Some(parts(whole, 0.0));
    }
    let count: f64 = text.parse().ok()?;
    let is_count = count.is_sign_positive() && count < u64::MAX as f64;
    is_count.then(|| parts(count as u64, count.fract()))
}

pub const FORMATS: &str = "pilotlight reads folded stacks (`main;work 42`), pprof, perf.data, \
    the text of `perf script`, speedscope, .cpuprofile, and the profiles of gperftools and jemalloc";
