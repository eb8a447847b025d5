//! Tells perf what it must know before a sample: the thread's name and the process's mappings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use engine::{AddressSpace, Mapping, VDSO};
use foldhash::HashMap;
use model::text::until_nul;
use model::{KernelImage, Pid, Subject, TaskName};
use perf_event_open_sys::bindings as perf;

use super::encode::{Bytes, padded};
use crate::perf::{KERNEL, KERNEL_PID};

/// Past this, all are forgotten, and described again when they are next sampled.
const MAX_THREADS: usize = 1 << 15;
const PAGE_MASK: u64 = 4095;

#[derive(Default)]
struct Described {
    space: AddressSpace,
    threads: HashMap<Pid, TaskName>,
}

#[derive(Default)]
pub struct Processes {
    by_pid: HashMap<Pid, Described>,
    threads: usize,
    pub build_ids: BTreeMap<PathBuf, Vec<u8>>,
}

/// A mapping, as its record gives it.
struct Area<'a> {
    name: &'a [u8],
    build_id: &'a [u8],
    range: Range<u64>,
    offset: u64,
    is_code: bool,
}

impl Area<'_> {
    fn record(&self, pid: Pid) -> Bytes {
        let is_kernel = pid == KERNEL_PID;
        let mut misc =
            if is_kernel { perf::PERF_RECORD_MISC_KERNEL } else { perf::PERF_RECORD_MISC_USER };
        if !self.build_id.is_empty() {
            misc |= perf::PERF_RECORD_MISC_MMAP_BUILD_ID;
        }
        if !self.is_code {
            misc |= perf::PERF_RECORD_MISC_MMAP_DATA;
        }
        let protection = libc::PROT_READ | if self.is_code { libc::PROT_EXEC } else { 0 };
        let (build_id, length) = padded(self.build_id);
        Bytes::record(perf::PERF_RECORD_MMAP2, misc)
            .pair(pid, if is_kernel { 0 } else { pid })
            .words(&[self.range.start, self.range.end.wrapping_sub(self.range.start), self.offset])
            .u32(length)
            .bytes(&build_id)
            .pair(protection as u32, libc::MAP_PRIVATE as u32)
            .name(self.name)
    }
}

pub fn describe_kernel(kernel: &KernelImage) -> Vec<Bytes> {
    let record = |name: String, build_id, range: &Range<u64>, offset| {
        Area { name: name.as_bytes(), build_id, range: range.clone(), offset, is_code: true }
            .record(KERNEL_PID)
    };
    let name = format!("{KERNEL}{}", kernel.anchor);
    let core = record(name, &kernel.build_id, &kernel.code, kernel.anchor_address);
    let modules = kernel.modules.iter().filter(|(_, range)| range.start != 0);
    let modules = modules.map(|(name, range)| record(format!("[{name}]"), &[], range, 0));
    [core].into_iter().chain(modules).collect()
}

fn holds(space: &AddressSpace, mapping: &Mapping) -> bool {
    let identity = |mapping: &Mapping| {
        (mapping.range.clone(), mapping.offset, mapping.binary().map(|file| file.id))
    };
    space.find(mapping.range.start).is_some_and(|found| identity(found) == identity(mapping))
}

impl Processes {
    /// Records for all that changed since the process's last sample, each without its trailer.
    pub fn describe(
        &mut self,
        subject: &Subject,
        space: &AddressSpace,
        time_ns: u64,
    ) -> Vec<Bytes> {
        if self.threads >= MAX_THREADS {
            self.by_pid.clear();
            self.threads = 0;
        }
        let (pid, mut records) = (subject.pid, Vec::new());
        let known = self.by_pid.entry(pid).or_default();
        // Spaces share their list until one of them changes.
        let has_changed =
            !space.mappings().is_empty() && !std::ptr::eq(known.space.mappings(), space.mappings());
        // perf keeps old mappings over an `exec`, and then unwinds with them. A new process has none.
        let mut files = known.space.mappings().iter().filter(|old| old.binary().is_some());
        if has_changed && files.any(|old| space.find(old.range.start).is_none()) {
            *known = Described::default();
        }
        for (tid, name) in [(pid, subject.process_name), (subject.tid, subject.thread_name)] {
            if tid == pid && name != subject.process_name {
                continue;
            }
            let old_name = known.threads.insert(tid, name);
            self.threads += usize::from(old_name.is_none());
            if old_name.is_none() && tid != 0 {
                let parent = if tid == pid { 0 } else { pid };
                let fork = Bytes::record(perf::PERF_RECORD_FORK, perf::PERF_RECORD_MISC_FORK_EXEC);
                records.push(fork.pair(pid, parent).pair(tid, parent).words(&[time_ns]));
            }
            if old_name != Some(name) {
                let is_exec = old_name.is_none() && tid == pid;
                let misc = if is_exec { perf::PERF_RECORD_MISC_COMM_EXEC } else { 0 };
                let comm = Bytes::record(perf::PERF_RECORD_COMM, misc);
                records.push(comm.pair(pid, tid).name(until_nul(&name.0)));
            }
        }
        if has_changed {
            let old = std::mem::replace(&mut known.space, space.clone());
            for mapping in space.mappings().iter().filter(|mapping| !holds(&old, mapping)) {
                records.extend(self.areas(mapping, space).iter().map(|area| area.record(pid)));
            }
        }
        records
    }

    /// perf finds a file's unwind tables through the mappings that hold no code. We know only
    /// those that do, so the others are worked out from the file's segments.
    fn areas<'a>(&mut self, mapping: &'a Mapping, space: &AddressSpace) -> Vec<Area<'a>> {
        let (range, offset) = (mapping.range.start.0..mapping.range.end.0, mapping.offset.0);
        let Some(binary) = mapping.binary() else {
            let offset = range.start;
            return vec![Area { name: b"//anon", build_id: &[], range, offset, is_code: true }];
        };
        let (name, layout) = (binary.path.as_os_str().as_bytes(), binary.layout());
        let build_id = layout.map_or(&[][..], |layout| &layout.build_id);
        if !build_id.is_empty() {
            self.build_ids.insert(binary.path.clone(), build_id.into());
        }
        let mut areas = Vec::new();
        if name != VDSO.as_bytes()
            && let Some((layout, start)) = layout.zip(mapping.elf_start())
        {
            let bias = range.start.wrapping_sub(start.0);
            for (segment, offset) in layout.data_segments() {
                let range = bias.wrapping_add(segment.start.0) & !PAGE_MASK
                    ..bias.wrapping_add(segment.end.0).wrapping_add(PAGE_MASK) & !PAGE_MASK;
                let overlaps = |code: &Mapping| {
                    code.range.start.0 < range.end && range.start < code.range.end.0
                };
                if !range.is_empty() && !space.mappings().iter().any(overlaps) {
                    let offset = offset.0 & !PAGE_MASK;
                    areas.push(Area { name, build_id, range, offset, is_code: false });
                }
            }
        }
        areas.push(Area { name, build_id, range, offset, is_code: true });
        areas.sort_by_key(|area| area.range.start);
        areas
    }
}
