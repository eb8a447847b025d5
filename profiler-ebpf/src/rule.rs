//! How to get from a frame to its caller, in the few shapes that cover nearly all compiled code.

use bytemuck::{Pod, Zeroable};

/// Set on a user frame that is an interrupted instruction, not a return address.
pub const INTERRUPTED: u64 = 1 << 63;

/// How the caller is found of a function in which Go's runtime changes stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// The stack pointer has moved, and the frame pointer still shows the frame.
    Framed,
    /// The frame is where the goroutine's note says: `systemstack` and `asmcgocall`.
    Noted,
    /// The same as `Framed`, on top of the frame from which the goroutine called C: `cgocallback`.
    Callback,
    /// The note holds the caller, as long as the thread keeps the goroutine: `morestack` and `mcall`.
    Suspended,
    /// The stack is the goroutine's again, and the note says where it will go on: `gogo`.
    Resuming,
    /// A plain frame that has let go of one goroutine, and may have taken another.
    Scheduler,
    /// A plain frame that points the note at where a goroutine goes on after a panic.
    Recovery,
    /// A plain frame, whose call a signal handler made up at any instruction: `asyncPreempt`.
    Injected,
}

impl Crossing {
    #[inline(always)]
    pub const fn of_number(number: u8) -> Self {
        match number {
            0 => Self::Framed,
            1 => Self::Noted,
            2 => Self::Callback,
            3 => Self::Suspended,
            4 => Self::Resuming,
            5 => Self::Scheduler,
            6 => Self::Recovery,
            _ => Self::Injected,
        }
    }
}

/// The CFA (canonical frame address) is the caller's stack pointer.
/// `bp_slot` counts words from the CFA down to the saved frame pointer; 0 means unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Only user space can evaluate it.
    Unsupported,
    /// A thread's entry point.
    Root,
    FromSp {
        cfa_offset: u32,
        bp_slot: u8,
    },
    FromBp {
        cfa_offset: u32,
        bp_slot: u8,
    },
    /// No unwind information: trust the frame pointer, if it looks like one.
    FramePointer,
    /// Generated code whose frames differ in size. Each runtime has its way to find that.
    OfRuntime,
    /// Where Go's runtime changes stacks. It takes [`go::step`](crate::go::step).
    Go {
        crossing: Crossing,
        frame_bytes: u32,
    },
    /// The signal trampoline, with the interrupted registers on its stack.
    Signal,
    /// A 16-byte PLT entry, which has pushed a word once it reaches byte `pushed_at`.
    Plt {
        pushed_at: u32,
    },
    /// A realigned stack, which keeps its CFA `cfa_below_bp` bytes under the frame pointer.
    Realigned {
        cfa_below_bp: u32,
    },
    /// Where calls set a link register. `link_slot` counts words from the CFA down to where it is
    /// saved; 0 means that it still holds the return address.
    Linked {
        is_from_bp: bool,
        cfa_offset: u32,
        link_slot: u16,
        /// The frame pointer is saved just under the link register.
        saves_bp: bool,
    },
}

impl Rule {
    pub const MAX_PUSHES: usize = 16;

    /// For code that only pushes. `words` are at the stack pointer. None of them is left from earlier, so the first that points
    /// into the code of the `callers` is the return address.
    #[inline(always)]
    pub fn over_pushes(
        words: &[u64; Self::MAX_PUSHES],
        [start, end]: [u64; 2],
        cursor: &Cursor,
    ) -> Self {
        let place =
            words.iter().position(|word| word.wrapping_sub(start) < end.wrapping_sub(start));
        match place.map(|place| 8 * place as u32 + 8) {
            // Otherwise it has set up a frame pointer, as it does for `perf`.
            Some(cfa_offset) if cursor.bp.wrapping_sub(cursor.sp) >= cfa_offset.into() => {
                Self::FromSp { cfa_offset, bp_slot: 0 }
            }
            _ => Self::FramePointer,
        }
    }
}

/// A [`Rule`] in 32 bits: 20 of offset, 8 of slot and 4 of shape. [`Rule::Linked`] has 14 bits
/// each for its slot and for its offset, which is a multiple of 16.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct PackedRule(pub u32);

impl PackedRule {
    pub const MAX_OFFSET: u32 = (1 << 20) - 1;
    const LINKED: u32 = 12;

    /// A rule whose offset does not fit becomes [`Rule::Unsupported`].
    #[inline(always)]
    pub const fn new(rule: Rule) -> Self {
        let (shape, slot, offset) = match rule {
            Rule::Unsupported => (0, 0, 0),
            Rule::Root => (1, 0, 0),
            Rule::FromSp { cfa_offset, bp_slot } => (2, bp_slot, cfa_offset),
            Rule::FromBp { cfa_offset, bp_slot } => (3, bp_slot, cfa_offset),
            Rule::FramePointer => (4, 0, 0),
            Rule::Signal => (5, 0, 0),
            Rule::OfRuntime => (9, 0, 0),
            Rule::Go { crossing, frame_bytes } => (8, crossing as u8, frame_bytes),
            Rule::Plt { pushed_at } => (6, 0, pushed_at),
            Rule::Realigned { cfa_below_bp } => (7, 0, cfa_below_bp),
            Rule::Linked { is_from_bp, cfa_offset, link_slot, saves_bp } => {
                let shape = Self::LINKED | (is_from_bp as u32) << 1 | saves_bp as u32;
                let fits = cfa_offset % 16 == 0 && cfa_offset < 1 << 18 && link_slot < 1 << 14;
                return Self(if fits {
                    cfa_offset << 14 | (link_slot as u32) << 4 | shape
                } else {
                    0
                });
            }
        };
        if offset > Self::MAX_OFFSET {
            return Self(0);
        }
        Self(offset << 12 | (slot as u32) << 4 | shape)
    }

    #[inline(always)]
    pub const fn unpack(self) -> Rule {
        let (bp_slot, offset) = ((self.0 >> 4) as u8, self.0 >> 12);
        match self.0 & 0xf {
            1 => Rule::Root,
            2 => Rule::FromSp { cfa_offset: offset, bp_slot },
            3 => Rule::FromBp { cfa_offset: offset, bp_slot },
            4 => Rule::FramePointer,
            5 => Rule::Signal,
            6 => Rule::Plt { pushed_at: offset },
            7 => Rule::Realigned { cfa_below_bp: offset },
            8 => Rule::Go { crossing: Crossing::of_number(bp_slot), frame_bytes: offset },
            9 => Rule::OfRuntime,
            Self::LINKED.. => Rule::Linked {
                is_from_bp: self.0 & 2 != 0,
                cfa_offset: self.0 >> 18 << 4,
                link_slot: (self.0 >> 4) as u16 & 0x3fff,
                saves_bp: self.0 & 1 != 0,
            },
            _ => Rule::Unsupported,
        }
    }
}

/// Where a walk stands.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Carries [`INTERRUPTED`] unless it is a return address.
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// Nonzero when `bp` came from a frame-pointer chain, where 0 ends the stack.
    pub bp_is_chained: u64,
    /// The link register of an interrupted frame; otherwise 0.
    pub link: u64,
}

impl Cursor {
    /// An address inside the instruction that this frame is executing.
    #[inline(always)]
    pub const fn instruction(&self) -> u64 {
        (self.ip & !INTERRUPTED).wrapping_add(self.ip >> 63).wrapping_sub(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor now stands in the caller.
    Moved,
    Root,
    Unsupported,
    Unreadable,
    /// The caller's frame would not lie above this one.
    Implausible,
}

impl Step {
    /// BPF's global functions can return only numbers.
    #[inline(always)]
    pub const fn of_number(number: i32) -> Self {
        match number {
            0 => Self::Moved,
            1 => Self::Root,
            2 => Self::Unsupported,
            3 => Self::Unreadable,
            _ => Self::Implausible,
        }
    }
}
