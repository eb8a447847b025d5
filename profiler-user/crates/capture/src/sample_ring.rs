//! Turns the records in BPF's ring into samples.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use foldhash::HashMap;
use model::{
    Body, ChainEntry, Counts, Ending, KernelAddress, MemoryNote, Pid, Record, Registers, Resident,
    Role, Sample, StackMemory, Subject, TaskName,
};
use pilotlight_ebpf::arch::REGISTER_COUNT;
use pilotlight_ebpf::events::memory::{Free, Kill};
use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::record::{SampleHeader, StackPage, ending, flag, kind};
use pilotlight_ebpf::request::{Entry, entry};

/// Ends a drain that the kernel keeps feeding, so that the other rings get their turn.
const MAX_BYTES_PER_DRAIN: usize = 64 << 20;

pub struct SampleRing {
    ring: RingBuf<MapData>,
    /// Pages that wait for their sample, with its time, by writer.
    pages: HashMap<u32, (u64, StackMemory)>,
}

impl AsFd for SampleRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl SampleRing {
    pub fn new(map: Map) -> Result<Self> {
        Ok(Self { ring: map.try_into()?, pages: HashMap::default() })
    }

    /// Returns how many bytes it took.
    pub fn drain(&mut self, records: &mut Vec<Record>, counts: &Counts) -> usize {
        let mut drained = 0;
        while drained < MAX_BYTES_PER_DRAIN
            && let Some(item) = self.ring.next()
        {
            drained += item.len();
            if item.starts_with(&kind::STACK_PAGE.to_ne_bytes()) {
                let Ok(page) = bytemuck::try_from_bytes::<StackPage>(&item) else { continue };
                let (time_ns, stack) = self.pages.entry(page.writer).or_default();
                if std::mem::replace(time_ns, page.time_ns) != page.time_ns {
                    *stack = StackMemory::default();
                }
                stack.push(page.address, page.bytes.to_vec());
                counts.snapshot_bytes.add(page.bytes.len() as u64);
            } else if let Some(record) = parse_of_memory(&item) {
                records.push(record);
            } else if let Some((header, mut sample)) = parse_sample(&item) {
                if let Some((time_ns, stack)) = self.pages.remove(&header.writer)
                    && time_ns == header.time_ns
                {
                    sample.stack = stack;
                }
                let body = if header.kind == kind::END {
                    Body::Ended(sample.subject.into())
                } else {
                    Body::Sample(sample)
                };
                records.push(Record { time_ns: header.time_ns, body });
            }
        }
        drained
    }
}

fn parse_of_memory(record: &[u8]) -> Option<Record> {
    if let Ok(&Free { kind: kind::FREE, pid, time_ns, address }) = bytemuck::try_from_bytes(record)
    {
        return Some(Record { time_ns, body: Body::Memory(MemoryNote::Freed { pid, address }) });
    }
    let kill: &Kill =
        bytemuck::try_from_bytes(record).ok().filter(|it: &&Kill| it.kind == kind::KILL)?;
    let subject = Subject {
        pid: kill.process.pid,
        tid: kill.process.pid,
        process_name: TaskName::new(&kill.process_name),
        event: kill.event as u8,
        cgroup_id: kill.cgroup_id,
        role: Role::Killed(Resident::of(kill.pages, rustix::param::page_size() as u64)),
        ..Subject::default()
    };
    let ending = if kill.is_withheld != 0 { Ending::Withheld } else { Ending::NoUserStack };
    let run = Some(kill.process).filter(|run| run.start_stack != 0);
    Some(Record {
        time_ns: kill.time_ns,
        body: Body::Sample(Sample { subject, run, ending, ..Sample::default() }.into()),
    })
}

fn parse_sample(record: &[u8]) -> Option<(&SampleHeader, Box<Sample>)> {
    let (header, words) = record.split_at_checked(size_of::<SampleHeader>())?;
    let header: &SampleHeader = bytemuck::try_from_bytes(header).ok()?;
    let mut words: &[u64] = bytemuck::try_cast_slice(words).ok()?;
    let kernel = words.split_off(..header.kernel_frames.into())?;
    let user = words.split_off(..header.user_frames.into())?;
    let mut user: Vec<_> = user.iter().copied().map(ChainEntry).collect();
    let runtime = words.split_off(..header.runtime_words.into())?.to_vec();
    let mut take = |count: usize| words.split_off(..count).filter(|words| !words.is_empty());
    let flagged = |flag, count| if header.flags & flag != 0 { count } else { 0 };
    let registers = |words: &[u64]| Box::new(Registers::of(words));
    let user_registers = take(flagged(flag::USER_REGISTERS, REGISTER_COUNT)).map(registers);
    let go_thread = take(flagged(flag::GO_THREAD, GoThread::WORDS));
    let mut request = take(header.request_words.into()).unwrap_or_default().to_vec();
    if header.flags & flag::REQUEST_CUT != 0 {
        request.push(Entry::of(entry::TOO_MANY, 0).word());
    }
    let ending = match header.ending {
        ending::NO_USER_STACK => Ending::NoUserStack,
        ending::ROOT => Ending::Root,
        ending::RESUME => Ending::Resume {
            sp: header.resume_sp,
            bp: header.resume_bp,
            snapshot_refused: header.flags & flag::SNAPSHOT_REFUSED != 0,
        },
        ending::WITHHELD => Ending::Withheld,
        ending::TOO_DEEP => Ending::TooDeep,
        ending::FRAME_POINTERS => {
            ChainEntry::mark_unchecked(&mut user);
            Ending::FramePointers
        }
        _ => Ending::Broken,
    };
    let sample = Sample {
        subject: Subject {
            pid: header.process.pid,
            tid: header.tid,
            process_name: TaskName::new(&header.process_name),
            thread_name: TaskName::new(&header.thread_name),
            cpu: header.cpu,
            event: header.event,
            period: header.period,
            cgroup_id: header.cgroup_id,
            in_kernel: header.flags & flag::IN_KERNEL != 0,
            state: header.state,
            futex: header.address,
            role: match header.kind {
                kind::WHOLE => Role::Whole,
                kind::WAKER => Role::WakerOf(header.period as Pid),
                kind::BLOCK => Role::Block { address: header.address },
                kind::OBJECT => Role::Object { class: header.address },
                _ => Role::Plain,
            },
        },
        run: (ending != Ending::NoUserStack).then_some(header.process),
        generation: header.generation,
        kernel: kernel.iter().copied().map(KernelAddress).collect(),
        user,
        ending,
        leaf_rule: Some(header.leaf_rule.unpack()),
        runtime,
        is_urgent: header.flags & flag::URGENT != 0,
        request,
        user_registers,
        go_thread: go_thread.map(|words| Box::new(bytemuck::cast_slice(words)[0])),
        interrupted_registers: take(flagged(flag::INTERRUPTED_REGISTERS, REGISTER_COUNT))
            .map(registers),
        ..Sample::default()
    };
    Some((header, Box::new(sample)))
}
