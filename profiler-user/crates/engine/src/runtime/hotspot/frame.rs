//! A frame's registers, and the ways from one frame to its caller's.

use model::StackMemory;

use crate::arch::Abi;

/// Of an interpreted frame, in words from its frame pointer.
pub const SENDER_SP_SLOT: i64 = -1;
pub const METHOD_SLOT: i64 = -3;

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
    /// Registers by number. Only a stub keeps any, for the interpreter's intrinsics, which call it
    /// with no frame.
    pub kept: [Option<(u8, u64)>; 2],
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
    pub const CHAINED: Self =
        Self { return_address: Slot::FromBp(8), saved_bp: Some(Slot::FromBp(0)) };

    /// Compiled code always saves the frame pointer under the return address, whatever it then keeps in it.
    pub fn whole(frame_bytes: u64) -> Self {
        let top = Slot::FromSp(frame_bytes.cast_signed());
        Self { return_address: top.plus(-8), saved_bp: Some(top.plus(-16)) }
    }
}

impl<'a> Frame<'a> {
    pub fn new(
        abi: &Abi,
        pc: u64,
        is_interrupted: bool,
        registers: &'a [Option<u64>],
        stack: &'a StackMemory,
    ) -> Option<Self> {
        let (sp, bp) = (registers[usize::from(abi.sp)]?, registers[usize::from(abi.bp)]?);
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
