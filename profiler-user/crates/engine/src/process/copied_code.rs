//! Code that a process has put back at its own address in other memory, mostly to have it on huge
//! pages. It is still its file's code, if the file's other mappings are around it and the bytes agree.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;
use host::procfs::Running;
use host::{Obstacle, within_deadline};
use model::{Backing, ElfAddress, FileOffset, Pid, ProcessAddress, Region, SECOND_NS};

use super::address_space::{Code, Mapping};
use crate::binary::{Binary, guarded};

const MAX_SUSPECTS: usize = 16;
/// How far apart a linker puts segments that adjoin in the file.
const MAX_SEGMENT_GAP_BYTES: u64 = 4 << 20;
const PROBES: u64 = 32;
const PROBE_BYTES: u64 = 1 << 10;
/// A process that swaps libraries displaces code all the time, and copies none.
const MAX_VAIN_SEARCHES: u32 = 16;
const SEARCH_PAUSE_NS: u64 = 10 * SECOND_NS;

/// Executable memory where part of a file would be expected.
pub struct Suspect {
    pub range: Range<ProcessAddress>,
    /// The file's next mapping.
    pub neighbour: Region,
}

/// Where a process has had a file's code, and now has other memory.
#[derive(Debug, Default)]
pub struct Displaced {
    pub range: Range<ProcessAddress>,
    pub vain_searches: u32,
    searched_ns: u64,
}

pub fn suspects(process: &Running) -> Vec<Suspect> {
    let (regions, program) = (&process.regions, process.executable.as_deref());
    let (mut last_ends, mut suspects) = (HashMap::default(), Vec::new());
    for (index, (region, _)) in regions.iter().enumerate() {
        let Backing::File(file) = &region.backing else { continue };
        // A process's data files are none of our business.
        if Some(&*file.path) != program && !file.path.to_string_lossy().contains(".so") {
            continue;
        }
        let gap_start = match last_ends.insert((file.device, file.inode), region.end) {
            Some(end) => end.0,
            None if region.offset.0 == 0 => continue,
            None => 0,
        };
        let reach = region.offset.0.saturating_add(MAX_SEGMENT_GAP_BYTES);
        let gap_start = gap_start.max(region.start.0.saturating_sub(reach));
        let in_gap = regions[..index].iter().rev().take(MAX_SUSPECTS);
        for (other, is_executable) in in_gap.take_while(|(other, _)| other.end.0 > gap_start) {
            if *is_executable && suspects.len() < MAX_SUSPECTS {
                suspects.push(Suspect { range: other.start..other.end, neighbour: region.clone() });
            }
        }
    }
    suspects
}

impl Displaced {
    /// For a process that is first read while it may be filling them.
    pub fn around(suspects: &[Suspect]) -> Self {
        let range = suspects.first().map(|suspect| suspect.range.clone()).unwrap_or_default();
        Self { range, ..Self::default() }
    }

    pub fn is_worth_a_search(&mut self, mapping: &Mapping) -> bool {
        if mapping.since_ns > self.searched_ns + SEARCH_PAUSE_NS {
            self.vain_searches = 0;
        }
        if common(&self.range, &mapping.range).is_none() || self.vain_searches >= MAX_VAIN_SEARCHES
        {
            return false;
        }
        self.searched_ns = mapping.since_ns;
        true
    }
}

pub fn common<T: Copy + Ord>(one: &Range<T>, other: &Range<T>) -> Option<Range<T>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|range| !range.is_empty())
}

pub fn copy_in(suspect: &Suspect, binary: &Arc<Binary>, pid: Pid, tid: Pid) -> Option<Mapping> {
    let (layout, page_bytes) = (binary.layout()?, rustix::param::page_size() as u64);
    let addresses = layout.addresses_of_mapping(suspect.neighbour.offset);
    let biases = addresses.map(|address| suspect.neighbour.start.0.wrapping_sub(address.0));
    let places = biases.flat_map(|bias| layout.code().map(move |code| (bias, code)));
    let overlaps = places.filter_map(|(bias, code)| {
        let [start, end] = [code.start, code.end].map(|at| ProcessAddress(at.0.wrapping_add(bias)));
        let range = common(&(start..end), &suspect.range)?;
        let offset = layout.offset_of(ElfAddress(range.start.0.wrapping_sub(bias)))?;
        Some((range, offset))
    });
    let (range, offset) = overlaps
        .take(MAX_SUSPECTS)
        .find(|(range, offset)| holds_bytes_of(binary, *offset, range, pid, tid) == Some(true))?;
    // The mapping that it stands for had whole pages.
    let into_page = range.start.0 % page_bytes;
    let region = Region {
        start: ProcessAddress(range.start.0 - into_page),
        end: ProcessAddress(range.end.0.next_multiple_of(page_bytes)),
        offset: FileOffset(offset.0.checked_sub(into_page)?),
        backing: Backing::Anonymous,
    };
    Some(Mapping { is_copy: true, ..Mapping::new(&region, Code::File(binary.clone()), 0) })
}

/// Compares stretches from all over `range`. Zeros alone prove nothing, as fresh memory has them.
fn holds_bytes_of(
    binary: &Binary,
    offset: FileOffset,
    range: &Range<ProcessAddress>,
    pid: Pid,
    tid: Pid,
) -> Option<bool> {
    let (start, length) = (range.start.0, range.end.0 - range.start.0);
    let probe_bytes = PROBE_BYTES.min(length);
    let places = (0..PROBES).map(move |index| (length - probe_bytes) / (PROBES - 1) * index);
    let read = move || {
        let memory = std::fs::File::open(format!("/proc/{tid}/mem")).ok()?;
        let probe = |place| {
            let mut bytes = vec![0; probe_bytes as usize];
            memory.read_exact_at(&mut bytes, start + place).ok().map(|()| (place, bytes))
        };
        places.map(probe).collect::<Option<Vec<_>>>()
    };
    let (probes, contents) = (within_deadline(Obstacle::Process(pid), read)?, binary.contents()?);
    guarded(&contents, || {
        let file = |place: u64| contents.bytes().get(offset.0.saturating_add(place) as usize..);
        probes.iter().all(|(place, bytes)| file(*place).is_some_and(|file| file.starts_with(bytes)))
            && probes.iter().flat_map(|(_, bytes)| bytes).any(|&byte| byte != 0)
    })
}
