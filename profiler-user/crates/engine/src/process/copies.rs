//! Gives copied code back to its file, in the mappings of processes.

use model::Pid;

use super::Processes;
use super::address_space::{Code, Mapping};
use super::copied_code::{Suspect, common, copy_in, suspects};

impl Processes {
    /// The mappings of files that `suspects` prove to hold.
    pub(super) fn copies(&mut self, pid: Pid, tid: Pid, suspects: &[Suspect]) -> Vec<Mapping> {
        let copy = |suspect: &Suspect| {
            let code = self.open(pid, tid, None, &suspect.neighbour, self.host.monotonic_ns());
            let Code::File(binary) = code else { return None };
            copy_in(suspect, &binary, pid, tid)
        };
        suspects.iter().filter_map(copy).collect()
    }

    /// A new mapping, with each part of it that copies a file's code given back to that file.
    pub fn with_copies(&mut self, pid: Pid, tid: Pid, mapping: Mapping) -> Vec<Mapping> {
        let (Some(process), None) = (self.by_pid.get_mut(&pid), &self.recorded) else {
            return vec![mapping];
        };
        if process.space.has_other_file_under(&mapping) {
            process.displaced.range = mapping.range.clone();
        }
        // The memory is often filled after it is mapped, and only then made read-only.
        if !process.displaced.is_worth_a_search(&mapping) {
            return vec![mapping];
        }
        let Some(running) = self.host.read_process(pid, tid) else { return vec![mapping] };
        let mut suspects = suspects(&running);
        suspects.retain(|suspect| common(&suspect.range, &mapping.range).is_some());
        let mut copies = self.copies(pid, running.tid, &suspects);
        if let (Some(process), true) = (self.by_pid.get_mut(&pid), copies.is_empty()) {
            process.displaced.vain_searches += 1;
        }
        copies.sort_by_key(|copy| copy.range.start);
        let (mut parts, mut next) = (Vec::new(), mapping.range.start);
        for copy in copies {
            let Some(range) = common(&copy.range, &(next..mapping.range.end)) else { continue };
            parts.extend(mapping.part(next..range.start));
            next = range.end;
            parts.extend(Mapping { since_ns: mapping.since_ns, ..copy }.part(range));
        }
        parts.extend(mapping.part(next..mapping.range.end));
        parts
    }
}
