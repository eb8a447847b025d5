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

impl Interpreter for Erlang {
    const KIND: u64 = kind::ERLANG;

    type Cursor = Cursor;

    /// A scheduler points at its thread, and at registers on that one's stack.
    #[inline(always)]
    fn is_state(&self, scheduler: u64, thread_pointer: u64, memory: &impl Words) -> bool {
        memory.word(scheduler.wrapping_add(SCHEDULER_THREAD)) == thread_pointer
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
        /// `mov rsp, rbp`, and how `mov rsp, [r13 + N]` starts.
        const FROM_REGISTER: u32 = 0xec_8948;
        const FROM_PROCESS: u32 = 0x65_8b49;
        let outermost = thread.outermost;
        (cursor.newest, cursor.top) = (outermost.ip & !INTERRUPTED, outermost.sp);
        if thread.pointer.wrapping_sub(outermost.sp) < NATIVE_STACK_BYTES {
            // The instruction after a call of C goes back to the process's stack.
            let next = memory.word(cursor.newest) as u32;
            cursor.top = match next & 0xff_ffff {
                FROM_REGISTER => outermost.bp,
                FROM_PROCESS => {
                    let process = memory.word(scheduler.wrapping_add(SCHEDULER_PROCESS));
                    memory.word(process.wrapping_add((next >> 24).into()))
                }
                _ => 0,
            };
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
