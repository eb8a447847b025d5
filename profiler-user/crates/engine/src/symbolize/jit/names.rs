//! The names in one perf map or jitdump. Only what was added is read again.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use model::text::{MAX_NAME_BYTES, shortened};
use rustix::fs::SeekFrom;

use super::changes::{self, Change};
use super::index::{CHUNK_BYTES, Index, Pages};
use crate::process::{JitFile, JitFormat};

/// An entry's part of a tree node that is half full, and of the allocator's bookkeeping.
const ENTRY_BYTES: usize = 112;
/// For the names in use, of a file whose names are not all in memory.
const CACHE_BYTES: usize = 256 << 10;
/// Bounds the time of one look-up.
const MAX_CHUNKS_AT_ONCE: usize = 256;
/// So little is read even for a process that is held back.
const TRIFLE_BYTES: u64 = 4096;
const TAIL_BYTES: usize = 32;

struct Entry {
    end: u64,
    /// Empty where there is none.
    name: Box<str>,
    read_ns: u64,
    /// A perf map has no times, so a sample from before `read_ns` may be of the code before it.
    has_replaced: bool,
}

/// Pieces of code that do not overlap.
#[derive(Default)]
struct Entries {
    by_start: BTreeMap<u64, Entry>,
    bytes: usize,
    /// Some are only in the file.
    is_partial: bool,
}

pub struct JitNames {
    entries: Entries,
    /// What the entries may take while they are all in memory.
    max_bytes: usize,
    index: Index,
    read_until: u64,
    /// The bytes before `read_until`. If they change, a perf map was written afresh.
    tail: [u8; TAIL_BYTES],
    /// Samples up to this time need no new read.
    current_until_ns: u64,
}

impl JitNames {
    pub fn new(max_bytes: usize) -> Self {
        let (entries, index, tail) = Default::default();
        Self { entries, max_bytes, index, read_until: 0, tail, current_until_ns: 0 }
    }

    /// Whether [`Self::name`] can answer without [`Self::read`].
    pub fn knows(&self, address: u64, time_ns: u64) -> bool {
        time_ns <= self.current_until_ns
            && (!self.entries.is_partial || self.entries.at(address).is_some())
    }

    /// Absent too while the file's end has not been reached, as that may replace any name.
    pub fn name(&self, address: u64, time_ns: u64) -> Option<&str> {
        let entry = self.entries.at(address)?;
        let is_certain =
            time_ns <= self.current_until_ns && (!entry.has_replaced || time_ns >= entry.read_ns);
        (is_certain && !entry.name.is_empty()).then_some(&entry.name)
    }

    pub fn read(&mut self, jit: &JitFile, address: u64, time_ns: u64, is_held_back: bool) {
        if time_ns > self.current_until_ns {
            self.read_new(jit, time_ns, is_held_back);
        }
        if !is_held_back && time_ns <= self.current_until_ns && !self.knows(address, time_ns) {
            let unnamed = || (address..address.saturating_add(1), Vec::new());
            let (code, name) = self.index.find(&jit.0, jit.1, address).unwrap_or_else(unnamed);
            self.entries.make_room(self.max_bytes);
            self.entries.insert(code, &String::from_utf8_lossy(&name), 0);
        }
    }

    pub fn bytes(&self) -> usize {
        self.entries.bytes + self.index.bytes()
    }

    /// Gives up the larger of the names and the index.
    pub fn shrink(&mut self) {
        if self.entries.bytes > self.index.bytes() {
            self.entries.forget();
        } else {
            self.index.forget_older_half();
        }
    }

    fn read_new(&mut self, (file, format): &JitFile, time_ns: u64, is_held_back: bool) {
        let now_ns = host::clock::monotonic_ns();
        let Ok(length) = file.metadata().map(|status| status.len()) else { return };
        if *format == JitFormat::PerfMap && self.tail != self.tail_of(file) {
            *self = Self::new(self.max_bytes);
        }
        let unread = length.saturating_sub(self.read_until);
        if is_held_back && unread > TRIFLE_BYTES {
            return;
        }
        let (mut chunk, mut until_ns) = (vec![0; unread.min(CHUNK_BYTES as u64) as usize], now_ns);
        for _ in 0..MAX_CHUNKS_AT_ONCE {
            let Ok(read) = file.read_at(&mut chunk, self.read_until) else { break };
            let (bytes, mut pages) = (&chunk[..read], Pages::default());
            let read_ns = if *format == JitFormat::PerfMap { now_ns } else { 0 };
            let apply = |change: Change| {
                change.ranges().for_each(|range| pages.add(range));
                self.entries.make_room(self.max_bytes);
                self.entries.apply(change, read_ns);
            };
            // Code that was generated after the sample must not name it.
            let is_too_new = |written_ns| {
                let is_too_new = written_ns > time_ns && written_ns <= until_ns;
                if is_too_new {
                    until_ns = written_ns - 1;
                }
                is_too_new
            };
            let used = match format {
                JitFormat::PerfMap => changes::of_lines(bytes, apply),
                JitFormat::Jitdump if self.read_until == 0 => changes::dump_header_bytes(bytes),
                JitFormat::Jitdump => changes::of_records(bytes, is_too_new, apply),
            };
            let start = self.read_until;
            self.read_until += used as u64;
            self.index.add(start..self.read_until, pages);
            if used == 0 && read == CHUNK_BYTES && *format == JitFormat::PerfMap {
                self.pass_over(file, bytes, length);
            }
            if self.read_until == start || self.read_until >= length || until_ns < now_ns {
                self.current_until_ns = until_ns.max(time_ns);
                break;
            }
        }
        self.tail = self.tail_of(file);
    }

    /// Moves past a whole chunk that has no line, and past any hole after it.
    fn pass_over(&mut self, file: &File, chunk: &[u8], length: u64) {
        let junk = chunk.iter().rposition(|&byte| byte == 0).map_or(chunk.len(), |last| last + 1);
        let next = self.read_until + junk as u64;
        self.read_until = match rustix::fs::seek(file, SeekFrom::Data(next)) {
            Ok(data) => data,
            Err(rustix::io::Errno::NXIO) => length.max(next),
            Err(_) => next,
        };
    }

    fn tail_of(&self, file: &File) -> [u8; TAIL_BYTES] {
        let (mut tail, length) = ([0; TAIL_BYTES], self.read_until.min(TAIL_BYTES as u64));
        let _ = file.read_at(&mut tail[..length as usize], self.read_until - length);
        tail
    }
}

impl Entries {
    fn at(&self, address: u64) -> Option<&Entry> {
        let (_, entry) = self.by_start.range(..=address).next_back()?;
        (address < entry.end).then_some(entry)
    }

    fn apply(&mut self, Change { code, name, moved_from }: Change, read_ns: u64) {
        match moved_from.and_then(|start| self.remove(start)) {
            Some(moved) => self.insert(code, &moved.name, read_ns),
            None => self.insert(code, &String::from_utf8_lossy(name), read_ns),
        }
    }

    /// The newest entry wins, and whatever it overlaps is gone.
    fn insert(&mut self, code: Range<u64>, name: &str, read_ns: u64) {
        let (name, mut has_replaced) = (shortened(name, MAX_NAME_BYTES), false);
        while let Some((&start, old)) = self.by_start.range(..code.end).next_back()
            && old.end > code.start
        {
            let is_other = !old.name.is_empty() && *old.name != *name;
            has_replaced |= if old.read_ns < read_ns { is_other } else { old.has_replaced };
            self.remove(start);
        }
        self.remove(code.start);
        self.bytes += ENTRY_BYTES + name.len();
        let entry = Entry { end: code.end, name: name.into(), read_ns, has_replaced };
        self.by_start.insert(code.start, entry);
    }

    fn remove(&mut self, start: u64) -> Option<Entry> {
        let entry = self.by_start.remove(&start)?;
        self.bytes -= ENTRY_BYTES + entry.name.len();
        Some(entry)
    }

    fn make_room(&mut self, max_bytes: usize) {
        if self.bytes > if self.is_partial { CACHE_BYTES.min(max_bytes) } else { max_bytes } {
            self.forget();
        }
    }

    fn forget(&mut self) {
        *self = Self { is_partial: true, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use host::clock::monotonic_ns;

    fn empty(format: JitFormat) -> JitFile {
        (tempfile::tempfile().unwrap(), format)
    }

    fn name_at(names: &mut JitNames, jit: &JitFile, address: u64, time_ns: u64) -> Option<String> {
        names.read(jit, address, time_ns, false);
        names.name(address, time_ns).map(String::from)
    }

    #[test]
    fn a_perf_map_is_read_as_it_grows_and_the_newest_entry_wins() {
        let (jit, mut names) = (empty(JitFormat::PerfMap), JitNames::new(1 << 20));
        let mut after = |text: &str, address| {
            (&jit.0).write_all(text.as_bytes()).unwrap();
            name_at(&mut names, &jit, address, monotonic_ns())
        };
        assert_eq!(
            after("0x100 0x20 first one\r\nnonsense\n200 10 hal", 0x11f).as_deref(),
            Some("first one")
        );
        assert_eq!(after("", 0x200), None);
        assert_eq!(after("f\n", 0x200).as_deref(), Some("half"));
        assert_eq!(after("110 8 newer\n", 0x110), None, "the sample may be of either");
        assert_eq!(after("", 0x110).as_deref(), Some("newer"));
        assert_eq!(after("", 0x100), None);
    }

    #[test]
    fn holes_of_any_size_are_passed_over_at_once() {
        let (jit, mut names) = (empty(JitFormat::PerfMap), JitNames::new(1 << 20));
        jit.0.write_all_at(b"100 10 before\n", 0).unwrap();
        jit.0.write_all_at(b"200 10 after\n", (64 << 30) + 7).unwrap();
        jit.0.set_len(128 << 30).unwrap();
        let now_ns = monotonic_ns();
        let found = [0x100, 0x200].map(|address| name_at(&mut names, &jit, address, now_ns));
        assert_eq!(found, [Some("before".into()), Some("after".into())]);
    }

    proptest! {
        #[test]
        fn any_file_gives_entries_that_do_not_overlap(body in prop::collection::vec(prop::sample::select(&b"\0\0\0\0\x01\x38 1f\n"[..]), 0..600), is_dump: bool) {
            let jit = empty(if is_dump { JitFormat::Jitdump } else { JitFormat::PerfMap });
            let mut names = JitNames::new(1 << 20);
            (&jit.0).write_all(&[&changes::DUMP_MAGIC.to_le_bytes()[..], &[1, 0, 0, 0, 12, 0, 0, 0], &body].concat()).unwrap();
            names.read(&jit, 0, 1, false);
            prop_assert!(names.entries.by_start.iter().is_sorted_by(|(_, entry), (next, _)| entry.end <= **next));
        }

        #[test]
        fn names_are_the_same_with_no_memory_for_them(code in prop::collection::vec((0..40u64, 1..6u64, prop::bool::weighted(0.1)), 0..30)) {
            const UNIT: u64 = 0x700;
            let jit = empty(JitFormat::PerfMap);
            for (number, (start, length, is_padded)) in code.into_iter().enumerate() {
                let padding = " ".repeat(if is_padded { 40_000 } else { 0 });
                let line = format!("{:x} {:x} f{number}{padding}\n", start * UNIT, length * UNIT);
                (&jit.0).write_all(line.as_bytes()).unwrap();
            }
            let [roomy, cramped] = [1 << 20, 300].map(|max_bytes| {
                let mut names = JitNames::new(max_bytes);
                Vec::from_iter((0..46).map(|unit| name_at(&mut names, &jit, unit * UNIT + 1, 1)))
            });
            prop_assert_eq!(roomy, cramped);
        }
    }
}
