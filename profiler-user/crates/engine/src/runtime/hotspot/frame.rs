//! A frame's registers, and the ways from one frame to its caller's.

use iced_x86::Register;
use model::StackMemory;

use crate::arch::{BP, SP};

/// DWARF numbers. The interpreter holds a return address in `rax` while it builds a frame.
pub const RAX: u8 = 0;
/// The method that is being entered.
pub const RBX: u8 = 3;
/// The caller's stack pointer at an interpreted method's entry, and then the running bytecode.
pub const R13: u8 = 13;

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub pc: u64,
    /// Otherwise `pc` is a return address.
    pub is_interrupted: bool,
    pub sp: u64,
    pub bp: u64,
    /// By DWARF number.
    registers: &'a [Option<u64>],
    pub stack: &'a StackMemory,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
    /// Only a stub keeps these, for the interpreter's intrinsics, which call it with no frame.
    pub rbx: Option<u64>,
    pub r13: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    BeyondSnapshot,
    Unsure,
}

/// A word on the stack, by its distance from a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    FromSp(i64),
    FromBp(i64),
}

impl Slot {
    pub fn plus(self, bytes: i64) -> Self {
        match self {
            Self::FromSp(offset) => Self::FromSp(offset.wrapping_add(bytes)),
            Self::FromBp(offset) => Self::FromBp(offset.wrapping_add(bytes)),
        }
    }
}

/// Where a frame keeps what its caller needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub return_address: Slot,
    /// Absent while the register holds the caller's value.
    pub saved_bp: Option<Slot>,
}

impl Shape {
    pub const FRAMELESS: Self = Self { return_address: Slot::FromSp(0), saved_bp: None };
    pub const CHAINED: Self =
        Self { return_address: Slot::FromBp(8), saved_bp: Some(Slot::FromBp(0)) };

    /// Compiled code always saves `rbp` under the return address, whatever it then keeps in it.
    pub fn whole(frame_bytes: u64) -> Self {
        let top = Slot::FromSp(frame_bytes.cast_signed());
        Self { return_address: top.plus(-8), saved_bp: Some(top.plus(-16)) }
    }
}

impl<'a> Frame<'a> {
    pub fn new(
        pc: u64,
        is_interrupted: bool,
        registers: &'a [Option<u64>],
        stack: &'a StackMemory,
    ) -> Option<Self> {
        let (sp, bp) = (registers[usize::from(SP)]?, registers[usize::from(BP)]?);
        Some(Self { pc, is_interrupted, sp, bp, registers, stack })
    }

    pub fn register(&self, number: u8) -> Result<u64, Stuck> {
        self.registers.get(usize::from(number)).copied().flatten().ok_or(Stuck::Unsure)
    }

    /// An address inside the running instruction.
    pub fn instruction(&self) -> u64 {
        self.pc.wrapping_sub((!self.is_interrupted).into())
    }

    pub fn address(&self, slot: Slot) -> u64 {
        match slot {
            Slot::FromSp(offset) => self.sp.wrapping_add_signed(offset),
            Slot::FromBp(offset) => self.bp.wrapping_add_signed(offset),
        }
    }

    /// What lies under the stack pointer is left over from earlier calls.
    pub fn load(&self, slot: Slot) -> Result<u64, Stuck> {
        const MAX_FRAME_BYTES: u64 = 2 << 20;
        let address = self.address(slot);
        if address.wrapping_sub(self.sp) > MAX_FRAME_BYTES {
            return Err(Stuck::Unsure);
        }
        self.stack.word(address).ok_or(Stuck::BeyondSnapshot)
    }

    pub fn caller(&self, shape: Shape) -> Result<Caller, Stuck> {
        Ok(Caller {
            pc: self.load(shape.return_address)?,
            sp: self.address(shape.return_address.plus(8)),
            bp: shape.saved_bp.map_or(Ok(self.bp), |slot| self.load(slot))?,
            ..Caller::default()
        })
    }
}

/// Of a whole general register.
pub fn dwarf_number(register: Register) -> Option<u8> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    if register.is_gpr64() { BY_ENCODING.get(register.number()).copied() } else { None }
}
