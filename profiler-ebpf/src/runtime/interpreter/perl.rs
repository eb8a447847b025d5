//! Perl's contexts: calls, loops and blocks, in a list of arrays.

use bytemuck::{Pod, Zeroable};

use super::walk::{Frame, Interpreter, Next, Stacks, Thread, flag};
use crate::go::Words;
use crate::runtime::hash::mix;
use crate::runtime::kind;

const CONTEXT_BYTES: u64 = 104;

/// Bits of a context's first byte.
mod context {
    pub const TYPE: u64 = 0xf;
    pub const SORT_BLOCK: u64 = 0;
    pub const BLOCK: u64 = 2;
    pub const SUB: u64 = 9;
    pub const EVAL: u64 = 11;
    pub const DEFERRED_BLOCK: u64 = 13;
    /// Of an `eval`: it has a block, and no text or file.
    pub const HAS_BLOCK: u64 = 0xc0;
    /// Of a sub: it is entered again, for code in a pattern.
    pub const IS_REPEATED: u64 = 0x80;
}

/// Values of [`Frame::code`] that are no address.
pub const MAIN: u64 = 1;
pub const EVAL: u64 = 2;
/// Where a sub's body has its glob, or its bare name if [`IS_NAMED`] is among its flags.
pub const SUB_NAME: u64 = 56;
const IS_NAMED: u64 = 0x8000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Perl {
    /// From the state: the running statement, and the newest array of contexts.
    pub state_statement: u64,
    pub state_stack: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Cursor {
    /// What the next frame is running.
    statement: u64,
    contexts: u64,
    /// How many of `contexts` are unread.
    left: u64,
    older_stack: u64,
    has_frames: u64,
    was_entry: u64,
}

/// What `nextstate` knows of its place in the source.
#[derive(Clone, Copy, Default)]
pub struct Statement {
    /// Its text, or a glob with that name in a build without threads; 0 if it is not known.
    pub file: u64,
    pub line: u32,
    /// The compiler counts on from one scope to the next, so later code has another.
    sequence: u64,
}

impl Statement {
    #[inline(always)]
    pub fn read(address: u64, memory: &impl Words) -> Self {
        match memory.words(address.wrapping_add(16)) {
            Some([1..=u64::MAX, _, line, _, file, sequence]) => {
                Self { file, line: (line >> 32) as u32, sequence }
            }
            // The compiler's own stands for one file after another.
            _ => Self::default(),
        }
    }

    /// `name` is what [`SUB_NAME`] holds.
    #[inline(always)]
    pub fn fingerprint(&self, code: u64, name: u64) -> u32 {
        (mix(mix(mix(mix(self.sequence, self.file), code), name), 0) >> 32) as u32
    }
}

impl Interpreter for Perl {
    const KIND: u64 = kind::PERL;

    type Cursor = Cursor;

    #[inline(always)]
    fn is_state(&self, state: u64, _: u64, memory: &impl Words) -> bool {
        let place = state.wrapping_add(self.state_stack).wrapping_sub(8);
        let [values, stack] = memory.words(place).unwrap_or_default();
        values != 0 && values != stack && memory.word(stack) == values
    }

    #[inline(always)]
    fn begin(
        &self,
        state: u64,
        _: &Thread,
        cursor: &mut Cursor,
        memory: &impl Words,
    ) -> Option<()> {
        [cursor.statement] = memory.words(state.wrapping_add(self.state_statement))?;
        [cursor.older_stack] = memory.words(state.wrapping_add(self.state_stack))?;
        Some(())
    }

    #[inline(always)]
    fn step(&self, cursor: &mut Cursor, memory: &mut impl Stacks) -> Option<Next> {
        if cursor.left == 0 {
            if cursor.older_stack == 0 {
                return Some(Next::End);
            }
            let newest;
            [_, cursor.contexts, cursor.older_stack, _, newest] =
                memory.words(cursor.older_stack)?;
            (cursor.left, cursor.was_entry) = ((newest as u32).wrapping_add(1).into(), 0);
            return Some(Next::Again);
        }
        cursor.left -= 1;
        let address = cursor.contexts.wrapping_add(cursor.left.wrapping_mul(CONTEXT_BYTES));
        let [kind, _, caller] = memory.stacked::<0, 3>(address)?;
        let follows_entry = core::mem::take(&mut cursor.was_entry) != 0;
        let hidden = Next::Frame(Frame { code: flag::HIDDEN | flag::ENTRY, ..Frame::default() });
        let (mut code, mut name, mut flags) = (MAIN, 0, flag::ENTRY);
        match kind & context::TYPE {
            // A call that ends such a block has nothing to return to either.
            context::SORT_BLOCK | context::DEFERRED_BLOCK if !follows_entry => return Some(hidden),
            context::SUB if kind & context::IS_REPEATED != 0 => return Some(hidden),
            context::BLOCK if cursor.left == 0 && cursor.older_stack == 0 => {}
            context::EVAL if kind & context::HAS_BLOCK != 0 => return Some(Next::Again),
            context::SUB | context::EVAL => {
                let [return_to, _, _, sub, depth] =
                    memory.stacked::<0, 5>(address.wrapping_add(48))?;
                (code, flags) = (EVAL, if return_to == 0 { flag::ENTRY } else { 0 });
                cursor.was_entry = flags;
                if kind & context::TYPE == context::SUB {
                    // Until its first statement, the file is still its caller's. At its end it has no sub.
                    if cursor.has_frames == 0
                        && (sub == 0 || (cursor.statement == caller && depth as u32 == 0))
                    {
                        cursor.statement = caller;
                        return Some(if flags == 0 { Next::Again } else { hidden });
                    }
                    let [own_name, .., of_sub]: [u64; 5] =
                        memory.words(memory.word(sub).wrapping_add(SUB_NAME))?;
                    // A closure is soon freed, and its glob stays.
                    (code, name) =
                        if of_sub >> 32 & IS_NAMED != 0 { (sub, own_name) } else { (own_name, 0) };
                }
            }
            _ => return Some(Next::Again),
        }
        let key = core::mem::replace(&mut cursor.statement, caller);
        let statement = Statement::read(key, memory);
        cursor.has_frames = 1;
        let fingerprint = statement.fingerprint(code, name);
        Some(Next::Frame(Frame { code: code | flags, key, position: statement.line, fingerprint }))
    }
}
