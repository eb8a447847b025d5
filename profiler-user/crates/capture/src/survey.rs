//! Runs a BPF program over all threads, and those that confirm what it saw.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use engine::{Prober, Seen, Surveyor};
use memmap2::MmapRaw;
use model::Pid;
use pilotlight_ebpf::survey::{Glance, NOTE_SLOTS, Sighting, digest, kind, resighting};

use crate::memory_probes::MemoryProbes;
use crate::syscall::{create, run};

const LINK_CREATE: i32 = 28;
const ITER_CREATE: i32 = 33;
const TRACE_ITER: u32 = 28;

struct Parts {
    link: OwnedFd,
    is_still: OwnedFd,
    resight: OwnedFd,
    claim: OwnedFd,
    notes: Option<MmapRaw>,
    has_all_hooks: bool,
    probes: Option<MemoryProbes>,
}

pub struct Passes {
    parts: Arc<Parts>,
    pass: Option<File>,
    /// What has been read of it, and how much of that has been given out.
    bytes: Vec<u8>,
    taken: usize,
}

impl Passes {
    pub(super) fn new(
        [iterator, is_still, resight, claim]: [OwnedFd; 4],
        notes: Option<MmapRaw>,
        has_all_hooks: bool,
        probes: Option<MemoryProbes>,
    ) -> io::Result<Self> {
        let link = create(LINK_CREATE, [iterator.as_raw_fd() as u32, 0, TRACE_ITER, 0])?;
        let parts =
            Arc::new(Parts { link, is_still, resight, claim, notes, has_all_hooks, probes });
        Ok(Self { parts, pass: None, bytes: Vec::new(), taken: 0 })
    }

    /// For another thread.
    pub fn share(&self) -> Self {
        Self { parts: self.parts.clone(), pass: None, bytes: Vec::new(), taken: 0 }
    }

    /// The next `length` bytes. The kernel stops at the thread that fills a read, and none is longer
    /// than a sighting. So it never goes on past one.
    fn peek(&mut self, length: usize) -> Option<&[u8]> {
        while self.bytes.len() - self.taken < length {
            self.bytes.drain(..std::mem::take(&mut self.taken));
            let had = self.bytes.len();
            self.bytes.resize(size_of::<Sighting>(), 0);
            let read = self.pass.as_ref()?.read(&mut self.bytes[had..]);
            self.bytes.truncate(had + read.as_ref().unwrap_or(&0));
            // It comes up for air after a million threads of no interest.
            let goes_on = |error: io::Error| {
                [io::ErrorKind::WouldBlock, io::ErrorKind::Interrupted].contains(&error.kind())
            };
            if !read.map_or_else(goes_on, |bytes| bytes > 0) {
                self.pass = None;
            }
        }
        Some(&self.bytes[self.taken..][..length])
    }
}

/// Runs a program of a raw tracepoint on a claim.
fn answer(program: &OwnedFd, thread: &Sighting) -> u32 {
    let claim = [
        thread.task,
        thread.switches,
        thread.glance.tid.into(),
        thread.registers_address,
        digest(&thread.registers),
    ];
    run(program, &claim)
}

impl Surveyor for Passes {
    fn begin(&mut self) -> io::Result<()> {
        (self.pass, self.taken) = (None, self.bytes.len());
        self.pass = Some(create(ITER_CREATE, [self.parts.link.as_raw_fd() as u32, 0])?.into());
        Ok(())
    }

    fn next(&mut self) -> Option<Seen> {
        let glance: Glance = bytemuck::pod_read_unaligned(self.peek(size_of::<Glance>())?);
        if glance.kind != kind::SIGHTING {
            self.taken += size_of::<Glance>();
            return Some(Seen::Glance(glance));
        }
        let sighting = Box::new(bytemuck::pod_read_unaligned(self.peek(size_of::<Sighting>())?));
        self.taken += size_of::<Sighting>();
        Some(Seen::Sighting(sighting))
    }

    fn is_still(&self, thread: &Sighting) -> bool {
        answer(&self.parts.is_still, thread) == 1
    }

    fn resight(&self, thread: &Sighting) -> Option<u64> {
        const PATIENCE: Duration = Duration::from_micros(60);
        let start = Instant::now();
        let mut answers = std::iter::repeat_with(|| answer(&self.parts.resight, thread));
        let last =
            answers.find(|&answer| answer != resighting::ON_CPU || start.elapsed() > PATIENCE)?;
        Some(thread.switches + u64::from(last.checked_sub(resighting::AT_SAME_CALL)?))
    }

    fn claim(&self, thread: &Sighting) -> bool {
        answer(&self.parts.claim, thread) == 1
    }

    fn note(&self, tid: Pid, note: u32) {
        let Some(notes) = &self.parts.notes else { return };
        // SAFETY: the mapping is page-aligned and has so many words, which BPF only reads.
        let notes = unsafe {
            std::slice::from_raw_parts(notes.as_ptr().cast::<AtomicU32>(), NOTE_SLOTS as usize)
        };
        notes[(tid % NOTE_SLOTS) as usize].store(note, Ordering::Relaxed);
    }

    fn has_all_hooks(&self) -> bool {
        self.parts.has_all_hooks
    }

    fn prober(&self) -> Option<&dyn Prober> {
        self.parts.probes.as_ref().map(|probes| probes as _)
    }
}
