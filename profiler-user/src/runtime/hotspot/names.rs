//! The JVM's spelling of names, turned into Java's.

/// Class files write NUL in two bytes, and what lies beyond U+FFFF as two halves of three each.
pub fn from_modified_utf8(mut bytes: &[u8]) -> String {
    let mut units = Vec::with_capacity(bytes.len());
    let tail = |byte: u8| u16::from(byte & 0x3f);
    loop {
        let (unit, length) = match *bytes {
            [] => return String::from_utf16_lossy(&units),
            [byte @ ..0x80, ..] => (byte.into(), 1),
            [first @ 0xc0..0xe0, second @ 0x80..0xc0, ..] => {
                (u16::from(first & 0x1f) << 6 | tail(second), 2)
            }
            [first @ 0xe0..0xf0, second @ 0x80..0xc0, third @ 0x80..0xc0, ..] => {
                (u16::from(first & 0xf) << 12 | tail(second) << 6 | tail(third), 3)
            }
            _ => (char::REPLACEMENT_CHARACTER as u16, 1),
        };
        units.push(unit);
        bytes = &bytes[length..];
    }
}

/// A hidden class, such as a lambda's, ends in its address, which would differ in each process.
pub fn class_name(internal: &str) -> String {
    let is_address = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    match internal.rsplit_once("+0x") {
        Some((name, digits)) if is_address(digits) => name,
        _ => internal,
    }
    .replace('/', ".")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn classes_are_spelled_as_in_java() {
        assert_eq!(class_name("java/util/Map$Entry"), "java.util.Map$Entry");
        assert_eq!(class_name("a/B$$Lambda$7+0x00007f3c0c0012a8"), "a.B$$Lambda$7");
    }

    #[test]
    fn a_pair_of_halves_is_one_character() {
        assert_eq!(
            from_modified_utf8(b"\xed\xa0\x81\xed\xb0\x80\xc3\xa9\xed\xa0\x81"),
            "𐐀é\u{fffd}"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_give_text_no_longer_than_they_are(bytes: Vec<u8>) {
            prop_assert!(from_modified_utf8(&bytes).chars().count() <= bytes.len());
        }

        #[test]
        fn the_basic_plane_reads_as_in_utf8(text in prop::collection::vec(prop::char::range('\u{1}', '\u{d7ff}'), 0..20)) {
            let text = String::from_iter(text);
            prop_assert_eq!(from_modified_utf8(text.as_bytes()), text);
        }
    }
}
