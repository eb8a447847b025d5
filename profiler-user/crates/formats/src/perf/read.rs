//! Reads a recording in batches, holding no more than two of perf's rounds at a time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use anyhow::Result;
use engine::{EventSpec, VDSO};
use model::side_band::{self, Fields};
use model::text::{grouped, until_nul};
use model::{
    Backing, Body, FileOffset, MappedFile, Pid, ProcessAddress, Record, Region, Sample, TaskName,
    problem,
};
use perf_event_open_sys::bindings as perf;

use super::attribute::events_of_states;
use super::description::Description;
use super::order::Order;
use super::records::{self, Records};
use super::tasks::TaskNames;
use super::{BUILD_ID_BYTES, KERNEL_PID, MAGIC, PIPE_HEADER_BYTES, header, kind, sample};

/// perf stamps the waits that it adds at the end with a time beyond this.
const MAX_TIME_NS: u64 = 1 << 62;
/// How many records may come before the first sample, and still be part of the description.
const MAX_PREAMBLE: usize = 1 << 18;
/// Besides a record's own bytes.
const ENTRY_BYTES: usize = 256;

/// A record that waits for its turn.
enum Entry {
    /// With the index of its attribute.
    Sample(usize, Box<Sample>),
    Named {
        pid: Pid,
        tid: Pid,
        name: TaskName,
        is_exec: bool,
    },
    Forked {
        parent_tid: Pid,
        tid: Pid,
        process: Option<Body>,
    },
    Other(Body),
}

pub struct Reader {
    records: Records,
    parser: Parser,
    names: TaskNames,
    events: Vec<EventSpec>,
    /// For each attribute, the event and the state of its samples.
    routes: Vec<Option<(u8, u8)>>,
    has_ended: bool,
    is_cut_off: bool,
    unrouted: u64,
}

#[derive(Default)]
struct Parser {
    description: Description,
    order: Order<Entry>,
    has_samples: bool,
    newest_ns: u64,
    malformed: u64,
    /// As the rings reported them, and as the events did. Newer perfs write both.
    lost: [u64; 2],
}

fn unreadable(cause: &str) -> anyhow::Error {
    problem(cause, "copy or record it again")
}

impl Reader {
    /// `magic` is what has been read of `file`, which may be a pipe.
    pub fn open(magic: &[u8], mut file: File) -> Result<Self> {
        if magic != MAGIC {
            let advice = "use `perf script` on it, and convert its folded stacks";
            return Err(problem("it was recorded on a big-endian machine", advice));
        }
        let no_header = || unreadable("its perf.data header is damaged or cut off");
        let mut size = [0; 8];
        file.read_exact(&mut size).map_err(|_| no_header())?;
        if u64::from_le_bytes(size) == PIPE_HEADER_BYTES {
            return Self::start(Box::new(file), Description::default(), false);
        }
        if file.stream_position().ok() != Some(PIPE_HEADER_BYTES) {
            file = spool(&[magic, &size].concat(), file)?;
        }
        let header = header::read(&file).ok_or_else(no_header)?;
        if header.description.is_part_of_directory {
            let advice = "record again without --threads";
            return Err(problem("it is one part of what `perf record --threads` wrote", advice));
        }
        file.seek(SeekFrom::Start(header.records.start))?;
        let records = file.take(header.records.end - header.records.start);
        Self::start(Box::new(records), header.description, !header.is_whole)
    }

    /// Reads up to the first sample, by when the description is complete.
    fn start(source: Box<dyn Read>, description: Description, is_cut_off: bool) -> Result<Self> {
        let mut reader = Self {
            records: Records::new(source),
            parser: Parser { description, ..Parser::default() },
            names: TaskNames::default(),
            events: Vec::new(),
            routes: Vec::new(),
            has_ended: false,
            is_cut_off,
            unrouted: 0,
        };
        reader
            .read_until(|parser| parser.has_samples || parser.order.ready_count() > MAX_PREAMBLE)?;
        if reader.parser.description.attributes.is_empty() {
            return Err(unreadable("it is a perf.data file that describes no events"));
        }
        reader.route_events();
        Ok(reader)
    }

    fn route_events(&mut self) {
        for attribute in &self.parser.description.attributes {
            let spec = attribute.spec();
            let known = self.events.iter().position(|known| known.name == spec.name);
            let state = events_of_states(&spec).find(|(_, name)| *name == attribute.name);
            let index = u8::try_from(known.unwrap_or(self.events.len())).ok();
            let index = if attribute.is_dummy() { None } else { index };
            if index.is_some() && known.is_none() {
                self.events.push(spec);
            }
            self.routes.push(index.map(|index| (index, state.map_or(0, |(number, _)| number))));
        }
    }

    fn read_until(&mut self, is_enough: impl Fn(&Parser) -> bool) -> io::Result<()> {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        while !self.has_ended && !is_enough(&self.parser) {
            match self.records.next() {
                Ok(Some(record)) => {
                    let is_malformed = self.parser.take(&record).is_none();
                    self.parser.malformed += u64::from(is_malformed);
                }
                Err(error) if ![InvalidData, UnexpectedEof].contains(&error.kind()) => {
                    return Err(error);
                }
                end => {
                    self.is_cut_off |= end.is_err();
                    self.has_ended = true;
                    self.parser.order.end();
                }
            }
        }
        Ok(())
    }

    pub fn description(&self) -> &Description {
        &self.parser.description
    }

    /// What the `event` of a sample refers to.
    pub fn events(&self) -> &[EventSpec] {
        &self.events
    }

    pub fn lost(&self) -> u64 {
        self.parser.lost[0].max(self.parser.lost[1])
    }

    /// The next records, in time order.
    pub fn next_batch(&mut self) -> io::Result<Option<Vec<Record>>> {
        self.read_until(|parser| parser.order.ready_count() > 0)?;
        let ready = self.parser.order.take_ready();
        if ready.is_empty() {
            return Ok(None);
        }
        let record = |(time_ns, entry)| Some(Record { time_ns, body: self.in_its_turn(entry)? });
        Ok(Some(ready.into_iter().filter_map(record).collect()))
    }

    fn in_its_turn(&mut self, entry: Entry) -> Option<Body> {
        match entry {
            Entry::Sample(attribute, mut sample) => {
                let route = self.routes.get(attribute).copied().flatten();
                self.unrouted += u64::from(route.is_none());
                (sample.subject.event, sample.subject.state) = route?;
                self.names.name(&mut sample.subject);
                Some(Body::Sample(sample))
            }
            Entry::Named { pid, tid, name, is_exec } => {
                self.names.rename(tid, name);
                is_exec.then_some(Body::Exec { pid })
            }
            Entry::Forked { parent_tid, tid, process } => {
                self.names.fork(parent_tid, tid);
                process
            }
            Entry::Other(mut body) => {
                match &mut body {
                    Body::ThreadEnded { tid, .. } => self.names.end(*tid),
                    // In a pipe, a file's build ID follows its mapping.
                    Body::Mapped {
                        region: Region { backing: Backing::File(file), .. }, ..
                    } if file.build_id.is_empty() => {
                        let known = self.parser.description.build_ids.get(&file.path);
                        file.build_id = known.cloned().unwrap_or_default();
                    }
                    _ => {}
                }
                Some(body)
            }
        }
    }

    /// What was wrong with the recording, once it has been read.
    pub fn warnings(&self) -> Vec<String> {
        let Parser { malformed, description, .. } = &self.parser;
        let cut_off = "it is cut off or damaged; every whole record before that point is used, but \
                       build IDs may be missing";
        let foreign = format!(
            "it was recorded on {}, so only its frame-pointer chains are used",
            description.architecture
        );
        let unrouted =
            format!("{} samples of events past the 256th are left out", grouped(self.unrouted));
        let lost = format!("{} samples were lost in recording it", grouped(self.lost()));
        let warnings = [
            (self.is_cut_off, cut_off.to_owned()),
            (*malformed > 0, format!("{} malformed records are left out", grouped(*malformed))),
            (self.unrouted > 0, unrouted),
            (description.processor().is_none(), foreign),
            (self.lost() > 0, lost),
        ];
        warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }

    /// Whether samples are missing that [`Self::lost`] does not count.
    pub fn has_uncounted_loss(&self) -> bool {
        self.is_cut_off || self.parser.malformed > 0 || self.unrouted > 0
    }
}

/// A file keeps its build IDs at its end, so one that comes through a pipe is stored first.
fn spool(start: &[u8], mut rest: File) -> Result<File> {
    let mut copy = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(start)?;
        io::copy(&mut rest, &mut file).map(|_| file)
    };
    copy().map_err(|error| {
        let cause = format!("cannot keep a temporary copy: {}", model::in_words(&error));
        problem(cause, "name the file instead of piping it, or set TMPDIR")
    })
}

impl Parser {
    /// Gives nothing for a malformed record.
    fn take(&mut self, &records::Record { kind, misc, body }: &records::Record) -> Option<()> {
        let (mut fields, description) = (Fields(body), &mut self.description);
        match kind {
            perf::PERF_RECORD_SAMPLE => {
                let index = description.attribute_of_sample(body)?;
                let attribute = &description.attributes[index];
                let (time_ns, sample) =
                    sample::parse(attribute, misc, fields, description.processor())?;
                self.has_samples = true;
                self.push(time_ns, sample.heap_bytes(), Entry::Sample(index, sample.into()));
            }
            perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2 => {
                self.take_mapping(kind, misc, body)?
            }
            perf::PERF_RECORD_COMM => {
                let (pid, tid, name) = (fields.u32()?, fields.u32()?, TaskName::new(fields.0));
                let is_exec = misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0;
                self.push_timed(body, Entry::Named { pid, tid, name, is_exec });
            }
            perf::PERF_RECORD_FORK => {
                // perf makes up a fork for each process that was there first.
                let is_real = misc & perf::PERF_RECORD_MISC_FORK_EXEC == 0;
                let process = if is_real { side_band::parse(kind, misc, fields) } else { None };
                let (_processes, tid, parent_tid) = (fields.u64()?, fields.u32()?, fields.u32()?);
                self.push_timed(body, Entry::Forked { parent_tid, tid, process });
            }
            perf::PERF_RECORD_EXIT | perf::PERF_RECORD_KSYMBOL => {
                self.push_timed(body, Entry::Other(side_band::parse(kind, misc, fields)?));
            }
            perf::PERF_RECORD_LOST => {
                let (_id, count) = (fields.u64()?, fields.u64()?);
                self.lost[0] = self.lost[0].saturating_add(count);
            }
            perf::PERF_RECORD_LOST_SAMPLES => {
                self.lost[1] = self.lost[1].saturating_add(fields.u64()?)
            }
            kind::FINISHED_ROUND => self.order.end_round(),
            kind::ATTRIBUTE => {
                let (_type, size) = (fields.u32()?, fields.u32()?);
                let (attribute, ids) = body.split_at_checked(size as usize)?;
                description.add_attribute(attribute, ids);
            }
            kind::BUILD_ID => description.add_build_id(misc, fields)?,
            kind::EVENT_UPDATE => description.update_event(fields)?,
            kind::FEATURE => description.add_feature(fields.u64()?, fields)?,
            _ => {}
        }
        Some(())
    }

    fn take_mapping(&mut self, kind: u32, misc: u32, body: &[u8]) -> Option<()> {
        let mut fields = Fields(body);
        let (pid, tid, start, length, offset) =
            (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?, fields.u64()?);
        let (mut device, mut inode, mut generation, mut build_id) = ((0, 0), 0, 0, &[][..]);
        let mut is_code = misc & perf::PERF_RECORD_MISC_MMAP_DATA == 0;
        if kind == perf::PERF_RECORD_MMAP2 {
            if misc & perf::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
                (device, inode, generation) =
                    ((fields.u32()?, fields.u32()?), fields.u64()?, fields.u64()?);
            } else {
                let length = fields.u32()? as u8;
                build_id = fields.bytes(BUILD_ID_BYTES)?.get(..length.into())?;
            }
            let (protection, _flags) = (fields.u32()?, fields.u32()?);
            is_code &= protection == 0 || protection & libc::PROT_EXEC as u32 != 0;
        }
        let (name, end) = (until_nul(fields.0), start.saturating_add(length));
        match misc & perf::PERF_RECORD_MISC_CPUMODE_MASK {
            perf::PERF_RECORD_MISC_GUEST_KERNEL | perf::PERF_RECORD_MISC_GUEST_USER => {}
            _ if pid == KERNEL_PID => {
                self.description.add_kernel_mapping(name, start..end, offset, build_id)
            }
            _ if is_code => {
                let build_id = build_id.to_vec();
                let backing = match Backing::named(name, device, inode, generation) {
                    memory @ (Backing::Anonymous | Backing::Shared) => memory,
                    Backing::File(file) => Backing::File(MappedFile { build_id, ..file }),
                    // It is the recorded kernel's, which need not be ours.
                    Backing::Vdso => {
                        let (path, inode, generation) = (VDSO.into(), 0, 0);
                        Backing::File(MappedFile { path, device, inode, generation, build_id })
                    }
                };
                let (start, end) = (ProcessAddress(start), ProcessAddress(end));
                let region = Region { start, end, offset: FileOffset(offset), backing };
                self.push_timed(body, Entry::Other(Body::Mapped { pid, tid, region }));
            }
            _ => {}
        }
        Some(())
    }

    fn push_timed(&mut self, body: &[u8], entry: Entry) {
        self.push(self.description.time_of(body).unwrap_or(0), body.len(), entry);
    }

    /// A record without a real time stays where it is in the file.
    fn push(&mut self, time_ns: u64, bytes: usize, entry: Entry) {
        let time_ns = if (1..MAX_TIME_NS).contains(&time_ns) { time_ns } else { self.newest_ns };
        self.newest_ns = self.newest_ns.max(time_ns);
        self.order.push(time_ns, ENTRY_BYTES + bytes, entry);
    }
}
