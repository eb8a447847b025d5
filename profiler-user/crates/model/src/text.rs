//! Text that comes from profiled programs, and quantities as people type and read them.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

/// The longest name that is kept. C++ templates can demangle to megabytes.
pub const MAX_NAME_BYTES: usize = 2048;

/// Text that is safe on one line of a terminal or an XML file.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_break = |c: char| matches!(c, '\n' | '\r' | '\t' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.chars().any(|c| is_break(c) || is_hidden(c)) {
        return text.into();
    }
    let shown = |c| match c {
        c if is_break(c) => ' ',
        c if is_hidden(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.chars().map(shown).collect()
}

/// At most `max_bytes` of `text`, with an ellipsis where it was cut.
pub fn shortened(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()))])
        .into()
}

/// UTF-8, or UTF-16 after a byte-order mark. Bytes that are neither become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The text before the first NUL byte.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        7200.0.. => format!("{:.1} h", seconds / 3600.0),
        120.0.. => format!("{:.1} min", seconds / 60.0),
        1.0.. => format!("{seconds:.2} s"),
        _ => format!("{:.1} ms", seconds * 1e3),
    }
}

/// Up to three of `known` that `given` may be a misspelling of, nearest first.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let given = shortened(given, 200).to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&given, &shortened(name, 200).to_lowercase());
    let scored = known.into_iter().map(|name| (likeness(name), name));
    let mut ranked: Vec<_> = scored.filter(|(likeness, _)| *likeness > 0.75).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(3).map(|(_, name)| name).collect()
}

/// The start of `text` whose characters all pass `test`, and the rest.
pub(crate) fn split_while(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()))
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let (digits, rest) = split_while(text, |c| c.is_ascii_digit() || c == '.');
    Some((digits.parse().ok()?, rest.trim_start()))
}

/// Reads `500ms`, `30s`, `1h30m` or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let refusal = || format!("`{text}` is not a length of time; write 500ms, 30s, 5m, 2h or 7d");
    let lower = text.trim().to_lowercase();
    let (mut rest, mut seconds) = (lower.as_str(), 0.0);
    loop {
        let (number, after) = split_number(rest).ok_or_else(refusal)?;
        let (unit, after) = split_while(after, char::is_alphabetic);
        seconds += number
            * match unit {
                "" if rest.len() == lower.len() => 1.0,
                "us" | "µs" => 1e-6,
                "ms" => 1e-3,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                "w" | "week" | "weeks" => 604_800.0,
                _ => return Err(refusal()),
            };
        rest = after.trim_start();
        if rest.is_empty() {
            const CENTURY_SECONDS: f64 = 3.2e9;
            let duration = (seconds < CENTURY_SECONDS).then(|| Duration::from_secs_f64(seconds));
            return duration.ok_or_else(refusal);
        }
    }
}

/// Reads `65528`, `64KiB`, `10MB` or `1G`. A lone letter is a binary unit.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let refusal = || format!("`{text}` is not a size; write 4096, 64KiB, 256MiB or 1GiB");
    let (number, unit) = split_number(text.trim()).ok_or_else(refusal)?;
    let unit = unit.to_lowercase();
    let (prefix, ending) = unit.split_at_checked(1).unwrap_or(("b", ""));
    let power = "bkmgt".find(prefix).ok_or_else(refusal)?;
    let base: f64 = match ending {
        "" | "i" | "ib" => 1024.0,
        "b" => 1000.0,
        _ => return Err(refusal()),
    };
    Ok((number * base.powi(power as i32)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, millis) in
            [("500ms", 500), ("2", 2000), ("0.5", 500), ("1h30m", 5_400_000), (" 5 Min ", 300_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "-1s", "5 parsecs", "1h30", "99999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("7", 7),
            ("64KiB", 65_536),
            ("1g", 1 << 30),
            ("10 MB", 10_000_000),
            ("1.5Mi", 3 << 19),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert!(parse_size("3 bananas").is_err());
    }

    #[test]
    fn terminal_escapes_and_line_breaks_become_plain_text() {
        assert_eq!(printable("a\x1b[2J\nb"), "a\u{fffd}[2J b");
        assert_eq!(shortened("ééééé", 8), "éé…");
    }
}
