//! From a place in the bytecode to a line. The table has had three forms.

/// `offset` is in bytes, and negative before the first instruction. 0 stands for no line.
pub fn line_at(minor: u8, table: &[u8], first_line: i32, offset: i32) -> u32 {
    let change = match minor {
        _ if offset < 0 => Some(0),
        ..=9 => Some(by_starts(table, offset.into())),
        10 => by_lengths(table, offset.into()),
        _ => by_locations(table, offset.into()),
    };
    change.and_then(|change| (i64::from(first_line) + change).try_into().ok()).unwrap_or(0)
}

/// Pairs of how much later the next line starts, and how its number differs.
fn by_starts(table: &[u8], offset: i64) -> i64 {
    let mut start = 0;
    let passed = table.as_chunks().0.iter().take_while(|[length, _]| {
        start += i64::from(*length);
        start <= offset
    });
    passed.map(|[_, change]| i64::from(*change as i8)).sum()
}

/// Pairs of a stretch's length, and how its line differs. -128 is a stretch with no line.
fn by_lengths(table: &[u8], offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    table.as_chunks().0.iter().find_map(|&[length, change]| {
        let has_line = change as i8 != i8::MIN;
        end += i64::from(length);
        line += if has_line { i64::from(change as i8) } else { 0 };
        (offset < end).then_some(has_line.then_some(line))
    })?
}

/// Entries that start with a byte whose top bit is set, and which holds a form and a length.
fn by_locations(table: &[u8], offset: i64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0);
    table.chunk_by(|_, next| next & 0x80 == 0).find_map(|entry| {
        let form = entry[0] >> 3 & 15;
        end += 2 * (i64::from(entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        (offset < end).then_some((form != NO_LINE).then_some(line))
    })?
}

/// Six bits a byte, lowest first, with the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> i64 {
    const MAX_BYTES: usize = 6;
    let length = bytes.iter().take(MAX_BYTES).take_while(|byte| *byte & 0x40 != 0).count() + 1;
    let digits = bytes.iter().take(length);
    let number = digits.rfold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bytes_past_an_instruction_never_change_its_line(minor in 9..=11u8, table: Vec<[u8; 2]>, more: Vec<u8>, first_line: i32, offset in -4..300) {
            // The first entry is long enough to hold any offset under 16.
            let table = [&[0x87, 3][..], &table.concat(), &[0xff, 0]].concat();
            let line = line_at(minor, &table, first_line, offset);
            prop_assert!(offset >= 16 || line == line_at(minor, &[table, more].concat(), first_line, offset));
        }
    }
}
