//! CPython: where things are in its structures, and a frame as BPF sends it.

pub mod identity;

use bytemuck::{Pod, Zeroable};

/// An offset that this version does not have.
pub const ABSENT: u16 = u16::MAX;
/// BPF reads no further into a frame, and into a thread's state.
pub const MAX_FRAME_BYTES: usize = 128;
pub const THREAD_BYTES: usize = 192;

/// Byte offsets, named after their structure and field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Offsets {
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    /// Since 3.13, a number that changes before one code object takes another's address.
    pub interpreter_code_changes: u16,
    pub thread_next: u16,
    pub thread_interpreter: u16,
    pub thread_id: u16,
    pub thread_frame: u16,
    /// In 3.11 and 3.12, the thread leads to its frame through a record on the C stack.
    pub record_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_instruction: u16,
    /// The byte that tells where the interpreter was entered.
    pub frame_mark: u16,
    pub code_file: u16,
    pub code_name: u16,
    pub code_qualified_name: u16,
    pub code_lines: u16,
    pub code_first_line: u16,
    pub code_instructions: u16,
    pub ascii_text: u16,
    pub compact_text: u16,
    pub bytes_data: u16,
    /// Of a string, which its hash and its form follow, and of bytes.
    pub object_length: u16,
    /// By how many bits a string's form is moved up.
    pub form_shift: u16,
}

/// Values of [`Changes::kind`], which is 0 when nothing is counted.
pub mod changes {
    /// The number is at `place`.
    pub const CODE_IN_FILE: u64 = 1;
    /// The number is `place` bytes into the thread's interpreter.
    pub const CODE_IN_INTERPRETER: u64 = 2;
}

/// A number that changes before one code object takes another's address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Changes {
    pub kind: u64,
    pub place: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    pub changes: Changes,
    /// Since 3.12, a frame with this mark or a higher one has no code. It is where C called Python.
    pub first_empty_mark: u64,
    pub offsets: Offsets,
    pub frame_bytes: u64,
}

/// Two words of a sample, leaf first. One with no code ends a stack that was not read to its root.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Frame {
    /// The code object's address, under the mark's byte.
    pub code_and_mark: u64,
    /// The low half of the frame's field.
    pub instruction: u32,
    pub fingerprint: u32,
}
