//! CRuby's control frames, which lie in one array for each fiber, the newest lowest.

use bytemuck::{Pod, Zeroable};

use super::walk::{Frame, Interpreter, Next, Stacks, Thread, flag};
use crate::go::Words;
use crate::runtime::hash::{hash_tail, mix};
use crate::runtime::kind;

/// Bits of the word that an environment pointer points at.
mod environment {
    pub const IS_OUTERMOST: u64 = 0x2;
    pub const FINISH: u64 = 0x20;
    pub const KIND: u64 = 0x7fff_0001;
    pub const TOP: u64 = 0x4444_0001;
    pub const C_FUNCTION: u64 = 0x5555_0001;
    pub const C_BLOCK: u64 = 0x6666_0001;
    pub const DUMMY: u64 = 0x7999_0001;
}

/// Bits of an object's first word.
pub mod object {
    pub const TYPE: u64 = 0x1f;
    pub const CLASS: u64 = 2;
    pub const MODULE: u64 = 3;
    pub const STRING: u64 = 5;
    pub const ARRAY: u64 = 7;
    /// An array has its items in itself if this is set, and a string its text if it is not.
    pub const EMBEDDING: u64 = 1 << 13;
    /// A string whose text is in a program's file.
    pub const LITERAL: u64 = 1 << 30 | EMBEDDING;
    pub const INTERNAL_TYPE: u64 = 0xf01f;
    pub const SPECIAL_VARIABLES: u64 = 0x201a;
    pub const METHOD_ENTRY: u64 = 0x601a;
    pub const INSTRUCTIONS: u64 = 0x701a;
}

/// The low bits of a definition, for a method that is written with `def`.
pub const DEFINED_IN_RUBY: u64 = 0;
/// Where instructions point at their body, and where that has its path, two labels and first line.
pub const BODY: u64 = 16;
pub const LOCATION: u64 = 64;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Ruby {
    pub frame_bytes: u64,
    /// Where a thread points at the context of its running fiber.
    pub thread_context: u64,
    /// In 3.1, a short string has its length in its flags, and its text in the length's place.
    pub has_length_in_flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Cursor {
    frame: u64,
    end: u64,
    /// A block's method is in an outer environment. Until that is reached, this is the next to try.
    outer: u64,
    code: u64,
    position: u64,
    pub path: LastPath,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct LastPath {
    object: u64,
    hash: u64,
}

#[derive(Default)]
pub struct Text {
    pub address: u64,
    pub length: u64,
    is_literal: bool,
}

/// A method entry with its definition.
#[derive(Clone, Copy, Default)]
pub struct Method {
    pub owner: u64,
    pub kind: u64,
    pub instructions: u64,
    pub name_id: u64,
    /// No two definitions of a process share one.
    serial: u64,
}

impl Method {
    /// From the words of its entry.
    #[inline(always)]
    pub fn read([_, _, definition, _, owner]: [u64; 5], memory: &impl Words) -> Option<Self> {
        let [kind, instructions, _, _, name_id, serial] = memory.words(definition)?;
        Some(Self { owner, kind: kind & 0xf, instructions, name_id, serial })
    }
}

impl Ruby {
    #[inline(always)]
    pub fn text_of(&self, string: u64, memory: &impl Words) -> Option<Text> {
        let [flags, _, length, apart] = memory.words(string)?;
        (flags & object::TYPE == object::STRING).then_some(())?;
        let (address, length) =
            match (flags & object::EMBEDDING != 0, self.has_length_in_flags != 0) {
                (true, _) => (apart, length),
                (false, true) => (string.wrapping_add(16), flags >> 14 & 0x1f),
                (false, false) => (string.wrapping_add(24), length),
            };
        Some(Text { address, length, is_literal: flags & object::LITERAL == object::LITERAL })
    }

    /// A path is a string, or an array of the one that was given and the real one.
    #[inline(always)]
    pub fn given_path(path: u64, memory: &impl Words) -> u64 {
        let [flags, _, first, _, apart] = memory.words(path).unwrap_or_default();
        match (flags & object::TYPE, flags & object::EMBEDDING) {
            (object::ARRAY, 0) => memory.word(apart),
            (object::ARRAY, _) => first,
            _ => path,
        }
    }

    #[inline(always)]
    fn hash_string(&self, string: u64, memory: &impl Words) -> u64 {
        let Text { address, length, is_literal } = self.text_of(string, memory).unwrap_or_default();
        // A forked child has yet to map the file's page, and BPF cannot make it.
        if is_literal { address } else { hash_tail(address, length, memory).unwrap_or(0) }
    }

    /// A definition's serial number vouches for its own instructions. Those of a block, a class or a
    /// file have none, and the same pointers may lead to other names, so these are read.
    #[inline(always)]
    pub fn fingerprint(
        &self,
        instructions: u64,
        method: &Method,
        last: &mut LastPath,
        memory: &impl Words,
    ) -> Option<u32> {
        let mut sum = mix(mix(method.serial, method.owner), instructions);
        if instructions != 0 && instructions != method.instructions {
            let body = memory.word(instructions.wrapping_add(BODY));
            let [path, _, label, first_line] = memory.words(body.wrapping_add(LOCATION))?;
            if last.object != path {
                let hash = self.hash_string(Self::given_path(path, memory), memory);
                *last = LastPath { object: path, hash };
            }
            sum = mix(mix(mix(mix(sum, body), label), first_line), last.hash);
            if method.kind != DEFINED_IN_RUBY || method.owner == 0 {
                sum = mix(sum, self.hash_string(label, memory));
            }
        }
        Some((mix(sum, 0) >> 32) as u32)
    }
}

impl Interpreter for Ruby {
    const KIND: u64 = kind::RUBY;

    type Cursor = Cursor;

    #[inline(always)]
    fn is_state(&self, context: u64, _: u64, memory: &impl Words) -> bool {
        const MAX_STACK_WORDS: u64 = 1 << 28;
        // A thread and its context point at each other from the same place, so this tells which is which.
        let [stack, words, frame, _, _, _, thread] = memory.words(context).unwrap_or_default();
        words < MAX_STACK_WORDS
            && frame.wrapping_sub(stack) <= 8 * words
            && thread != 0
            && memory.word(thread.wrapping_add(self.thread_context)) == context
    }

    #[inline(always)]
    fn begin(
        &self,
        context: u64,
        _: &Thread,
        cursor: &mut Cursor,
        memory: &impl Words,
    ) -> Option<()> {
        let [stack, words, frame] = memory.words(context)?;
        (cursor.frame, cursor.end) = (frame, stack.wrapping_add(words.wrapping_mul(8)));
        (stack <= frame).then_some(())
    }

    #[inline(always)]
    fn step(&self, cursor: &mut Cursor, memory: &mut impl Stacks) -> Option<Next> {
        let mut at = core::mem::take(&mut cursor.outer);
        let is_own = at == 0;
        if is_own {
            if cursor.frame >= cursor.end {
                return Some(Next::End);
            }
            [cursor.position, _, cursor.code, _, at] = memory.stacked::<0, 5>(cursor.frame)?;
            cursor.frame = cursor.frame.wrapping_add(self.frame_bytes);
        }
        let [mut entry, outer, flags] = memory.stacked::<1, 3>(at.wrapping_sub(16))?;
        if is_own {
            match flags & environment::KIND {
                environment::C_BLOCK | environment::DUMMY => return Some(Next::Again),
                // An extension is being loaded, and no interpreter runs this frame.
                environment::TOP if cursor.position == 0 => return Some(Next::Again),
                environment::C_FUNCTION => (cursor.code, cursor.position) = (flag::BUILT_IN, 0),
                _ => {
                    cursor.code |=
                        (flags & environment::FINISH) * (flag::ENTRY / environment::FINISH)
                }
            }
        }
        let mut words: [u64; 5] = memory.words(entry).unwrap_or_default();
        if words[0] & object::INTERNAL_TYPE == object::SPECIAL_VARIABLES {
            entry = words[1];
            words = memory.words(entry).unwrap_or_default();
        }
        let instructions = cursor.code & !flag::ALL;
        let mut method = Method::default();
        if words[0] & object::INTERNAL_TYPE == object::METHOD_ENTRY {
            method = Method::read(words, memory)?;
        } else if flags & environment::IS_OUTERMOST == 0 {
            cursor.outer = outer & !3;
            return Some(Next::Again);
        }
        // A block in the block of `define_method` keeps the label that it was written with.
        if method.owner == 0 || (!is_own && method.kind != DEFINED_IN_RUBY) {
            (method, entry) = (Method::default(), instructions);
        }
        let fingerprint = self.fingerprint(instructions, &method, &mut cursor.path, memory)?;
        let position = cursor.position as u32;
        Some(Next::Frame(Frame { code: cursor.code, key: entry, position, fingerprint }))
    }
}
