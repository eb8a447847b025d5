//! Makes good what could not be learned of a process at the time: its mappings, or their files.

use std::sync::Arc;

use host::{Whereabouts, procfs};
use model::{Backing, Ending, Pid, Region, Retry, SECOND_NS, Sample, Subject};

use super::address_space::{AddressSpace, Code, Mapping};
use super::{Process, Processes};
use crate::ledger::{LEDGER, Work};

/// A process that has mapped no code for this long is not in the habit of swapping it.
const SETTLED_NS: u64 = 2 * SECOND_NS;
/// A longer loss of records leaves time to swap a library and to swap it back.
const SHORT_GAP_NS: u64 = SECOND_NS;

/// Whether a process's mappings may be used for a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Full,
    /// They may not be those of the sample's time.
    Lacking,
    /// The sample needs work that the process cannot pay for.
    OverBudget,
}

impl Processes {
    /// Records of this stretch of time were lost, mostly because some process flooded them.
    /// Nothing is trusted until `/proc` has been read again; a settled process that it shows
    /// unchanged then loses no sample.
    pub fn gap(&mut self, lost: std::ops::Range<u64>) {
        let is_short =
            self.recorded.is_none() && lost.end.saturating_sub(lost.start) < SHORT_GAP_NS;
        let unsettled = self.by_pid.extract_if(|_, process| {
            process.is_doubted = true;
            !is_short || process.last_mapped_ns + SETTLED_NS > lost.start
        });
        self.retired.extend(unsettled.map(|(pid, process)| (pid, process.run)));
        self.gap_ns = Some(self.host.monotonic_ns());
    }

    /// Notes a mapping that is not followed, and forgets the others unless it changes nothing.
    pub fn pass_over(&mut self, pid: Pid, region: &Region, time_ns: u64) {
        self.by_pid.entry(pid).and_modify(|process| process.last_mapped_ns = time_ns);
        if !self.by_pid.get(&pid).is_some_and(|process| process.space.has(region)) {
            self.unfollow(pid);
        }
    }

    /// Forgets the process's mappings until [`Self::recover`] reads them again.
    pub(super) fn unfollow(&mut self, pid: Pid) {
        let process = self.by_pid.entry(pid).or_default();
        if !process.is_unread || !process.space.mappings().is_empty() {
            self.retired.push((pid, process.run.take()));
            (process.space, process.is_unread) = (AddressSpace::default(), true);
        }
        process.trusted_from_ns = self.host.monotonic_ns();
    }

    /// Keeps a process that is not known yet from being read.
    pub fn leave_unread(&mut self, pid: Pid) {
        if !self.by_pid.contains_key(&pid) {
            self.unfollow(pid);
        }
    }

    /// The process that a sample fell in. What is missing of it is read first, if it can pay.
    pub fn of_sample_within_budget(
        &mut self,
        sample: &Sample,
        time_ns: u64,
    ) -> (&mut Process, Trust) {
        let Subject { pid, tid, .. } = sample.subject;
        let is_held_back = LEDGER.holds_back(pid, Work::Stacks);
        if is_held_back {
            self.leave_unread(pid);
        } else {
            self.recover(pid, tid, time_ns);
        }
        let (process, is_trusted) = self.of_sample(sample, time_ns);
        let needs_more = match sample.ending {
            Ending::NoUserStack => false,
            Ending::Resume { .. } => true,
            _ => process.is_unread || !is_trusted,
        };
        let trust = match (is_held_back && needs_more, is_trusted) {
            (true, _) => Trust::OverBudget,
            (false, true) => Trust::Full,
            (false, false) => Trust::Lacking,
        };
        (process, trust)
    }

    fn recover(&mut self, pid: Pid, tid: Pid, time_ns: u64) {
        let (Some(process), None) = (self.by_pid.get_mut(&pid), &self.recorded) else { return };
        if process.is_doubted && !process.is_unread {
            process.is_doubted = false;
            let is_unchanged =
                |found: procfs::Running| process.space.is_all_of(&Vec::from_iter(found.code()));
            if !self.host.read_process(pid, tid).is_some_and(is_unchanged) {
                process.retry = Retry::default();
                self.unfollow(pid);
            }
        }
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        if !process.retry.is_due(time_ns) {
            return;
        }
        if process.is_unread {
            process.retry.put_off(time_ns);
            let found = self.read(pid, tid);
            if !found.is_unread {
                self.replace(pid, Process { trusted_from_ns: self.host.monotonic_ns(), ..found });
            }
        } else {
            self.seek_lost_files(pid, tid, time_ns);
        }
    }

    /// A file may have been out of reach when it was mapped, or known only through a process that
    /// has ended since.
    fn seek_lost_files(&mut self, pid: Pid, tid: Pid, time_ns: u64) {
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        let is_lost = |mapping: &&Mapping| mapping.binary().is_some_and(|file| file.is_lost());
        let lost: Vec<_> = process.space.mappings().iter().filter(is_lost).cloned().collect();
        if lost.is_empty() {
            process.retry = Retry::default();
        }
        process.retry.put_off(time_ns);
        for mapping in lost {
            let Some(binary) = mapping.binary() else { continue };
            let Some(old) = binary.whereabouts() else { continue };
            let (range, relatives) = (mapping.range.clone(), process.relatives);
            let here = Whereabouts { tid, range, relatives, ..old };
            let Some(found) = self.binaries.seek(binary, here) else { continue };
            if process.executable.as_ref().is_some_and(|program| Arc::ptr_eq(program, binary)) {
                (process.executable, process.labels) = (Some(found.clone()), None);
            }
            process.space.set_code(mapping.range.start, Code::File(found));
            (process.has_no_runtime, process.request_search) = Default::default();
        }
    }

    /// Forgets the largest address spaces, while those that are far larger than any program needs
    /// have more than `max_mappings` together.
    pub(super) fn limit_mappings(&mut self, max_mappings: usize, now_ns: u64) {
        const LARGE: usize = 4096;
        let sizes = self.by_pid.iter().map(|(&pid, process)| (process.space.own_mappings(), pid));
        let mut large: Vec<_> = sizes.filter(|(mappings, _)| *mappings > LARGE).collect();
        large.sort_unstable();
        let mut total = 0;
        for (mappings, pid) in large {
            total += mappings;
            if total > max_mappings {
                self.unfollow(pid);
                self.by_pid.entry(pid).and_modify(|process| process.retry.put_off(now_ns));
            }
        }
    }
}

impl AddressSpace {
    /// Whether it has that very code there.
    fn has(&self, region: &Region) -> bool {
        let mut next = region.start;
        while next < region.end {
            let Some(mapping) = self.find(next) else { return false };
            let agrees = match (&region.backing, mapping.binary()) {
                _ if mapping.is_copy => true,
                (Backing::Anonymous | Backing::Shared, None) | (Backing::Vdso, Some(_)) => true,
                (Backing::File(file), Some(binary)) => {
                    let offset = mapping.offset.0.wrapping_add(mapping.distance_to(region.start));
                    binary.is_mapped_as(file) && offset == region.offset.0
                }
                _ => false,
            };
            if !agrees {
                return false;
            }
            next = mapping.range.end;
        }
        true
    }

    /// Whether it has all of `regions`, which are sorted, and no file that they lack.
    fn is_all_of(&self, regions: &[&Region]) -> bool {
        // No record tells of the `[vsyscall]` page.
        let is_the_kernel_s = |region: &Region| region.start.0 >= 1 << 63;
        let is_listed = |mapping: &Mapping| {
            let next = regions.partition_point(|region| region.end <= mapping.range.start);
            regions.get(next).is_some_and(|region| region.start < mapping.range.end)
        };
        regions.iter().all(|region| is_the_kernel_s(region) || self.has(region))
            && self.mappings().iter().filter(|mapping| mapping.binary().is_some()).all(is_listed)
    }
}
