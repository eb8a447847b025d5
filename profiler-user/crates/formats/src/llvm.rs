//! LLVM's sample profile as text, for clang's `-fprofile-sample-use` and rustc's. It counts samples
//! by their line's distance from the start of their function, inside each inlined call.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use model::{Frame, FrameId, FrameKind, Profile, problem};

use crate::view::View;

/// A line's offset, and its discriminator.
type Place = (u32, u32);

#[derive(Default)]
struct Function<'a> {
    total: u64,
    head: u64,
    /// Each with the functions that it called.
    body: BTreeMap<Place, (u64, BTreeMap<&'a str, u64>)>,
    inlined: BTreeMap<(Place, &'a str), Function<'a>>,
}

/// The first of the three numbers that LLVM packs into one; the compiler matches no other.
fn base_discriminator(packed: u32) -> u32 {
    const IS_LONG: u32 = 1 << 6;
    let (low, high) = (packed >> 1 & 0x1f, packed >> 7 & 0x7f);
    match packed {
        _ if packed & 1 == 1 => 0,
        _ if packed & IS_LONG == 0 => low,
        _ => high << 5 | low,
    }
}

fn place(frame: &Frame) -> Place {
    (frame.line.wrapping_sub(frame.start_line) & 0xffff, base_discriminator(frame.discriminator))
}

/// Absent for what no compiler of LLVM's could find again, or the format could not hold.
fn name_of<'a>(profile: &'a Profile, frame: &Frame) -> Option<&'a str> {
    let linked = Some(profile.string(frame.linkage_name)).filter(|name| !name.is_empty());
    let name = linked.unwrap_or(profile.string(frame.name));
    let is_symbol = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_.$".contains(c));
    let is_compiled = matches!(frame.kind, FrameKind::Native | FrameKind::Inlined);
    (is_symbol && is_compiled && frame.start_line != 0).then_some(name)
}

pub fn check(profile: &Profile) -> Result<()> {
    if profile.frames().any(|frame| name_of(profile, frame).is_some()) {
        return Ok(());
    }
    let cause = "the profile has no native functions with the lines that they start at";
    Err(problem(
        cause,
        "build with -g -fdebug-info-for-profiling, or rustc's -Cdebuginfo=1, and record again",
    ))
}

/// Counts samples at a function and the calls inlined there, and returns that function.
fn add<'a>(
    functions: &mut BTreeMap<&'a str, Function<'a>>,
    profile: &'a Profile,
    frames: &[FrameId],
    count: u64,
    callee: Option<&'a str>,
) -> Option<&'a str> {
    let mut frames = frames.iter().map(|&id| profile.frame(id));
    let mut frame = frames.next()?;
    let outermost = name_of(profile, frame)?;
    let mut function = functions.entry(outermost).or_default();
    function.total = function.total.saturating_add(count);
    for inner in frames {
        let (Some(name), 1..) = (name_of(profile, inner), frame.line) else {
            return Some(outermost);
        };
        function = function.inlined.entry((place(frame), name)).or_default();
        (function.total, frame) = (function.total.saturating_add(count), inner);
    }
    if frame.line != 0 {
        let (samples, callees) = function.body.entry(place(frame)).or_default();
        for sum in [Some(samples), callee.map(|callee| callees.entry(callee).or_default())]
            .into_iter()
            .flatten()
        {
            *sum = sum.saturating_add(count);
        }
    }
    Some(outermost)
}

/// With no branch records, how often a call is made is not known. As Go's compiler does, this weighs
/// a call by the samples in its callee's own code.
pub fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    const MAX_INLINED: usize = 128;
    let mut functions = BTreeMap::new();
    for (stack, value) in profile.stacks_of(view.event) {
        let (user, count) = (profile.user_part(stack), profile.event(view.event).number(value));
        if user.len() < stack.len() || profile.is_pruned(user) {
            continue;
        }
        let physical = user.chunk_by(|_, &next| profile.frame(next).kind == FrameKind::Inlined);
        let mut physical = physical.rev().take_while(|frames| frames.len() <= MAX_INLINED + 1);
        let Some(leaf) = physical.next() else { continue };
        let callee = add(&mut functions, profile, leaf, count, None);
        if let Some(function) = callee.and_then(|name| functions.get_mut(name)) {
            function.head = function.head.saturating_add(count);
        }
        if let Some(caller) = physical.next() {
            add(&mut functions, profile, caller, count, callee);
        }
    }
    for (name, function) in &functions {
        writeln!(out, "{name}:{}:{}", function.total, function.head)?;
        function.write(1, out)?;
    }
    Ok(())
}

impl Function<'_> {
    fn write(&self, depth: usize, out: &mut dyn Write) -> io::Result<()> {
        let start = |(offset, discriminator): Place| match discriminator {
            0 => format!("{:depth$}{offset}:", ""),
            _ => format!("{:depth$}{offset}.{discriminator}:", ""),
        };
        for (&place, (samples, callees)) in &self.body {
            write!(out, "{} {samples}", start(place))?;
            callees.iter().try_for_each(|(name, samples)| write!(out, " {name}:{samples}"))?;
            writeln!(out)?;
        }
        for (&(place, name), function) in &self.inlined {
            writeln!(out, "{} {name}:{}", start(place), function.total)?;
            function.write(depth + 1, out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use model::arbitrary::spelt;

    use super::*;

    #[test]
    fn samples_are_counted_from_the_start_of_each_inlined_function() {
        let profile = spelt(&[
            "main@12 sort@21 i:less@33",
            "main@12 sort@24",
            "main@13",
            "main@14 k:fault",
            "main@15 bare",
        ]);
        let mut text = Vec::new();
        write(&profile, &View::default(), &mut text).unwrap();
        let expected =
            "main:4:1\n 2: 2 sort:2\n 3: 1\n 5: 1\nsort:2:2\n 4: 1\n 1: less:1\n  3: 1\n";
        assert_eq!(str::from_utf8(&text).unwrap(), expected);
    }

    #[test]
    fn discriminator_is_unpacked_as_llvm_packs_it() {
        for (packed, base) in [(0, 0), (2, 1), (62, 31), (0xc0, 32), (0x209, 0), (0x202, 1)] {
            assert_eq!(base_discriminator(packed), base, "{packed:#x}");
        }
    }
}
