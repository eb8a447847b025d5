//! What comes into each stage.

use std::sync::Arc;

use model::{
    ChainEntry, KernelAddress, KernelChange, ProcessKey, Record, Registers, StackMemory, Subject,
};

use crate::process::{AddressSpace, Labels};
use crate::request::Request;
use crate::runtime::Overlay;
use crate::unwind::{BinarySet, UserStack};

/// A whole stack that has no names yet.
#[derive(Clone)]
pub struct Unwound {
    pub time_ns: u64,
    pub subject: Subject,
    pub run: Option<ProcessKey>,
    /// How many it stands for. The subject's period is that of them all.
    pub samples: u64,
    pub labels: Arc<Labels>,
    pub request: Request,
    /// Leaf first.
    pub kernel: Vec<KernelAddress>,
    pub foreign: Vec<model::ForeignFrame>,
    pub user: UserStack,
    pub overlays: Vec<Overlay>,
    pub jit_file: Option<Arc<crate::process::JitFile>>,
    pub awaited: Option<Arc<str>>,
    pub idleness: Option<Arc<model::Idleness>>,
    /// The thread that ended its wait.
    pub waker: Option<Arc<Unwound>>,
    /// Present when samples are streamed.
    pub raw: Option<Box<RawParts>>,
}

impl Unwound {
    /// Whether both are in the same state, at the same place in the program, for the same request.
    pub fn is_same_place(&self, other: &Self) -> bool {
        let is_same = |(own, other): (&Overlay, &Overlay)| own.frames == other.frames;
        (self.subject.state, &self.user.places, self.overlays.len())
            == (other.subject.state, &other.user.places, other.overlays.len())
            && self.request == other.request
            && std::iter::zip(&self.overlays, &other.overlays).all(is_same)
    }

    /// Of the same process, and of no thread.
    pub fn without_stack(&self) -> Self {
        let (kernel, foreign, user, overlays, jit_file, awaited, waker, raw) = Default::default();
        let (&Self { time_ns, run, samples, .. }, labels) = (self, self.labels.clone());
        let subject = Subject { thread_name: Default::default(), ..self.subject };
        Self {
            time_ns,
            subject,
            run,
            samples,
            labels,
            request: Request::default(),
            kernel,
            foreign,
            user,
            overlays,
            jit_file,
            awaited,
            idleness: None,
            waker,
            raw,
        }
    }

    fn heap_bytes(&self) -> usize {
        let raw = self.raw.as_ref().map_or(0, |raw| 512 + raw.stack.bytes());
        let overlays: usize = self.overlays.iter().map(Overlay::bytes).sum();
        let waker = self.waker.as_ref().map_or(0, |waker| size_of::<Self>() + waker.heap_bytes());
        raw + overlays
            + waker
            + self.request.heap_bytes()
            + 16 * (self.kernel.len() + self.user.places.len())
    }
}

#[expect(clippy::large_enum_variant, reason = "nearly all are samples")]
pub enum Item {
    Sample(Unwound),
    Kernel(KernelChange),
    /// The samples of levels that follow take the place of all earlier ones. Each has the time of its stack.
    Reading {
        time_ns: u64,
    },
}

#[derive(Default)]
pub struct UnwoundBatch {
    /// In time order.
    pub items: Vec<Item>,
    pub binaries: BinarySet,
    pub complete_until_ns: u64,
}

impl UnwoundBatch {
    /// Whether some of its names are in a file that a process keeps changing.
    pub fn has_fleeting_names(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Sample(it) if it.jit_file.is_some()))
    }

    pub fn bytes(&self) -> usize {
        let bytes = |item: &Item| match item {
            Item::Sample(sample) => sample.heap_bytes(),
            Item::Kernel(_) | Item::Reading { .. } => 0,
        };
        self.items.iter().map(|item| size_of::<Item>() + bytes(item)).sum()
    }
}

/// The parts of a sample that a profile has no room for.
#[derive(Clone, Debug, Default)]
pub struct RawParts {
    /// Leaf first.
    pub user: Vec<ChainEntry>,
    /// The process's executable mappings at the time.
    pub space: AddressSpace,
    /// Absent for an event that is no interrupt.
    pub interrupted_registers: Option<Box<Registers>>,
    /// Absent for a kernel thread. Present with a stack, even if not asked for.
    pub user_registers: Option<Box<Registers>>,
    pub stack: StackMemory,
}

pub struct Batch {
    /// In no particular order.
    pub records: Vec<Record>,
    /// No later batch holds a record from before this time.
    pub complete_until_ns: u64,
}
