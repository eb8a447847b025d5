//! PHP's frames, each of which points at its caller's.

use bytemuck::{Pod, Zeroable};

use super::walk::{Frame, Interpreter, Next, Stacks, Thread, flag};
use crate::arch::PHP_INSTRUCTION_REGISTER;
use crate::go::Words;
use crate::runtime::hash::{hash_tail, hash_words, mix};
use crate::runtime::kind;

/// Where a string has its hash, its length and its text, and a class its name.
const STRING_HASH: u64 = 8;
pub const STRING_LENGTH: u64 = 16;
pub const STRING_TEXT: u64 = 24;
pub const CLASS_NAME: u64 = 8;
const INSTRUCTION_LINE: u64 = 24;
const INSTRUCTION_BYTES: u64 = 32;
/// `ZEND_CALL_TOP`
const CALLED_FROM_C: u64 = 1 << 17;
const BUILT_IN: u8 = 1;
const OBJECT: u8 = 8;

/// Byte offsets, named after their structure and field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Php {
    pub globals_frame: u32,
    pub function_length: u32,
    pub function_instructions: u32,
    /// The first line follows it.
    pub function_file: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Cursor {
    frame: u64,
    /// Until the newest frame has been read.
    register: u64,
    pub last: Last,
}

/// A caller often has the same class and file.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Last {
    class: u64,
    class_hash: u64,
    file: u64,
    file_hash: u64,
}

/// A function's name and class are 0 where it has none, and a built-in one has no file.
#[derive(Clone, Copy)]
pub struct Function {
    pub name: u64,
    pub class: u64,
    pub file: u64,
    pub first_line: u32,
}

/// A string has room for a hash, but only some have one. This covers 32 bytes at either end.
#[inline(always)]
fn hash_of(string: u64, memory: &impl Words) -> Option<u64> {
    let [length, start @ ..] = memory.words::<5>(string.wrapping_add(STRING_LENGTH))?;
    let tail =
        if length <= 32 { 0 } else { hash_tail(string.wrapping_add(STRING_TEXT), length, memory)? };
    Some(mix(hash_words(start, length), tail))
}

impl Function {
    #[inline(always)]
    pub fn read(address: u64, php: &Php, memory: &mut impl Stacks) -> Option<Self> {
        let [kind, name, class] = memory.stacked::<1, 3>(address)?;
        let [file, lines] = match kind as u8 {
            BUILT_IN => [0, 0],
            _ => memory.stacked::<1, 2>(address.wrapping_add(php.function_file.into()))?,
        };
        Some(Self { name, class, file, first_line: lines as u32 })
    }

    /// It covers no address, as each request may compile a function anew, and free it at its end.
    #[inline(always)]
    pub fn key(&self, last: &mut Last, memory: &impl Words) -> Option<u64> {
        if self.class != 0 && last.class != self.class {
            let [name] = memory.words(self.class.wrapping_add(CLASS_NAME))?;
            // It is interned, and so has its own hash.
            let [hash] = memory.words(name.wrapping_add(STRING_HASH))?;
            (last.class_hash, last.class) = (hash, self.class);
        }
        if self.file != 0 && last.file != self.file {
            (last.file_hash, last.file) = (hash_of(self.file, memory)?, self.file);
        }
        let name_hash = if self.name == 0 { 0 } else { hash_of(self.name, memory)? };
        let if_any = |address: u64, hash: u64| if address == 0 { 0 } else { hash };
        let sum = mix(mix(0, name_hash), if_any(self.class, last.class_hash));
        Some(mix(sum, if_any(self.file, last.file_hash)))
    }

    /// For names that BPF cannot read, in pages of opcache's that this worker has yet to map. They
    /// stay where they are.
    #[inline(always)]
    pub fn key_by_addresses(&self) -> u64 {
        mix(mix(mix(1, self.name), self.class), self.file)
    }
}

impl Php {
    #[inline(always)]
    fn has_instruction(&self, function: u64, address: u64, memory: &impl Words) -> bool {
        let field = |offset: u32| memory.word(function.wrapping_add(offset.into()));
        let offset = address.wrapping_sub(field(self.function_instructions));
        offset.is_multiple_of(INSTRUCTION_BYTES)
            && offset / INSTRUCTION_BYTES < field(self.function_length) & 0xffff_ffff
    }
}

impl Interpreter for Php {
    const KIND: u64 = kind::PHP;

    type Cursor = Cursor;

    #[inline(always)]
    fn begin(
        &self,
        globals: u64,
        thread: &Thread,
        cursor: &mut Cursor,
        memory: &impl Words,
    ) -> Option<()> {
        [cursor.frame] = memory.words(globals.wrapping_add(self.globals_frame.into()))?;
        cursor.register = thread.registers.0[PHP_INSTRUCTION_REGISTER].max(1);
        Some(())
    }

    #[inline(always)]
    fn step(&self, cursor: &mut Cursor, memory: &mut impl Stacks) -> Option<Next> {
        if cursor.frame == 0 {
            return Some(Next::End);
        }
        let [mut instruction, _, _, address, _, how, caller] =
            memory.stacked::<0, 7>(cursor.frame)?;
        cursor.frame = caller;
        // A call from C puts in a frame with no function. With an object, it stands for the generators
        // that wait in `yield from`.
        if address == 0 {
            return Some(if how as u8 == OBJECT {
                Next::Frame(Frame::default())
            } else {
                Next::Again
            });
        }
        let function = Function::read(address, self, memory)?;
        let key =
            function.key(&mut cursor.last, memory).unwrap_or_else(|| function.key_by_addresses());
        let register = core::mem::take(&mut cursor.register);
        let mut frame = Frame { code: address, key, position: 0, fingerprint: function.first_line };
        if function.file == 0 {
            frame.code |= flag::BUILT_IN;
            // A fiber's oldest frame has no name. Its caller is on another stack.
            return Some(if function.name == 0 { Next::End } else { Next::Frame(frame) });
        }
        // The interpreter writes its place into the frame only before it calls out.
        if register != 0 {
            let is_own = |&candidate: &u64| self.has_instruction(address, candidate, memory);
            instruction = [register, instruction].into_iter().find(is_own).unwrap_or(0);
        }
        frame.code |= (how & CALLED_FROM_C) * (flag::ENTRY / CALLED_FROM_C);
        frame.position = memory.word(instruction.wrapping_add(INSTRUCTION_LINE)) as u32;
        Some(Next::Frame(frame))
    }
}
