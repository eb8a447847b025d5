//! An Erlang process's stack, which its compiled code runs on. Of the words there, only return
//! addresses have no tag. User space finds their functions, and drops those that are left from earlier.

use bytemuck::{Pod, Zeroable};

use super::walk::{Frame, Interpreter, Next, Stacks, Thread};
use crate::go::Words;
use crate::rule::INTERRUPTED;
use crate::runtime::hash::mix;
use crate::runtime::kind;

const SCHEDULER_THREAD: u64 = 32;
const SCHEDULER_PROCESS: u64 = 168;
/// A scheduler's own stack, on which it calls C, is this near under its thread pointer.
const NATIVE_STACK_BYTES: u64 = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Erlang {
    /// The variable that holds every process's oldest return address.
    pub exit_variable: u64,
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

/// Tells the code at an address from what is loaded there later.
#[inline(always)]
pub fn fingerprint(address: u64, memory: &impl Words) -> u32 {
    (mix(0, memory.word(address)) >> 32) as u32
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
                _ => return None,
            };
        }
        [cursor.exit] = memory.words(self.exit_variable)?;
        Some(())
    }

    /// A frame's position is the place of its word on the stack.
    #[inline(always)]
    fn step(&self, cursor: &mut Cursor, memory: &mut impl Stacks) -> Option<Next> {
        let (mut code, position) = (core::mem::take(&mut cursor.newest), cursor.read as u32);
        if code == 0 {
            [code] =
                memory.stacked::<0, 1>(cursor.top.wrapping_add(cursor.read.wrapping_mul(8)))?;
            cursor.read += 1;
            if code == cursor.exit {
                return Some(Next::End);
            } else if code & 3 != 0 || code >= crate::arch::USER_END {
                return Some(Next::Again);
            }
        }
        Some(Next::Frame(Frame { code, key: 0, position, fingerprint: fingerprint(code, memory) }))
    }
}
