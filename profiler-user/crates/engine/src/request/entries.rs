//! Reads what was copied of a request into names and values.

use std::borrow::Cow;

use model::text::{hex, shortened};
use model::{Unlabelled, label};
use pilotlight_ebpf::request::{Entry, HEADER_BYTES, MAX_LABELS, MAX_TEXT_BYTES, entry};

#[derive(Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Name(Cow<'a, [u8]>),
    /// Among those of OpenTelemetry's process context.
    Index(u8),
}

#[derive(Debug, Default)]
pub struct Found<'a> {
    /// Of two with one name, the first counts.
    pub labels: Vec<(Key<'a>, Cow<'a, str>)>,
    pub fault: Option<Unlabelled>,
}

/// `constant` gives bytes that were not read, if a file has them. Nothing is taken of a request
/// that is invalid, but for the attributes before one that is incomplete, as OpenTelemetry asks.
pub fn parse(words: &[u64], constant: impl FnMut(u64, usize) -> Option<Vec<u8>>) -> Found<'_> {
    let mut found = Found::default();
    match found.take(words, constant) {
        Some(()) => found,
        None => Found { labels: Vec::new(), fault: Some(Unlabelled::Invalid) },
    }
}

impl<'a> Found<'a> {
    fn take(
        &mut self,
        mut words: &'a [u64],
        mut constant: impl FnMut(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<()> {
        let mut name = None;
        while let Some(&word) = words.split_off_first() {
            let head: Entry = bytemuck::must_cast(word);
            let rest = words.split_off(..head.words())?;
            let bytes = match head.is_absent {
                0 => Cow::Borrowed(&bytemuck::cast_slice(rest)[..head.bytes.into()]),
                _ => constant(rest[0], head.bytes.into())?.into(),
            };
            match (head.kind, bytes) {
                (entry::NAME, bytes) => name = Some(bytes),
                (entry::VALUE, bytes) => {
                    self.labels.push((Key::Name(name.take()?), text(bytes, head.is_cut != 0)))
                }
                (entry::HEADER, bytes) => self.take_header(&bytes)?,
                (entry::ATTRIBUTES, Cow::Borrowed(bytes)) => {
                    self.take_attributes(bytes, head.is_cut != 0)
                }
                (entry::TOO_MANY, _) => self.fault = Some(Unlabelled::TooMany),
                _ => return None,
            }
        }
        Some(())
    }

    /// If one ID is set, both must be.
    fn take_header(&mut self, bytes: &[u8]) -> Option<()> {
        let header: &[u8; HEADER_BYTES as usize] = bytes.try_into().ok()?;
        let (trace, span) = match header[24] {
            // It is detached, or is being written.
            0 => return Some(()),
            1 => header[..24].split_at(16),
            _ => return None,
        };
        match [trace, span].map(|id| id.iter().any(|&byte| byte != 0)) {
            [true, true] => {
                for (name, id) in [(label::TRACE_ID, trace), (label::SPAN_ID, span)] {
                    self.labels.push((Key::Name(name.as_bytes().into()), hex(id).into()));
                }
            }
            [false, false] => {}
            _ => return None,
        }
        Some(())
    }

    /// Here the last of a key's values counts.
    fn take_attributes(&mut self, mut bytes: &'a [u8], is_cut: bool) {
        let first = self.labels.len();
        while let [key, length, rest @ ..] = bytes
            && let Some((value, rest)) = rest.split_at_checked((*length).into())
        {
            let (key, own) = (Key::Index(*key), &mut self.labels[first..]);
            let (value, has_room) =
                (String::from_utf8_lossy(value), own.len() < MAX_LABELS as usize);
            match own.iter_mut().find(|(known, _)| *known == key) {
                Some((_, earlier)) => *earlier = value,
                None if has_room => self.labels.push((key, value)),
                None => self.fault = Some(Unlabelled::TooMany),
            }
            bytes = rest;
        }
        if is_cut {
            // What was cut off may have replaced any of them.
            self.labels.truncate(first);
            self.fault = Some(Unlabelled::TooMany);
        } else if !bytes.is_empty() {
            self.fault = Some(Unlabelled::Invalid);
        }
    }
}

fn text(bytes: Cow<[u8]>, is_cut: bool) -> Cow<str> {
    match bytes {
        Cow::Borrowed(bytes) if !is_cut => String::from_utf8_lossy(bytes),
        bytes if !is_cut => String::from_utf8_lossy(&bytes).into_owned().into(),
        bytes => shortened(&(String::from_utf8_lossy(&bytes) + "…"), MAX_TEXT_BYTES as usize)
            .into_owned()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn copied(kind: u8, bytes: &[u8]) -> Vec<u64> {
        let head = Entry::of(kind, bytes.len() as u64);
        [vec![head.word()], bytemuck::pod_collect_to_vec(&bytes[..head.bytes.into()])].concat()
    }

    proptest! {
        #[test]
        fn last_value_of_each_key_counts(attributes in vec((0..6u8, "[a-z]{0,9}"), 0..20), torn in vec(9..=255u8, 0..3)) {
            let packed = attributes.iter().map(|(key, value)| [&[*key, value.len() as u8], value.as_bytes()].concat());
            let words = copied(entry::ATTRIBUTES, &Vec::from_iter(packed.flatten().chain(torn.clone())));
            let found = parse(&words, |_, _| None);
            let expected = foldhash::HashMap::from_iter(attributes);
            prop_assert_eq!(found.labels.len(), expected.len());
            for (key, value) in &expected {
                prop_assert!(found.labels.contains(&(Key::Index(*key), value.into())));
            }
            prop_assert_eq!(found.fault, (!torn.is_empty()).then_some(Unlabelled::Invalid));
        }

        #[test]
        fn any_entries_give_bounded_text(entries in vec((0..8u8, vec(any::<u8>(), 0..300)), 0..6), end: prop::sample::Index) {
            let words = Vec::from_iter(entries.iter().flat_map(|(kind, bytes)| copied(*kind, bytes)));
            for (_, value) in parse(&words[..end.index(words.len() + 1)], |_, _| None).labels {
                prop_assert!(value.chars().count() <= MAX_TEXT_BYTES as usize);
            }
        }
    }
}
