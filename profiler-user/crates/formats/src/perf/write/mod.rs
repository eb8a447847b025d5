//! Writes samples as they come, each after the records that perf needs to make sense of it.

mod encode;
pub mod header;
mod processes;

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;

use engine::{EventSpec, SampleWriter, StreamedSample, running_kernel};
use model::{ChainEntry, Extras, KernelImage, StackMemory, Subject};
use perf_event_open_sys::bindings as perf;
use rustix::fs::OFlags;

pub use encode::Bytes;

use super::attribute::{Attribute, events_of_states};
use super::sample::{KERNEL_MARKER, USER_MARKER};
use super::{kind, registers};
use header::id_of;
use processes::Processes;

const MAX_RECORD_BYTES: usize = u16::MAX as usize & !7;
/// A reader holds two rounds in memory.
const ROUND_BYTES: u64 = 1 << 20;

pub struct Writer {
    out: BufWriter<File>,
    /// A pipe's header cannot be completed later, so it has another layout.
    is_pipe: bool,
    attributes: Vec<Attribute>,
    /// The event and the state that each attribute is for.
    routes: Vec<(u8, u8)>,
    extras: Extras,
    processes: Processes,
    /// Looked up with the first sample, so as not to delay sampling.
    kernel: Option<KernelImage>,
    record_bytes: u64,
    next_round_at: u64,
    last_time_ns: u64,
}

impl Writer {
    pub fn new(mut file: File, events: &[EventSpec], extras: Extras) -> io::Result<Self> {
        let is_pipe = !file.metadata()?.is_file()
            || file.stream_position()? != 0
            || rustix::fs::fcntl_getfl(&file)?.contains(OFlags::APPEND);
        let usual = (0..).zip(events).map(|(index, event)| ((index, 0), event.clone()));
        let others = (0..).zip(events).flat_map(|(index, event)| {
            events_of_states(event)
                .map(move |(state, name)| ((index, state), EventSpec { name, ..event.clone() }))
        });
        let described = |(route, event)| (route, header::attribute(&event, extras));
        let (routes, attributes): (_, Vec<_>) = usual.chain(others).map(described).unzip();
        let mut out = BufWriter::with_capacity(2 * MAX_RECORD_BYTES, file);
        out.write_all(&if is_pipe {
            header::of_pipe(&attributes)
        } else {
            header::of_file(&attributes, 0, &Vec::new())
        })?;
        Ok(Self {
            out,
            is_pipe,
            attributes,
            routes,
            extras,
            processes: Processes::default(),
            kernel: None,
            record_bytes: 0,
            next_round_at: ROUND_BYTES,
            last_time_ns: 0,
        })
    }

    fn put(&mut self, record: Bytes) -> io::Result<()> {
        let bytes = record.end();
        self.record_bytes += bytes.len() as u64;
        self.out.write_all(&bytes)
    }

    /// The kernel ends its other records with these fields of a sample.
    fn put_timed(&mut self, record: Bytes, subject: &Subject) -> io::Result<()> {
        let trailer = [self.last_time_ns, subject.cpu.into(), id_of(0)];
        self.put(record.pair(subject.pid, subject.tid).words(&trailer))
    }

    fn describe_kernel_once(&mut self) -> io::Result<()> {
        if self.kernel.is_none() {
            for record in processes::describe_kernel(self.kernel.insert(running_kernel())) {
                self.put_timed(record, &Subject::default())?;
            }
        }
        Ok(())
    }

    fn sample_record(&self, sample: &StreamedSample) -> Bytes {
        let StreamedSample { subject, kernel, raw, .. } = *sample;
        let has_stack = self.extras.stack_bytes > 0;
        let mut chain = Vec::new();
        if !kernel.is_empty() {
            chain.push(KERNEL_MARKER);
            chain.extend(kernel.iter().map(|address| address.0));
        }
        // Given a stack, perf unwinds it, and would show a chain of ours as well.
        let perf_unwinds = has_stack && raw.user_registers.is_some();
        if !raw.user.is_empty() && !perf_unwinds {
            chain.push(USER_MARKER);
            chain.extend(raw.user.iter().map(|entry| entry.address().0));
        }
        let cursor = raw.user_registers.as_ref().map(|set| sample.processor.cursor(set));
        let leaf = raw.user.first().copied().or(cursor.map(|cursor| ChainEntry(cursor.ip)));
        let user_ip = leaf.map(|leaf| leaf.address().0);
        let (mode, ip) = match (kernel.first(), user_ip) {
            (Some(leaf), _) => (perf::PERF_RECORD_MISC_KERNEL, leaf.0),
            (None, ip) => (perf::PERF_RECORD_MISC_USER, ip.unwrap_or(0)),
        };
        let attribute =
            self.routes.iter().position(|&route| route == (subject.event, subject.state));
        let mut record = Bytes::record(perf::PERF_RECORD_SAMPLE, mode)
            .words(&[id_of(attribute.unwrap_or(0)), ip])
            .pair(subject.pid, subject.tid)
            .words(&[self.last_time_ns, subject.cpu.into(), subject.period, chain.len() as u64])
            .words(&chain);
        if self.extras.user_registers || has_stack {
            record = record.words(&registers::words(raw.user_registers.as_deref()));
        }
        let interrupted = if self.extras.interrupted_registers {
            registers::words(raw.interrupted_registers.as_deref())
        } else {
            Vec::new()
        };
        if has_stack {
            let room = MAX_RECORD_BYTES - record.0.len() - 8 * (interrupted.len() + 2);
            let wanted = room.min(self.extras.stack_bytes as usize);
            let mut stack =
                cursor.map(|at| snapshot(&raw.stack, at.sp, wanted)).unwrap_or_default();
            let read = stack.len();
            stack.resize(read.next_multiple_of(8), 0);
            record = record.words(&[stack.len() as u64]).bytes(&stack);
            if read > 0 {
                record = record.words(&[read as u64]);
            }
        }
        record.words(&interrupted)
    }
}

/// Up to the last byte that was read. A page that the thread never touched holds zeros.
fn snapshot(stack: &StackMemory, sp: u64, max_bytes: usize) -> Vec<u8> {
    const PAGE_BYTES: usize = pilotlight_ebpf::record::PAGE_BYTES;
    let (mut bytes, mut offset) = (Vec::new(), 0);
    while offset < max_bytes {
        let address = sp.wrapping_add(offset as u64);
        offset += match stack.from(address) {
            Some(part) => {
                bytes.resize(offset, 0);
                bytes.extend_from_slice(&part[..part.len().min(max_bytes - offset)]);
                part.len()
            }
            None => PAGE_BYTES - address as usize % PAGE_BYTES,
        };
    }
    bytes
}

impl SampleWriter for Writer {
    fn write(&mut self, sample: &StreamedSample) -> io::Result<()> {
        self.describe_kernel_once()?;
        // perf sorts by time, and a sample must not overtake its mappings.
        self.last_time_ns = self.last_time_ns.max(sample.time_ns);
        let records = self.processes.describe(sample.subject, &sample.raw.space, self.last_time_ns);
        for record in records {
            self.put_timed(record, sample.subject)?;
        }
        self.put(self.sample_record(sample))?;
        if self.record_bytes >= self.next_round_at {
            self.next_round_at = self.record_bytes + ROUND_BYTES;
            self.put(Bytes::record(kind::FINISHED_ROUND, 0))?;
        }
        Ok(())
    }

    fn finish(&mut self, lost: u64) -> io::Result<()> {
        self.describe_kernel_once()?;
        if lost > 0 {
            let record = Bytes::record(perf::PERF_RECORD_LOST_SAMPLES, 0).words(&[lost]);
            self.put_timed(record, &Subject::default())?;
        }
        if self.is_pipe {
            return self.out.flush();
        }
        let kernel = self.kernel.as_ref().map_or(&[][..], |kernel| &kernel.build_id);
        let mut features = header::features(&self.attributes);
        features.insert(0, header::build_ids(kernel, &self.processes.build_ids));
        let start = header::of_file(&self.attributes, self.record_bytes, &features);
        self.out.write_all(&header::trailer(start.len() as u64 + self.record_bytes, &features))?;
        self.out.flush()?;
        self.out.get_ref().write_all_at(&start, 0)
    }
}
