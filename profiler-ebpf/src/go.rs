//! The step out of the few functions in which Go's runtime changes stacks.
//!
//! A thread runs the scheduler and C code on its system stack, and the rest on the stack of a
//! goroutine. Before it leaves a goroutine's stack, the runtime notes where it stood.

use bytemuck::{Pod, Zeroable};

use crate::rule::{Crossing, Cursor, INTERRUPTED, Step};
use crate::stepping::Stepping;

/// `runtime.g` starts with the bounds of its stack.
pub const G_MACHINE: u64 = 48;
pub const G_NOTE: u64 = 56;
/// In `runtime.m`, which starts with the system stack's `g`. These and `NOTE_LINK` are as of
/// Go 1.25; each was one word higher before.
const M_SIGNAL_G: u64 = 72;
pub const M_CURRENT_G: u64 = 184;
pub const NOTE_LINK: u64 = 32;

/// Other thread-local variables, of the program or of libraries, move Go's away from its usual slot.
pub const THREAD_LOCAL_WORDS: u64 = 64;

/// A process's memory.
pub trait Words {
    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]>;

    /// 0 if it cannot be read.
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        self.words(address).map_or(0, |[word]| word)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Stack {
    pub low: u64,
    /// 0 when there is no such stack.
    pub high: u64,
}

impl Stack {
    #[inline(always)]
    pub const fn contains(&self, address: u64) -> bool {
        self.low <= address && address < self.high
    }
}

/// Where a goroutine stood when it was last left: `runtime.gobuf`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Note {
    pub sp: u64,
    pub ip: u64,
    pub link: u64,
    pub bp: u64,
}

/// What the runtime held about a thread at a sample, and what the walk has learned of it since.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct GoThread {
    /// The address of its `runtime.m`; 0 until that is found.
    pub address: u64,
    pub system_stack: Stack,
    /// The system stack is in use from here up while the goroutine runs.
    pub system_sp: u64,
    pub goroutine_stack: Stack,
    pub note: Note,
    /// Of the frame that called C, once the walk has left a callback. The note is about a later frame.
    pub outer_sp: u64,
    /// Nonzero once the walk has left the scheduler.
    pub has_let_go: u32,
    /// Nonzero once it has left a recovery: the note then holds no return address.
    pub has_recovered: u32,
}

impl GoThread {
    pub const WORDS: usize = size_of::<Self>() / 8;

    /// `any_g` may be any number: it counts only if what it leads to points back as Go's structures do.
    #[inline(always)]
    pub fn read(&mut self, any_g: u64, memory: &impl Words) -> Option<()> {
        let machine_of = |g: u64| memory.word(g.wrapping_add(G_MACHINE));
        let machine = machine_of(any_g);
        let field = |offset| memory.word(machine.wrapping_add(offset));
        let [system_g] = memory.words(machine)?;
        if machine_of(system_g) != machine {
            return None;
        }
        let shift = if machine_of(field(M_SIGNAL_G + 8)) == machine {
            8
        } else if machine_of(field(M_SIGNAL_G)) == machine {
            0
        } else {
            return None;
        };
        let current_g = field(M_CURRENT_G + shift);
        self.address = 0;
        let [low, high] = memory.words(system_g)?;
        self.system_stack = Stack { low, high };
        self.system_sp = memory.word(system_g.wrapping_add(G_NOTE));
        self.goroutine_stack.high = 0;
        if current_g != 0 {
            // A thread and a goroutine take hold of each other in two steps, and let go in two.
            let [owner, sp, ip, itself] = memory.words(current_g.wrapping_add(G_MACHINE))?;
            if itself != current_g || (owner != machine && owner != 0) {
                return None;
            }
            let [link, bp] = memory.words(current_g.wrapping_add(G_NOTE + NOTE_LINK + shift))?;
            self.note = Note { sp, ip, link, bp };
            let [low, high] = memory.words(current_g)?;
            self.goroutine_stack = Stack { low, high };
        }
        self.address = machine;
        Some(())
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        (self.address, self.outer_sp, self.has_let_go, self.has_recovered) = (0, 0, 0, 0);
    }

    #[inline(always)]
    pub const fn is_blank(&self) -> bool {
        self.address | self.outer_sp == 0 && self.has_let_go | self.has_recovered == 0
    }

    /// Whether it is known, and is the thread that has this stack pointer.
    #[inline(always)]
    pub const fn is_at(&self, sp: u64) -> bool {
        self.address != 0 && (self.system_stack.contains(sp) || self.goroutine_stack.contains(sp))
    }

    /// Whether the step needs what the runtime holds.
    #[inline(always)]
    pub const fn is_needed_for(&self, crossing: Crossing) -> bool {
        match crossing {
            Crossing::Noted => self.outer_sp == 0,
            Crossing::Suspended => self.has_let_go == 0,
            Crossing::Resuming => true,
            _ => false,
        }
    }
}

/// Moves `cursor` to the caller of a function with a frame of `frame_bytes`.
#[inline(always)]
pub fn step<Processor: Stepping>(
    crossing: Crossing,
    frame_bytes: u32,
    cursor: &mut Cursor,
    thread: &mut GoThread,
    address_mask: u64,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Step {
    if thread.is_needed_for(crossing) && !thread.is_at(cursor.sp) {
        return Step::Unreadable;
    }
    let (note, stack) = (thread.note, thread.goroutine_stack);
    cursor.bp_is_chained = 0;
    match crossing {
        Crossing::Framed => cursor.sp = Processor::go_frame_bottom(cursor.bp, frame_bytes),
        Crossing::Callback => {
            thread.outer_sp =
                cursor.sp.wrapping_add(u64::from(frame_bytes) + Processor::CALL_BYTES);
            cursor.sp = Processor::go_frame_bottom(cursor.bp, frame_bytes);
        }
        Crossing::Noted if thread.outer_sp != 0 => cursor.sp = thread.outer_sp,
        Crossing::Noted if stack.contains(note.sp) => cursor.sp = note.sp,
        Crossing::Suspended if thread.has_let_go != 0 || stack.high == 0 => return Step::Root,
        Crossing::Suspended if stack.contains(note.sp) => {
            (cursor.ip, cursor.sp, cursor.bp) = (note.ip & !INTERRUPTED, note.sp, note.bp);
            cursor.link = note.link;
            if thread.has_recovered != 0 {
                cursor.ip |= INTERRUPTED;
            }
            return Step::Moved;
        }
        Crossing::Resuming if stack.contains(cursor.sp) => {
            // A new goroutine starts at a function's first instruction, which follows no call.
            cursor.ip = note.ip | INTERRUPTED;
            // Each part of the note is cleared once it is back in its register.
            if note.link != 0 {
                cursor.link = note.link;
            }
            if note.bp != 0 {
                cursor.bp = note.bp;
            }
            return Step::Moved;
        }
        Crossing::Noted | Crossing::Suspended | Crossing::Resuming => return Step::Implausible,
        Crossing::Scheduler => thread.has_let_go = 1,
        Crossing::Recovery => thread.has_recovered = 1,
        Crossing::Injected => {}
    }
    match Processor::step(Processor::go_rule(frame_bytes), cursor, address_mask, &mut read) {
        Step::Moved if crossing == Crossing::Injected => {
            Processor::leave_injected_call(cursor, read)
        }
        // Each of these functions has a caller.
        Step::Root => Step::Implausible,
        step => step,
    }
}
