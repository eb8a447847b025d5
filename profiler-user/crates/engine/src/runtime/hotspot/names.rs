//! The JVM's spelling of names, turned into Java's.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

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

/// What differs from run to run in the names of generated classes. Each keeps only its groups.
const SERIALS: &[&str] = &[
    // A hidden class ends in its address, and before JDK 21 a lambda's has a number too.
    r"\+0x[0-9a-f]+$",
    r"(\$\$Lambda)\$\d+$",
    // The proxies of a public interface get a module, whose number is in their package.
    r"((?:^|\.)jdk\.proxy)\d+(\.\$Proxy)\d+$",
    r"((?:^|\.)\$Proxy)\d+$",
    r"^((?:jdk\.internal|sun)\.reflect\.Generated\w+Accessor)\d+$",
    // Libraries end theirs in a hash or in random letters.
    r"(\$\$\w+By\w*(?:CGLIB|Guice))\$\$[0-9a-f]+$",
    r"(\$(?:ByteBuddy|HibernateProxy|MockitoMock))\$[0-9A-Za-z]{8,}$",
];

/// The same in every run of a program.
pub fn class_name(internal: &str) -> String {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let ascii = |pattern: &&str| RegexBuilder::new(pattern).unicode(false).build().ok();
        SERIALS.iter().filter_map(ascii).collect()
    });
    let name = internal.replace('/', ".");
    PATTERNS.iter().fold(name, |name, serial| serial.replace(&name, "$1$2").into_owned())
}

/// Of a class or an array, such as `[[B`.
pub fn type_name(internal: &str) -> Option<String> {
    const PRIMITIVES: [(&str, &str); 8] = [
        ("B", "byte"),
        ("C", "char"),
        ("D", "double"),
        ("F", "float"),
        ("I", "int"),
        ("J", "long"),
        ("S", "short"),
        ("Z", "boolean"),
    ];
    let element = internal.trim_start_matches('[');
    let name = match PRIMITIVES.iter().find(|(letter, _)| *letter == element) {
        _ if element == internal => class_name(internal),
        Some((_, name)) => (*name).into(),
        None => class_name(element.strip_prefix('L')?.strip_suffix(';')?),
    };
    Some(name + &"[]".repeat(internal.len() - element.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn classes_are_spelled_as_in_java_without_what_differs_between_runs() {
        for (internal, expected) in [
            ("java/util/Map$Entry", "java.util.Map$Entry"),
            ("a/B$1", "a.B$1"),
            ("a/Http$Proxy2", "a.Http$Proxy2"),
            ("a/B$$Lambda$7+0x00007f3c0c0012a8", "a.B$$Lambda"),
            ("a/B$$Lambda$7", "a.B$$Lambda"),
            ("sun/reflect/GeneratedMethodAccessor3", "sun.reflect.GeneratedMethodAccessor"),
            ("a/B$$Lambda+0x00007f3c0c0012a8", "a.B$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x0000000801001400", "java.lang.invoke.LambdaForm$MH"),
            ("jdk/proxy2/$Proxy31", "jdk.proxy.$Proxy"),
            ("com/sun/proxy/jdk/proxy1/$Proxy0", "com.sun.proxy.jdk.proxy.$Proxy"),
            ("a/$Proxy4", "a.$Proxy"),
            (
                "jdk/internal/reflect/GeneratedSerializationConstructorAccessor12",
                "jdk.internal.reflect.GeneratedSerializationConstructorAccessor",
            ),
            ("a/B$$EnhancerBySpringCGLIB$$5e1a90c3", "a.B$$EnhancerBySpringCGLIB"),
            ("a/B$HibernateProxy$x7Qd0LmA", "a.B$HibernateProxy"),
        ] {
            assert_eq!(class_name(internal), expected);
        }
    }

    #[test]
    fn arrays_are_spelled_as_in_java() {
        let names = ["[[B", "[La/B;", "B", "[Q"].map(type_name);
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some("byte[][]"), Some("a.B[]"), Some("B"), None]
        );
    }

    #[test]
    fn a_pair_of_halves_is_one_character() {
        assert_eq!(
            from_modified_utf8(b"\xed\xa0\x81\xed\xb0\x80\xc3\xa9\xed\xa0\x81"),
            "𐐀é\u{fffd}"
        );
    }

    proptest! {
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
