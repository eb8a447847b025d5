//! What every interpreter's walk takes and gives.

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;
use crate::go::Words;
use crate::rule::Cursor;
use crate::runtime::fields::as_fields;

pub const MAX_FRAMES: u64 = 400;
/// A frame may take several.
pub const MAX_STEPS: u64 = 2048;
pub const OWN_WORDS: usize = 3;

/// Values of [`Settings::slot`] that are no offset.
pub mod slot {
    /// BPF searches for it, and says in a sample's first word where it was.
    pub const UNKNOWN: i64 = 0;
    /// The search has failed.
    pub const NONE: i64 = 1;
    /// The walk finds its own way.
    pub const UNNEEDED: i64 = 2;
}

pub const SEARCHED_SLOTS: u64 = 1280;

/// From the thread pointer. The C library's values of `pthread_setspecific` come first. On its other
/// side are the thread-local variables, of which an allocator's can take several KiB.
#[inline(always)]
pub fn searched_slot(index: u64) -> i64 {
    const KEY_SLOTS: u64 = 256;
    let to_keys = if crate::arch::GO_TLS_SLOT < 0 { 8 } else { -8 };
    match index.checked_sub(KEY_SLOTS) {
        None => to_keys * (index as i64 + 1),
        Some(index) => -to_keys * (index as i64 + 1),
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    /// The start and the end of the code that calls generated code, for [`Rule::OfRuntime`](crate::rule::Rule).
    pub callers: [u64; 2],
    /// Where the state is, if only the main thread has one.
    pub only_state: u64,
    /// Otherwise, where each thread points at its own, from its thread pointer.
    pub slot: i64,
    /// The [`Interpreter`], padded.
    pub own: [u64; OWN_WORDS],
}

impl Settings {
    #[inline(always)]
    pub fn interpreter<Own: Interpreter>(&self) -> &Own {
        as_fields(&self.own)
    }
}

/// Bits of [`Frame::code`] above its address.
pub mod flag {
    /// C called the interpreter to run it.
    pub const ENTRY: u64 = 1 << 63;
    /// A function that is written in C.
    pub const BUILT_IN: u64 = 1 << 62;
    /// It has no name, and is sent only as an entry.
    pub const HIDDEN: u64 = 1 << 61;
    /// It stands for all that were not read.
    pub const CUT: u64 = 1 << 60;
    pub const ALL: u64 = 0xf << 60;
}

/// Three words of a sample, leaf first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Frame {
    /// An address that leads to its names, and flags.
    pub code: u64,
    /// With the fingerprint, it tells the function from any that later takes its place in memory.
    pub key: u64,
    /// A line, or what leads to one; 0 if that is not known.
    pub position: u32,
    pub fingerprint: u32,
}

impl Frame {
    pub const CUT: Self = Self { code: flag::CUT, key: 0, position: 0, fingerprint: 0 };

    #[inline(always)]
    pub fn has(&self, flag: u64) -> bool {
        self.code & flag != 0
    }

    pub fn address(&self) -> u64 {
        self.code & !flag::ALL
    }

    #[inline(always)]
    pub fn words(self) -> [u64; 3] {
        [self.code, self.key, u64::from(self.position) | u64::from(self.fingerprint) << 32]
    }
}

pub struct Thread<'a> {
    pub registers: &'a Registers,
    pub pointer: u64,
    /// As far as the native stack has been walked.
    pub outermost: &'a Cursor,
    /// The address and the `bp` of the first frame on the way that has LuaJIT's rule.
    pub like_luajit: &'a [u64; 2],
}

pub enum Next {
    Frame(Frame),
    /// This step gave no frame.
    Again,
    End,
}

pub trait Stacks: Words {
    /// For addresses that come in order, so that one read can serve several. `LANE` is 0 or 1.
    #[inline(always)]
    fn stacked<const LANE: usize, const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        self.words(address)
    }
}

/// The offsets of one build. Its fields, and its cursor's, are integers.
pub trait Interpreter: Pod {
    const KIND: u64;

    type Cursor: Pod;

    /// Whether a word of a thread's own data points at the interpreter's state.
    #[inline(always)]
    fn is_state(&self, _word: u64, _thread_pointer: u64, _: &impl Words) -> bool {
        false
    }

    /// Sets up a cursor that is all zeros.
    fn begin(
        &self,
        state: u64,
        thread: &Thread,
        cursor: &mut Self::Cursor,
        memory: &impl Words,
    ) -> Option<()>;

    /// Absent when memory cannot be read.
    fn step(&self, cursor: &mut Self::Cursor, memory: &mut impl Stacks) -> Option<Next>;
}
