//! An Erlang process's stack, which its compiled code runs on. Of the words there, only return
//! addresses have no tag. User space finds their functions, and drops those that are left from earlier.

use bytemuck::{Pod, Zeroable};

use super::walk::{Frame, Interpreter, Next, Stacks, Thread};
use crate::go::Words;
use crate::rule::INTERRUPTED;
use crate::runtime::kind;

const SCHEDULER_THREAD: u64 = 32;
const SCHEDULER_PROCESS: u64 = 168;
/// A scheduler's own stack, on which it calls C, is this near under its thread pointer.
const NATIVE_STACK_BYTES: u64 = 1 << 20;

/// The position of a return address that is not on the process's stack.
pub const LINK: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Erlang {
    /// These are variables. The first holds every process's oldest return address.
    pub exit: u64,
    /// Which of three tables of code is in use.
    pub active_index: u64,
    pub atoms: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Cursor {
    /// Until it has been sent.
    newest: u64,
    /// The same.
    link: u64,
    top: u64,
    /// How many words have been read.
    read: u64,
    exit: u64,
}

impl Erlang {
    /// Changes when a module is loaded or deleted. The index has only three values, and new code
    /// mostly brings new atoms.
    #[inline(always)]
    pub fn epoch(&self, memory: &impl Words) -> u64 {
        const ATOM_COUNT: u64 = 112;
        memory.word(self.active_index) << 32
            | memory.word(self.atoms.wrapping_add(ATOM_COUNT)) & 0xffff_ffff
    }
}

/// Compiled code has the process's stack in the stack pointer, and the instruction after a call of C
/// goes back to it. 0 if it is another.
#[inline(always)]
fn top_on_x86_64(thread: &Thread, process: impl Fn() -> u64, memory: &impl Words) -> u64 {
    /// `mov rsp, rbp`, and how `mov rsp, [r13 + N]` starts.
    const FROM_REGISTER: u32 = 0xec_8948;
    const FROM_PROCESS: u32 = 0x65_8b49;
    let outermost = thread.outermost;
    if thread.pointer.wrapping_sub(outermost.sp) >= NATIVE_STACK_BYTES {
        return outermost.sp;
    }
    let next = memory.word(outermost.ip & !INTERRUPTED) as u32;
    match next & 0xff_ffff {
        FROM_REGISTER => outermost.bp,
        FROM_PROCESS => memory.word(process().wrapping_add((next >> 24).into())),
        _ => 0,
    }
}

/// There it is in `x20`, which C may use for something else unless the process has it too.
#[inline(always)]
fn top_and_link_on_arm64(
    thread: &Thread,
    link: u64,
    process: impl Fn() -> u64,
    memory: &impl Words,
) -> [u64; 2] {
    /// `ldp x23, x20, [x21, #N]`, and the bits that hold N.
    const FROM_PROCESS: u32 = 0xa940_52b7;
    const OFFSET: u32 = 0x7f << 15;
    let outermost = thread.outermost;
    if outermost.ip & INTERRUPTED != 0 {
        return [thread.registers.0[20], link];
    }
    let next = memory.word(outermost.ip) as u32;
    let place = process().wrapping_add(u64::from((next & OFFSET) >> 12) + 8);
    // The runtime's own code that calls C has saved its caller in a frame.
    let caller =
        if outermost.bp == outermost.sp { memory.word(outermost.bp.wrapping_add(8)) } else { 0 };
    [if next & !OFFSET == FROM_PROCESS { memory.word(place) } else { 0 }, caller]
}

impl Interpreter for Erlang {
    const KIND: u64 = kind::ERLANG;

    type Cursor = Cursor;

    /// A scheduler points at its thread, and at registers on that one's stack.
    #[inline(always)]
    fn is_state(&self, scheduler: u64, thread_pointer: u64, memory: &impl Words) -> bool {
        // On arm64, `pthread_self` is a little under the thread pointer.
        thread_pointer.wrapping_sub(memory.word(scheduler.wrapping_add(SCHEDULER_THREAD))) < 4096
            && (4096..NATIVE_STACK_BYTES)
                .contains(&thread_pointer.wrapping_sub(memory.word(scheduler)))
    }

    #[inline(always)]
    fn begin(
        &self,
        scheduler: u64,
        thread: &Thread,
        cursor: &mut Cursor,
        memory: &impl Words,
    ) -> Option<()> {
        let process = || memory.word(scheduler.wrapping_add(SCHEDULER_PROCESS));
        cursor.newest = thread.outermost.ip & !INTERRUPTED;
        match thread.registers.link() {
            None => cursor.top = top_on_x86_64(thread, process, memory),
            Some(link) => {
                [cursor.top, cursor.link] = top_and_link_on_arm64(thread, link, process, memory)
            }
        }
        [cursor.exit] = memory.words(self.exit)?;
        Some(())
    }

    /// A frame's position is the place of its word on the stack. The first has the epoch for its key.
    #[inline(always)]
    fn step(&self, cursor: &mut Cursor, memory: &mut impl Stacks) -> Option<Next> {
        let (mut code, position) = (core::mem::take(&mut cursor.newest), cursor.read as u32);
        let key;
        if code != 0 {
            key = self.epoch(memory);
        } else if cursor.link != 0 {
            let code = core::mem::take(&mut cursor.link) & !super::walk::flag::ALL;
            return Some(Next::Frame(Frame { code, key: 0, position: LINK, fingerprint: 0 }));
        } else {
            [code] =
                memory.stacked::<0, 1>(cursor.top.wrapping_add(cursor.read.wrapping_mul(8)))?;
            cursor.read += 1;
            if code == cursor.exit {
                return Some(Next::End);
            } else if code & 3 != 0 || code >= crate::arch::USER_END {
                return Some(Next::Again);
            }
            key = code;
        }
        Some(Next::Frame(Frame { code, key, position, fingerprint: 0 }))
    }
}
