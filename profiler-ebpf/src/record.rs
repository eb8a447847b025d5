//! Records in the sample ring. A sample's [`StackPage`]s come first, then its [`SampleHeader`],
//! followed by 64-bit words: kernel frames, user frames, a runtime's words, and what its flags
//! name: the user's registers and Go's thread; then the request's entries, and the registers at the
//! interrupt.

use bytemuck::{Pod, Zeroable};

pub const MAX_KERNEL_FRAMES: usize = 127;
pub const MAX_USER_FRAMES: usize = 1024;
pub const PAGE_BYTES: usize = 4096;
/// The most pages that a sample copies of one stack.
pub const MAX_SNAPSHOT_PAGES: usize = 64;

/// The first word of each record.
pub mod kind {
    pub const SAMPLE: u32 = 1;
    pub const STACK_PAGE: u32 = 2;
    /// A header alone: what a sample of its thread began is over. If that sample was not sent,
    /// `period` is how long it lasted.
    pub const END: u32 = 3;
    /// A sample of something that is over, and lasted `period`.
    pub const WHOLE: u32 = 4;
    /// A sample of a thread as it wakes another, whose ID is `period`; or 0, if that was not asleep yet.
    pub const WAKER: u32 = 5;
    /// A sample of a block that has been allocated, and stands for `period` bytes.
    pub const BLOCK: u32 = 6;
    /// The same of a collector's object, whose end is not seen.
    pub const OBJECT: u32 = 7;
    /// A [`Free`](crate::events::memory::Free).
    pub const FREE: u32 = 8;
    /// A [`Kill`](crate::events::memory::Kill).
    pub const KILL: u32 = 9;
}

/// Programs that can interrupt each other work in different scratch areas.
pub mod area {
    pub const OVERFLOW: u32 = 0;
    pub const SCHEDULER: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const PROBE: u32 = 3;
    pub const WAKER: u32 = 4;
    pub const COUNT: u32 = 8;
}

/// Bits of [`SampleHeader::flags`].
pub mod flag {
    /// The CPU was in the kernel.
    pub const IN_KERNEL: u8 = 1;
    /// The task's user-mode registers follow the frames.
    pub const USER_REGISTERS: u8 = 1 << 1;
    /// The snapshot budget was spent, or the ring too full for pages.
    pub const SNAPSHOT_REFUSED: u8 = 1 << 2;
    /// The registers at the interrupt come last.
    pub const INTERRUPTED_REGISTERS: u8 = 1 << 3;

    /// It refers to memory of the process, which user space should read before that changes.
    pub const URGENT: u8 = 1 << 4;
    /// A [`GoThread`](crate::go::GoThread) goes with the snapshot.
    pub const GO_THREAD: u8 = 1 << 5;
    /// Some of the request's entries found no room.
    pub const REQUEST_CUT: u8 = 1 << 6;
}

/// Values of [`SampleHeader::ending`]: how the user chain stops.
pub mod ending {
    /// A kernel thread, or a process between two programs or past its last instruction.
    pub const NO_USER_STACK: u8 = 0;
    pub const ROOT: u8 = 1;
    /// User space goes on from the last frame, with `resume_sp` and `resume_bp`.
    pub const RESUME: u8 = 2;
    pub const TOO_DEEP: u8 = 3;
    /// The stack does not hold what its rules say.
    pub const BROKEN: u8 = 4;
    /// The kernel's unchecked frame-pointer chain.
    pub const FRAME_POINTERS: u8 = 5;
    /// User space has not allowed reading this task's stacks.
    pub const WITHHELD: u8 = 6;
}

/// Indices into the `COUNTERS` map.
pub mod counter {
    pub const TAKEN: u32 = 0;
    pub const RING_FULL: u32 = 1;
    pub const SCRATCH_BUSY: u32 = 2;
    /// Time spent on samples.
    pub const RUN_NS: u32 = 3;
    pub const FREES_LOST: u32 = 4;
    pub const KILLS_LOST: u32 = 5;
    pub const COUNT: u32 = 6;
}

pub type Counters = [u64; counter::COUNT as usize];

/// One program run by one process. A reused PID or an `exec` gives another key.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ProcessKey {
    /// As the profiler's PID namespace sees it.
    pub pid: u32,
    pub exec_id: u32,
    pub start_stack: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SampleHeader {
    pub kind: u32,
    /// Which scratch area built the sample; with `time_ns`, it claims the pages.
    pub writer: u32,
    pub time_ns: u64,
    pub period: u64,
    pub cgroup_id: u64,
    pub process: ProcessKey,
    /// The address that a waiter or a waker has given the kernel, in words; 0 if it is not known.
    /// Or that of a block, or of an object's class.
    pub address: u64,
    pub resume_sp: u64,
    pub resume_bp: u64,
    pub tid: u32,
    /// Of the mapping list that the walk used; 0 when it had none.
    pub generation: u32,
    pub cpu: u16,
    pub user_frames: u16,
    pub kernel_frames: u8,
    pub event: u8,
    pub flags: u8,
    pub ending: u8,
    pub runtime_words: u16,
    /// Which of its event's states the thread is in.
    pub state: u8,
    pub request_words: u8,
    /// For an instruction that comes before a frame is built or after it is gone, where a frame
    /// pointer would skip the caller. Otherwise, [`Rule::FramePointer`](crate::rule::Rule).
    pub leaf_rule: crate::rule::PackedRule,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackPage {
    pub kind: u32,
    pub writer: u32,
    pub time_ns: u64,
    pub address: u64,
    pub bytes: [u8; PAGE_BYTES],
}

/// Text up to a zero byte: a symbol of at most 512 bytes, then its module in brackets.
pub type KernelName = [[u64; 8]; 9];
