//! What the walk must know of a processor: the JVM records a frame only once it is whole, so
//! elsewhere its instructions must tell.

use std::ops::Range;

use super::frame::{Caller, Frame, Stuck};
use super::machine_code::MachineCode;
use crate::arch::Outline;

/// More than all registers.
pub const MAX_PUSHED_BYTES: u64 = 8 << 10;

pub trait Machine: Sync {
    fn outline(&self, code: &mut MachineCode, address: u64) -> Option<Outline>;

    /// Whether it is the instruction with which a loop looks for a safepoint.
    fn is_poll(&self, code: &mut MachineCode, address: u64) -> bool;

    fn follows_a_call(&self, code: &mut MachineCode, address: u64) -> bool;

    /// Of code that has been called, and has not touched the stack.
    fn frameless_caller(&self, frame: Frame) -> Result<Caller, Stuck>;

    /// Of an interrupted method that starts at `entry`. Absent while its frame is whole.
    fn partial_caller(
        &self,
        code: &mut MachineCode,
        frame: Frame,
        entry: u64,
        frame_bytes: u64,
    ) -> Option<Result<Caller, Stuck>>;

    /// What code with a fixed frame has pushed under it, around a call of C++. A collector's barrier
    /// does so in a detour, which takes all off again and jumps back.
    fn pushed_bytes(&self, code: &mut MachineCode, frame: Frame) -> u64;

    fn stub_caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck>;

    /// The offset in the thread from which the code at `address` loads the stack pointer.
    fn field_that_becomes_sp(&self, code: &mut MachineCode, address: u64) -> Option<u16>;

    /// Of an interpreted frame's constant pool cache, in words from its frame pointer, since JDK 9.
    fn pool_cache_slot(&self) -> i64;

    /// Absent if this is not the interpreter that we know. `entries` are its codelets for methods.
    fn edges(
        &self,
        code: &mut MachineCode,
        whole: Range<u64>,
        entries: &[Range<u64>],
    ) -> Option<Box<dyn Edges>>;
}

/// The interpreter's instructions that build a frame, and those that follow its removal.
pub trait Edges: Send {
    /// Absent where the frame is whole.
    fn at(&self, code: &mut MachineCode, frame: Frame) -> Option<Edge>;

    /// The DWARF number of the register that points at the running bytecode.
    fn bytecode_register(&self) -> u8;

    /// Of the code that moves arguments between the interpreter's convention and the compilers'.
    fn adapter_caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck>;
}

pub struct Edge {
    /// The one that is being entered. Absent when one has returned.
    pub method: Option<Result<u64, Stuck>>,
    pub caller: Result<Caller, Stuck>,
}
