//! Names of generated code, from a perf map or a jitdump. Only what was added is read again.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::capture::side_band::Fields;
use crate::process::JitFormat;
use crate::text::{MAX_NAME_BYTES, shortened, until_nul};

/// Of names, for one process. Past it, new code goes unnamed.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 64;
const CHUNK_BYTES: usize = 64 << 10;
/// Bounds the time of one look-up.
const MAX_CHUNKS_AT_ONCE: usize = 1 << 14;
const TAIL_BYTES: usize = 32;
const DUMP_MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

#[derive(Default)]
pub struct JitNames {
    /// Each piece of code's end and name, by its start.
    code: BTreeMap<u64, (u64, Box<str>)>,
    bytes: usize,
    read_until: u64,
    /// The bytes before `read_until`. If they change, a perf map was written afresh.
    tail: [u8; TAIL_BYTES],
    /// Samples up to this time need no new read.
    current_until_ns: u64,
}

impl JitNames {
    pub fn name(
        &mut self,
        file: &File,
        format: JitFormat,
        address: u64,
        time_ns: u64,
    ) -> Option<&str> {
        if time_ns > self.current_until_ns {
            self.read_new(file, format, time_ns);
        }
        self.code
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)
            .map(|(_, (_, name))| &**name)
    }

    fn read_new(&mut self, file: &File, format: JitFormat, time_ns: u64) {
        let length = file.metadata().map_or(0, |status| status.len());
        if format == JitFormat::PerfMap && self.tail != self.tail_of(file) {
            *self = Self::default();
        }
        self.current_until_ns = crate::clock::monotonic_ns();
        let mut chunk = vec![0; CHUNK_BYTES];
        for _ in 0..MAX_CHUNKS_AT_ONCE {
            let Ok(read @ 1..) = file.read_at(&mut chunk, self.read_until) else { return };
            let used = match format {
                JitFormat::PerfMap => self.take_lines(&chunk[..read]),
                JitFormat::Jitdump => self.take_records(&chunk[..read], time_ns),
            };
            self.read_until += used as u64;
            self.tail = self.tail_of(file);
            if used == 0 || self.read_until >= length {
                return;
            }
        }
    }

    fn tail_of(&self, file: &File) -> [u8; TAIL_BYTES] {
        let (mut tail, length) = ([0; TAIL_BYTES], self.read_until.min(TAIL_BYTES as u64));
        let _ = file.read_at(&mut tail[..length as usize], self.read_until - length);
        tail
    }

    /// Returns how many bytes were used. A last line that is half written waits for its end.
    fn take_lines(&mut self, text: &[u8]) -> usize {
        let Some(end) = text.iter().rposition(|&byte| byte == b'\n') else {
            return if text.len() == CHUNK_BYTES { text.len() } else { 0 };
        };
        for line in String::from_utf8_lossy(&text[..end]).lines() {
            let mut rest = line.trim_start_matches('\u{feff}').trim();
            let mut number = || {
                let (digits, after) = rest.split_once([' ', '\t'])?;
                rest = after.trim_start();
                u64::from_str_radix(digits.trim_start_matches("0x").trim_start_matches("0X"), 16)
                    .ok()
            };
            if let (Some(start), Some(length)) = (number(), number()) {
                self.insert(start, length, rest);
            }
        }
        end + 1
    }

    /// Returns how many bytes were used, which may reach past `bytes` when a record holds much code.
    fn take_records(&mut self, bytes: &[u8], time_ns: u64) -> usize {
        if self.read_until == 0 {
            let mut header = Fields(bytes);
            return header
                .u32()
                .filter(|&magic| magic == DUMP_MAGIC)
                .and_then(|_| header.u32().and(header.u32()))
                .unwrap_or(0) as usize;
        }
        let mut used = 0;
        while let Some(length) =
            bytes.get(used..).and_then(|record| self.take_record(record, time_ns))
        {
            used += length;
        }
        used
    }

    fn take_record(&mut self, record: &[u8], time_ns: u64) -> Option<usize> {
        let mut fields = Fields(record);
        let (kind, length, written_ns) =
            (fields.u32()?, fields.u32().filter(|&length| length >= 16)?, fields.u64()?);
        // Code that was generated after the sample must not name it.
        if (time_ns + 1..self.current_until_ns).contains(&written_ns) {
            self.current_until_ns = written_ns - 1;
            return None;
        }
        if kind == CODE_LOAD || kind == CODE_MOVE {
            let (_ids, _mapping, first, second, third) =
                (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
            if kind == CODE_MOVE {
                let name = self.remove(first).unwrap_or_default();
                self.insert(second, third, &name);
            } else {
                let name = Some(until_nul(fields.0))
                    .filter(|name| name.len() < fields.0.len() || name.len() > MAX_NAME_BYTES)?;
                self.insert(first, second, &String::from_utf8_lossy(name));
            }
        }
        Some(length as usize)
    }

    /// The newest entry wins, and whatever it overlaps is gone.
    fn insert(&mut self, start: u64, length: u64, name: &str) {
        let Some(end) = start.checked_add(length).filter(|_| length > 0) else { return };
        while let Some((&old, _)) =
            self.code.range(..end).next_back().filter(|(_, (old_end, _))| *old_end > start)
        {
            self.remove(old);
        }
        let name = shortened(name, MAX_NAME_BYTES);
        if !name.is_empty() && self.bytes < MAX_BYTES {
            self.bytes += ENTRY_BYTES + name.len();
            self.code.insert(start, (end, name.into()));
        }
    }

    fn remove(&mut self, start: u64) -> Option<Box<str>> {
        let (_, name) = self.code.remove(&start)?;
        self.bytes -= ENTRY_BYTES + name.len();
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_perf_map_is_read_as_it_grows_and_the_newest_entry_wins() {
        let (mut file, mut names) = (tempfile::tempfile().unwrap(), JitNames::default());
        let mut after = |text: &str, address| {
            file.write_all(text.as_bytes()).unwrap();
            names.name(&file, JitFormat::PerfMap, address, u64::MAX).map(String::from)
        };
        assert_eq!(
            after("0x100 0x20 first one\r\nnonsense\n200 10 hal", 0x11f).as_deref(),
            Some("first one")
        );
        assert_eq!(after("", 0x200), None);
        assert_eq!(after("f\n110 8 newer\n", 0x200).as_deref(), Some("half"));
        assert_eq!(after("", 0x110).as_deref(), Some("newer"));
        assert_eq!(after("", 0x100), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_file_gives_entries_that_do_not_overlap(body in prop::collection::vec(prop::sample::select(&b"\0\0\0\0\x01\x38 1f\n"[..]), 0..600), is_dump: bool) {
            let (mut file, mut names) = (tempfile::tempfile().unwrap(), JitNames::default());
            file.write_all(&[&DUMP_MAGIC.to_le_bytes()[..], &[1, 0, 0, 0, 12, 0, 0, 0], &body].concat()).unwrap();
            names.name(&file, if is_dump { JitFormat::Jitdump } else { JitFormat::PerfMap }, 0, 1);
            prop_assert!(names.code.iter().is_sorted_by(|(_, (end, _)), (next, _)| end <= next));
        }
    }
}
