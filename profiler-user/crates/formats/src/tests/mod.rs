//! Small files of each format that is read, through [`crate::input::parse`].

mod folded;
mod json;
mod legacy;
mod perf_script;
mod unread;

use model::{EventId, Profile};
use proptest::prelude::*;

use crate::input::parse;
use crate::{Format, View};

#[track_caller]
fn read(file: impl AsRef<[u8]>) -> Profile {
    parse(file.as_ref()).unwrap()
}

/// The cause and the advice.
#[track_caller]
fn refusal(file: impl AsRef<[u8]>) -> String {
    model::explain(&parse(file.as_ref()).map(drop).unwrap_err())
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, words: &str) {
    let said = refusal(file);
    assert!(said.contains(words) && said.contains("\n  try: "), "no `{words}` in: {said}");
}

fn written(profile: &Profile, format: Format, event: EventId) -> String {
    let (view, mut out) = (View { event, ..View::of(profile, "".into(), &[]) }, Vec::new());
    format.write(profile, &view, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn folded(profile: &Profile) -> String {
    written(profile, Format::Folded, profile.main_event().unwrap())
}

/// Each event's name, samples and weight.
fn totals(profile: &Profile) -> Vec<(&str, u64, u64)> {
    let totals = profile.events().map(|(id, event)| (&*event.name, profile.total(id)));
    totals.map(|(name, total)| (name, total.samples, total.weight)).collect()
}

const TEXTS: [&str; 7] = [
    perf_script::CHAINS,
    json::SAMPLED,
    json::EVENTED,
    json::CPU_PROFILE,
    legacy::GPERFTOOLS_HEAP,
    legacy::JEMALLOC,
    "a;b 1.5\na;c 2\n",
];

#[test]
fn text_reads_the_same_however_it_was_saved() {
    for text in TEXTS {
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants: [Vec<u8>; 6] = [
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            format!("\u{feff}{text}").into(),
            format!("\n\n{text}\n\n").into(),
            text.trim_end().into(),
            utf16,
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(folded(&read(variant)), folded(&read(text)), "variant {index} of {text}");
        }
    }
}

proptest! {
    #[test]
    fn damage_gives_a_profile_or_a_way_out(
        file in 0..=TEXTS.len(),
        edits in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 1..4),
    ) {
        const PIECES: [&[u8]; 14] = [
            b"", b" ", b"\t", b"\n", b"-", b":", b"(", b")", b"0", b"1e308", b"\xc3\xa9", b"\xff",
            b"18446744073709551615", b"ffffffffffffffff",
        ];
        let mut bytes = TEXTS.get(file).map_or_else(|| legacy::cpu_profile(8, false), |&text| text.into());
        for (at, piece) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..=at, piece.get(&PIECES).iter().copied());
            for file in [&bytes[..], &bytes[..at]] {
                prop_assert!(parse(file).err().is_none_or(|error| model::find_problem(&error).is_some()));
            }
        }
    }
}
