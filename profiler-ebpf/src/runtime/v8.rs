//! What the V8 walker is told, and what it sends: one [`Top`], then the JavaScript [`Frame`]s, leaf
//! first.

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;

/// Of the instructions around an address, which tell its code from whatever takes its place.
pub const CODE_WORDS: usize = 8;
/// Of a SharedFunctionInfo, from its script to its number within that script.
pub const SHARED_WORDS: usize = 3;

pub const MAX_FRAME_BYTES: u64 = 8 << 20;
/// Under the frame pointer.
const FUNCTION_SLOT: u64 = 16;
pub const BYTECODE_OFFSET_SLOT: u64 = 40;

const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// Offsets from an object's tagged address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub function_shared: u64,
    pub shared_script: u64,
    pub script_id: u64,
}

/// Says what runs when the leaf has no frame of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Top {
    /// What would then be its return address.
    pub caller: u64,
    pub caller_hash: u32,
    pub leaf_hash: u32,
}

/// Packed, as a sample has few words for deep stacks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Frame(pub [u64; 3]);

impl Frame {
    #[inline(always)]
    pub fn new(pc: u64, code_hash: u32, shared: u64, identity: u64, bytecode_offset: u16) -> Self {
        Self([
            pc & ADDRESS_MASK | u64::from(bytecode_offset) << 48,
            shared & ADDRESS_MASK | identity << 48,
            identity >> 16 << 32 | u64::from(code_hash),
        ])
    }

    pub fn pc(self) -> u64 {
        self.0[0] & ADDRESS_MASK
    }

    pub fn code_hash(self) -> u32 {
        self.0[2] as u32
    }

    /// Where the function's SharedFunctionInfo was.
    pub fn shared(self) -> u64 {
        self.0[1] & ADDRESS_MASK
    }

    pub fn identity(self) -> u64 {
        self.0[2] >> 32 << 16 | self.0[1] >> 48
    }

    /// From the tagged address of the bytecode, or 0. Only an interpreted frame has a true one.
    pub fn bytecode_offset(self) -> u16 {
        (self.0[0] >> 48) as u16
    }
}

/// The return address of a leaf that has no frame of its own. `top` is of the stack.
#[inline(always)]
pub fn frameless_caller(registers: &Registers, top: impl FnOnce() -> [u64; 2]) -> u64 {
    if let Some(link) = registers.link() {
        return link;
    }
    // A prologue begins by saving the frame pointer.
    let [first, second] = top();
    if first == registers.0[Registers::BP] { second } else { first }
}

#[inline(always)]
fn is_object(word: u64) -> bool {
    word & 7 == 1
}

/// The function and the bytecode offset in the `slots` under the frame pointer of a frame of `size`.
#[inline(always)]
pub fn function_in(slots: [u64; 5], size: u64) -> Option<(u64, u16)> {
    let [offset, bytecode, _, function, context] = slots;
    // V8's other frames have a number in the place of the context.
    if size < FUNCTION_SLOT || !is_object(context) || !is_object(function) {
        return None;
    }
    // A small integer is the upper half of its word.
    let has_offset =
        size >= BYTECODE_OFFSET_SLOT && is_object(bytecode) && offset & !(0xffff << 32) == 0;
    Some((function, if has_offset { (offset >> 32) as u16 } else { 0 }))
}

/// The numbers of a function's script and of the function within it, 24 bits of each. They stay
/// the same when the function moves.
#[inline(always)]
pub fn identity(shared: [u64; SHARED_WORDS], script_id: u64) -> u64 {
    (script_id >> 32 & 0xff_ffff) << 24 | shared[2] >> 32 & 0xff_ffff
}

#[inline(always)]
pub fn code_window(pc: u64) -> u64 {
    pc.wrapping_sub(4 * CODE_WORDS as u64)
}

#[inline(always)]
pub fn code_hash(words: [u64; CODE_WORDS]) -> u32 {
    let mix =
        |hash: u64, word: &u64| (hash ^ hash >> 32 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (words.iter().fold(1, mix) >> 32) as u32
}
