//! Parses pieces of perf maps and jitdumps.

use std::ops::Range;

use model::side_band::Fields;
use model::text::{MAX_NAME_BYTES, until_nul};

pub const DUMP_MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

/// New code, in the place of whatever it overlaps.
pub struct Change<'a> {
    pub code: Range<u64>,
    /// Empty for code that was moved, which keeps its own.
    pub name: &'a [u8],
    pub moved_from: Option<u64>,
}

impl<'a> Change<'a> {
    fn new(start: u64, length: u64, name: &'a [u8], moved_from: Option<u64>) -> Option<Self> {
        let code = start..start.checked_add(length)?;
        (length > 0).then_some(Self { code, name, moved_from })
    }

    /// The addresses at which older code is gone.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let left = self.moved_from.map(|start| start..start.saturating_add(1));
        std::iter::once(self.code.clone()).chain(left)
    }
}

/// Returns how many bytes were used. A last line that is half written waits for its end.
pub fn of_lines<'a>(text: &'a [u8], visit: impl FnMut(Change<'a>)) -> usize {
    let Some(end) = text.iter().rposition(|&byte| byte == b'\n') else { return 0 };
    text[..end].split(|&byte| byte == b'\n').filter_map(of_line).for_each(visit);
    end + 1
}

fn of_line(line: &[u8]) -> Option<Change<'_>> {
    // A hole in the file reads as zeros.
    let line = &line[line.iter().position(|&byte| byte != 0)?..];
    let mut rest = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let mut number = || {
        let (digits, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        let digits = digits.strip_prefix(b"0x").or(digits.strip_prefix(b"0X")).unwrap_or(digits);
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (start, length) = (number()?, number()?);
    Change::new(start, length, rest, None)
}

/// 0 if the file is no jitdump, or not yet.
pub fn dump_header_bytes(bytes: &[u8]) -> usize {
    let mut header = Fields(bytes);
    match (header.u32(), header.u32(), header.u32()) {
        (Some(DUMP_MAGIC), _version, Some(length)) => length as usize,
        _ => 0,
    }
}

/// Stops at the first record whose time `is_too_new`. Returns how many bytes were used, which may
/// reach past `bytes` when a record holds much code.
pub fn of_records<'a>(
    bytes: &'a [u8],
    mut is_too_new: impl FnMut(u64) -> bool,
    mut visit: impl FnMut(Change<'a>),
) -> usize {
    let mut used = 0;
    while let Some((length, written_ns, change)) = bytes.get(used..).and_then(of_record)
        && !is_too_new(written_ns)
    {
        change.into_iter().for_each(&mut visit);
        used += length;
    }
    used
}

/// Its length, its time, and what it changes. Absent when too little of it is there.
fn of_record(record: &[u8]) -> Option<(usize, u64, Option<Change<'_>>)> {
    let mut fields = Fields(record);
    let (kind, length, written_ns) =
        (fields.u32()?, fields.u32().filter(|&length| length >= 16)? as usize, fields.u64()?);
    if kind != CODE_LOAD && kind != CODE_MOVE {
        return Some((length, written_ns, None));
    }
    let (_ids, _mapping, first, second, third) =
        (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
    let change = if kind == CODE_MOVE {
        Change::new(second, third, b"", Some(first))
    } else {
        let name = Some(until_nul(fields.0))
            .filter(|name| name.len() < fields.0.len() || name.len() > MAX_NAME_BYTES)?;
        Change::new(first, second, name, None)
    };
    Some((length, written_ns, change))
}
