//! LuaJIT's frames. The interpreter's native frame leads to the coroutine that it runs, on whose stack
//! each frame says how far below its caller's is.

use bytemuck::{Pod, Zeroable};

use super::walk::{Frame, Interpreter, Next, Stacks, Thread, flag};
use crate::arch::{LUA_FRAME_WORDS, LUA_REGISTERS, Registers};
use crate::go::Words;
use crate::rule::Rule;
use crate::runtime::hash::mix;
use crate::runtime::kind;

/// What a compiled trace may add to the interpreter's native frame.
pub const MAX_TRACE_BYTES: u64 = 1280;
const NATIVE_FRAME_BYTES: u64 = 8 * LUA_FRAME_WORDS[2] as u64;
/// Of native frames, between the newest and the interpreter's.
const MAX_SEARCHED_BYTES: u64 = 16 << 10;
pub const INTERPRETER_RULE: Rule =
    Rule::FromSp { cfa_offset: NATIVE_FRAME_BYTES as u32, bp_slot: 2 };
const MAX_STACK_BYTES: u64 = 8 << 20;

const COROUTINE_NATIVE_FRAME: u64 = 80;
const GLOBALS_MODE: u64 = 184;
const GLOBALS_MAIN_COROUTINE: u64 = 192;
const GLOBALS_TRACE_BASE: u64 = 376;
const INTERPRETING: u32 = u32::MAX;
/// A prototype's instructions follow it. It has its chunk's name, and then its lines.
pub const PROTOTYPE_BYTES: u64 = 104;
pub const PROTOTYPE_CHUNK: u64 = 64;

/// The top 17 bits of a value.
const FUNCTION: u64 = 0x1_fff7;
const COROUTINE: u64 = 0x1_fff9;
const ADDRESS_BITS: u32 = 47;

/// The low bits of a link. With none of the two lowest, it is the caller's instruction.
mod link {
    pub const FROM_C: u64 = 1;
    pub const FROM_METAMETHOD: u64 = 2;
    pub const MORE_ARGUMENTS: u64 = 3;
    pub const FROM_PROTECTED_C: u64 = 5;
    /// What such a frame has in the place of the code that goes on after a metamethod.
    pub const FFI_CALLBACK: u64 = 1;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Lua {
    /// The start and the end of its code.
    pub interpreter: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Cursor {
    /// The next that may be the interpreter's native frame, and the last.
    place: u64,
    last_place: u64,
    /// Of the next frame; 0 while a coroutine is searched for.
    base: u64,
    bottom: u64,
    instruction: u64,
    /// Until the first coroutine has been found. The first is the base if the interpreter was running.
    registers: [u64; 2],
    is_interpreting: u64,
    last: LastChunk,
}

/// A caller is often of the same chunk.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct LastChunk {
    name: u64,
    hash: u64,
}

/// Whether `words` are a native frame of the interpreter's at `place`, and its coroutine's newest.
#[inline(always)]
pub fn is_native_frame(place: u64, words: [u64; 5], memory: &impl Words) -> bool {
    let (coroutine, older) = (words[2], words[LUA_FRAME_WORDS[1]]);
    (older == 0 || older.wrapping_sub(place) < MAX_STACK_BYTES)
        && coroutine.is_multiple_of(8)
        && memory.word(coroutine.wrapping_add(COROUTINE_NATIVE_FRAME)) & !3 == place
}

/// A trace runs in the interpreter's frame, which is at `place`; 0 if none was found.
#[inline(always)]
pub fn rule_of_trace(sp: u64, place: u64) -> Rule {
    match place.wrapping_sub(sp) {
        own @ ..MAX_TRACE_BYTES => {
            Rule::FromSp { cfa_offset: (own + NATIVE_FRAME_BYTES) as u32, bp_slot: 2 }
        }
        _ => Rule::FramePointer,
    }
}

impl Lua {
    /// The interpreter has one rule for all of its code, but calls parts of that, as for `%`. It
    /// keeps its own frame aligned.
    #[inline(always)]
    pub fn rule_of_leaf(&self, leaf: &crate::rule::Cursor) -> Option<Rule> {
        let [start, end] = self.interpreter;
        (leaf.sp % 16 == 8 && (start..end).contains(&leaf.instruction()))
            .then_some(Rule::FromSp { cfa_offset: 8, bp_slot: 0 })
    }
}

/// A function is known by its chunk and its line. Each string has a serial number, and a hash.
#[inline(always)]
pub fn fingerprint(prototype: u64, last: &mut LastChunk, memory: &mut impl Stacks) -> Option<u32> {
    let [name, lines] = memory.stacked::<1, 2>(prototype.wrapping_add(PROTOTYPE_CHUNK))?;
    if last.name != name {
        let [serial, hash_and_length] = memory.words(name.wrapping_add(8))?;
        *last = LastChunk { name, hash: mix(mix(0, serial >> 32), hash_and_length) };
    }
    Some((mix(mix(last.hash, lines), 0) >> 32) as u32)
}

const HIDDEN: Frame = Frame { code: flag::HIDDEN, key: 0, position: 0, fingerprint: 0 };

impl Cursor {
    /// A frame's position counts the instructions before its next.
    #[inline(always)]
    fn frame_of(&mut self, function: u64, memory: &mut impl Stacks) -> Option<Frame> {
        let [header, _, _, first] = memory.words(function % (1 << ADDRESS_BITS) + 8)?;
        // One that is written in C has no name but that of its native frame.
        if (header >> 16) as u8 != 0 {
            return Some(HIDDEN);
        }
        let prototype = first.wrapping_sub(PROTOTYPE_BYTES) & !flag::ALL;
        let position = if self.instruction == 0 {
            0
        } else {
            (self.instruction.wrapping_sub(first) / 4) as u32
        };
        let fingerprint = fingerprint(prototype, &mut self.last, memory)?;
        Some(Frame { code: prototype, key: prototype, position, fingerprint })
    }

    /// Its first frame is hidden, and says where the native frame is.
    #[inline(always)]
    fn search(&mut self, memory: &mut impl Stacks) -> Option<Next> {
        let place = self.place;
        let Some(words) = memory.stacked::<1, 5>(place).filter(|_| place <= self.last_place) else {
            return Some(Next::End);
        };
        self.place = place.wrapping_add(16);
        if !is_native_frame(place, words, memory) {
            return Some(Next::Again);
        }
        let [globals, _, base, _, end, start] = memory.words(words[2].wrapping_add(16))?;
        (self.base, self.bottom, self.instruction) =
            (base, start.wrapping_add(16), words[LUA_FRAME_WORDS[0]]);
        // Only a coroutine that was resumed has another to look for. An older frame may say so.
        let is_resumed = memory.word(words[2].wrapping_add(COROUTINE_NATIVE_FRAME)) & 1 != 0
            || words[LUA_FRAME_WORDS[1]] != 0
                && memory.word(globals.wrapping_add(GLOBALS_MAIN_COROUTINE)) != words[2];
        self.last_place = if is_resumed { place.wrapping_add(MAX_SEARCHED_BYTES) } else { 0 };
        let [held, instruction] = core::mem::take(&mut self.registers);
        if held | instruction != 0 {
            let of_trace = memory.word(globals.wrapping_add(GLOBALS_TRACE_BASE));
            if of_trace != 0 {
                (self.base, self.instruction) = (of_trace, 0);
            } else if memory.word(globals.wrapping_add(GLOBALS_MODE)) as u32 == INTERPRETING
                && (start..end).contains(&held)
                && memory.word(held.wrapping_sub(16)) >> ADDRESS_BITS == FUNCTION
            {
                (self.base, self.instruction) = (held, instruction * self.is_interpreting);
            }
        }
        Some(Next::Frame(Frame { code: flag::HIDDEN | place, ..HIDDEN }))
    }
}

impl Interpreter for Lua {
    const KIND: u64 = kind::LUA;

    type Cursor = Cursor;

    #[inline(always)]
    fn begin(&self, _: u64, thread: &Thread, cursor: &mut Cursor, _: &impl Words) -> Option<()> {
        let (registers, [base, instruction, kept_base]) = (&thread.registers.0, LUA_REGISTERS);
        let is_interpreting =
            (self.interpreter[0]..self.interpreter[1]).contains(&registers[Registers::IP]);
        let held = match thread.like_luajit {
            _ if is_interpreting => registers[base],
            &[caller, kept] if (self.interpreter[0]..self.interpreter[1]).contains(&caller) => kept,
            _ => registers[kept_base],
        };
        (cursor.registers, cursor.is_interpreting) =
            ([held, registers[instruction] | 1], is_interpreting.into());
        cursor.place = registers[Registers::SP] & !15;
        cursor.last_place = cursor.place.wrapping_add(MAX_SEARCHED_BYTES);
        Some(())
    }

    #[inline(always)]
    fn step(&self, cursor: &mut Cursor, memory: &mut impl Stacks) -> Option<Next> {
        if cursor.base <= cursor.bottom {
            return cursor.search(memory);
        }
        let [continuation, saved, function, to_caller] =
            memory.stacked::<0, 4>(cursor.base.wrapping_sub(32))?;
        let is_callback =
            to_caller & 7 == link::FROM_METAMETHOD && continuation == link::FFI_CALLBACK;
        let is_entry =
            is_callback || matches!(to_caller & 7, link::FROM_C | link::FROM_PROTECTED_C);
        let mut frame = match function >> ADDRESS_BITS {
            FUNCTION if to_caller & 7 != link::MORE_ARGUMENTS => {
                cursor.frame_of(function, memory)?
            }
            FUNCTION | COROUTINE => HIDDEN,
            _ => return None,
        };
        let (distance, caller_instruction) = match to_caller & 7 {
            0 | 4 => {
                // The same read mostly has the caller's prototype too.
                let address = to_caller.wrapping_sub(4);
                let [pair] = memory.stacked::<1, 1>(address & !7)?;
                let call = pair >> (8 * (address & 4));
                (16 + 8 * (call >> 8 & 0xff), to_caller)
            }
            link::FROM_METAMETHOD if !is_callback => (to_caller & !7, saved),
            link::MORE_ARGUMENTS => (to_caller & !7, cursor.instruction),
            _ => (to_caller & !7, 0),
        };
        cursor.base = cursor
            .base
            .checked_sub(distance)
            .filter(|&base| distance != 0 && base >= cursor.bottom)?;
        cursor.instruction = caller_instruction;
        frame.code |= if is_entry { flag::ENTRY } else { 0 };
        Some(if frame.code == flag::HIDDEN { Next::Again } else { Next::Frame(frame) })
    }
}
