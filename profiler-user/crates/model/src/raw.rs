//! What a source of samples reports, before anything is unwound or named.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::rule::Rule;

use crate::address::{ChainEntry, FileOffset, KernelAddress, ProcessAddress};
use crate::memory::{MemoryNote, Resident};

pub use pilotlight_ebpf::record::ProcessKey;

/// As the profiler's PID namespace sees it.
pub type Pid = u32;

/// A task's name as the kernel holds it: any bytes, ended by a NUL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskName(pub [u8; 16]);

impl TaskName {
    pub fn new(name: &[u8]) -> Self {
        let (name, mut bytes) = (crate::text::until_nul(name), [0; 16]);
        let length = name.len().min(15);
        bytes[..length].copy_from_slice(&name[..length]);
        Self(bytes)
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(crate::text::until_nul(&self.0))
    }
}

#[derive(Debug)]
pub struct Record {
    pub time_ns: u64,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Sample(Box<Sample>),
    Mapped {
        pid: Pid,
        tid: Pid,
        region: Region,
    },
    Exec {
        pid: Pid,
    },
    Forked {
        parent: Pid,
        parent_tid: Pid,
        child: Pid,
    },
    ThreadEnded {
        pid: Pid,
        tid: Pid,
    },
    /// A process that may not be read changed its mappings.
    Hidden {
        pid: Pid,
    },
    /// What a sample of this thread began is over. If there was none, the period is its length.
    Ended(Box<Subject>),
    Tallies(Tallies),
    Memory(MemoryNote),
    /// Records about processes were lost here.
    Gap,
    Kernel(KernelChange),
}

/// More time for samples that are [held](Role::Held).
#[derive(Debug, Default)]
pub struct Tallies {
    pub event: u8,
    pub entries: Vec<Tally>,
    /// No more will come for any that is held now.
    pub are_last: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub id: u64,
    /// How often it was found unchanged, and what that weighs.
    pub samples: u64,
    pub weight: u64,
    pub is_last: bool,
}

/// Code that entered or left the kernel.
#[derive(Clone, Debug)]
pub enum KernelChange {
    Added { start: KernelAddress, length: u64, name: String },
    Removed { start: KernelAddress },
}

/// Executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: ProcessAddress,
    pub end: ProcessAddress,
    pub offset: FileOffset,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    /// Memory with no file, that other processes or addresses may also have.
    Shared,
    Vdso,
    File(MappedFile),
}

impl Backing {
    /// Classifies a mapping by the name that `/proc/PID/maps` and perf's records give it.
    pub fn named(name: &[u8], device: (u32, u32), inode: u64, generation: u64) -> Self {
        // .NET and Erlang map their code twice, to write at one address and run at another.
        const SHARED_MEMORY: [&[u8]; 6] = [
            b"/dev/zero",
            b"/anon_hugepage",
            b"/SYSV",
            b"[anon_shmem:",
            b"/memfd:doublemapper",
            b"/memfd:vmem",
        ];
        if name == b"[vdso]" {
            return Self::Vdso;
        }
        if SHARED_MEMORY.iter().any(|prefix| name.starts_with(prefix)) {
            return Self::Shared;
        }
        if !name.starts_with(b"/") || name.starts_with(b"//anon") {
            return Self::Anonymous;
        }
        let path = without_deletion_mark(name);
        Self::File(MappedFile { path, device, inode, generation, build_id: Vec::new() })
    }
}

/// The path that a file had, from the kernel's name for it.
pub fn without_deletion_mark(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
}

/// A file as the kernel names it in a mapping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    /// In the process's own view of the file system.
    pub path: PathBuf,
    pub device: (u32, u32),
    pub inode: u64,
    /// Tells apart files that had the same inode number; 0 where unknown.
    pub generation: u64,
    /// Known only from a recording; empty otherwise.
    pub build_id: Vec<u8>,
}

/// Which kernel ran, and where it was in memory. What is unknown is empty or 0.
#[derive(Clone, Debug, Default)]
pub struct KernelImage {
    pub build_id: Vec<u8>,
    pub release: String,
    /// A symbol whose address tells how far the kernel was moved at boot.
    pub anchor: String,
    pub anchor_address: u64,
    pub code: std::ops::Range<u64>,
    pub modules: Vec<(String, std::ops::Range<u64>)>,
}

/// A frame of a perf.data file that is neither the kernel's nor a process's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ForeignFrame {
    /// `hypervisor`, `guest`, `guest_kernel` or `guest_user`.
    pub context: &'static str,
    pub address: u64,
}

impl ForeignFrame {
    /// No symbols are at hand for these.
    pub fn name(&self) -> String {
        format!("[{}]+{:#x}", self.context, self.address)
    }
}

/// Who and what a sample is about.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject {
    pub pid: Pid,
    pub tid: Pid,
    pub process_name: TaskName,
    pub thread_name: TaskName,
    pub cpu: u16,
    /// Index into the source's events.
    pub event: u8,
    /// How many events, or nanoseconds, the sample stands for.
    pub period: u64,
    pub cgroup_id: u64,
    pub in_kernel: bool,
    /// Index into the states of the event's kind.
    pub state: u8,
    pub role: Role,
    /// With wakers: what tells a futex from the others of its process. It is small for no futex.
    pub futex: u64,
}

/// What a sample is to its event's pairing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    /// It counts, and counts again with each [`Tally`] of this ID.
    Held(u64),
    /// Of goroutines or other tasks that have no thread.
    Tasks,
    /// Of something that began earlier, and goes on.
    Ongoing {
        age_ns: u64,
    },
    /// Of something that has just ended, and lasted `period`.
    Whole,
    /// It counts for nothing, and only has its process judged and examined.
    Introduction,
    /// It ends this thread's wait; or with 0, that of whoever waits for its futex.
    WakerOf(Pid),
    /// Of a block that has been allocated. Its address is 0 if its free will not be told.
    Block {
        address: u64,
    },
    /// Of a collector's object. Its class is 0 if that is not known.
    Object {
        class: u64,
    },
    /// A runtime's own count for one stack. `period` is what has been allocated since its last one.
    Bucket {
        live_bytes: u64,
        live_samples: u32,
        new_samples: u32,
    },
    Size(Resident),
    /// The kernel is killing the process for lack of memory.
    Killed(Resident),
}

impl Role {
    /// Whether it has a stack, and counts among the samples that are taken or lost.
    pub fn is_sample(self) -> bool {
        !matches!(self, Self::Introduction | Self::Size(_) | Self::Killed(_))
    }
}

#[derive(Debug, Default)]
pub struct Sample {
    pub subject: Subject,
    /// Absent when the task had no user stack.
    pub run: Option<ProcessKey>,
    /// Of the mapping list with which the kernel walked `user`; 0 when it used none.
    pub generation: u32,
    /// Leaf first. They lie beyond the kernel's frames.
    pub foreign: Vec<ForeignFrame>,
    /// Leaf first.
    pub kernel: Vec<KernelAddress>,
    /// Leaf first.
    pub user: Vec<ChainEntry>,
    pub ending: Ending,
    /// Takes the place of the frame pointer for the leaf, where its instruction calls for that.
    pub leaf_rule: Option<Rule>,
    /// Of a recorded chain: it was made with unwind tables, and so skips no caller.
    pub is_unwound: bool,
    /// What BPF read of a language runtime's frames, in that runtime's own form.
    pub runtime: Vec<u64>,
    /// What its program had published of the request, as [entries](pilotlight_ebpf::request).
    pub request: Vec<u64>,
    /// It refers to memory of the process that may soon change.
    pub is_urgent: bool,
    pub user_registers: Option<Box<Registers>>,
    pub interrupted_registers: Option<Box<Registers>>,
    pub stack: StackMemory,
    /// Leads from one of the copied stacks to the next.
    pub go_thread: Option<Box<GoThread>>,
    /// What its runtime says that it waits for, as a last frame.
    pub awaited: Option<std::sync::Arc<str>>,
    /// To be told what it waits for.
    pub idleness: Option<std::sync::Arc<crate::idleness::Idleness>>,
}

impl Sample {
    pub fn heap_bytes(&self) -> usize {
        let frames = size_of_val(&*self.foreign)
            + 8 * (self.kernel.len() + self.user.len() + self.runtime.len() + self.request.len());
        size_of::<Self>() + frames + self.stack.bytes()
    }
}

/// How [`Sample::user`] stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    NoUserStack,
    Root,
    /// The last frame has these registers, and the snapshot holds the rest.
    Resume {
        sp: u64,
        bp: u64,
        snapshot_refused: bool,
    },
    TooDeep,
    Broken,
    /// An unchecked frame-pointer chain.
    FramePointers,
    /// It was not known yet whether the process may be read.
    Withheld,
}

/// Copied parts of a stack.
#[derive(Clone, Debug, Default)]
pub struct StackMemory {
    parts: Vec<(u64, Vec<u8>)>,
}

impl StackMemory {
    pub fn push(&mut self, address: u64, bytes: Vec<u8>) {
        self.parts.push((address, bytes));
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// The bytes from `address` to the end of the part that holds it.
    pub fn from(&self, address: u64) -> Option<&[u8]> {
        let mut rests = self.parts.iter().filter_map(|(start, bytes)| {
            bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)
        });
        rests.find(|rest| !rest.is_empty())
    }

    /// Up to `max_bytes` from `address`, as far as they were read without a gap.
    pub fn contiguous(&self, address: u64, max_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < max_bytes
            && let Some(part) = self.from(address.wrapping_add(bytes.len() as u64))
        {
            bytes.extend_from_slice(&part[..part.len().min(max_bytes - bytes.len())]);
        }
        bytes
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.from(address)?.first_chunk()?))
    }
}

impl Record {
    pub fn heap_bytes(&self) -> usize {
        const TYPICAL_PATH_BYTES: usize = 64;
        match &self.body {
            Body::Sample(sample) => size_of::<Self>() + sample.heap_bytes(),
            Body::Tallies(tallies) => size_of::<Self>() + size_of_val(&*tallies.entries),
            _ => size_of::<Self>() + TYPICAL_PATH_BYTES,
        }
    }
}

/// What is kept of each sample beside its stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub interrupted_registers: bool,
    pub user_registers: bool,
    /// From the stack pointer up.
    pub stack_bytes: u32,
}

/// The kernel's `pt_regs`, padded to the longest. Only the sample's processor knows which is which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers(pub [u64; pilotlight_ebpf::aarch64::REGISTER_COUNT]);

impl Registers {
    pub fn of(words: &[u64]) -> Self {
        Self(std::array::from_fn(|index| words.get(index).copied().unwrap_or(0)))
    }
}
