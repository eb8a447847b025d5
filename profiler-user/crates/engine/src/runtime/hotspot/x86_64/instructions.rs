//! Reads a frame's shape from the instructions around it, where the JVM records none: in
//! prologues, epilogues and adapters.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::runtime::hotspot::frame::{Shape, Slot};
use crate::runtime::hotspot::machine::MAX_PUSHED_BYTES;
use crate::runtime::hotspot::machine_code::MachineCode;

/// DWARF numbers. The interpreter holds a return address in `rax` while it builds a frame.
pub const RAX: u8 = 0;
/// The method that is being entered.
pub const RBX: u8 = 3;
/// The caller's stack pointer at an interpreted method's entry, and then the running bytecode.
pub const R13: u8 = 13;

pub const FRAMELESS: Shape = Shape { return_address: Slot::FromSp(0), saved_bp: None };

const MAX_INSTRUCTION_BYTES: u64 = 15;
/// With a check of the class's initialization and a touch of each page of a large frame.
const MAX_PROLOGUE_BYTES: u64 = 192;
const MAX_EPILOGUE_INSTRUCTIONS: usize = 8;
/// A barrier of the collector in one saves every register.
const MAX_ADAPTER_INSTRUCTIONS: usize = 512;
const MAX_DETOUR_INSTRUCTIONS: usize = 128;
const MAX_LIFTED_INSTRUCTIONS: usize = 5;

/// The instructions of one blob.
pub struct Instructions<'c, 'a>(pub &'c mut MachineCode<'a>);

impl Instructions<'_, '_> {
    pub fn at(&mut self, address: u64) -> Option<Instruction> {
        let bytes = self.0.bytes(address, MAX_INSTRUCTION_BYTES)?;
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }

    /// In address order, whatever they do.
    pub fn from(&mut self, mut address: u64) -> impl Iterator<Item = Instruction> {
        std::iter::from_fn(move || self.at(address).inspect(|this| address = this.next_ip()))
    }

    pub fn follows_a_call(&mut self, address: u64) -> bool {
        const CALL_LENGTHS: [u64; 5] = [7, 6, 5, 3, 2];
        CALL_LENGTHS
            .iter()
            .filter_map(|&length| self.at(address.checked_sub(length)?))
            .any(|call| call.mnemonic() == Mnemonic::Call && call.next_ip() == address)
    }

    /// The entry of a method that may no longer be entered is overwritten with a jump. What the
    /// first instructions had done to the stack is then lost.
    pub fn in_overwritten_prologue(&mut self, entry: u64, pc: u64) -> bool {
        const USUAL_PROLOGUE_BYTES: u64 = 12;
        (1..USUAL_PROLOGUE_BYTES).contains(&pc.wrapping_sub(entry))
            && self.at(entry).is_some_and(|first| first.mnemonic() == Mnemonic::Jmp)
    }

    /// The shape at `pc`, if the code from `entry` has not finished its frame by then.
    pub fn in_prologue(&mut self, entry: u64, pc: u64, frame_bytes: u64) -> Option<Shape> {
        (pc.checked_sub(entry)? < MAX_PROLOGUE_BYTES).then_some(())?;
        let (mut depth, mut has_saved_bp) = (0i64, false);
        for this in self.from(entry) {
            if has_saved_bp && depth + 8 >= frame_bytes.cast_signed() {
                return None;
            }
            if this.ip() >= pc {
                let return_address = Slot::FromSp(depth);
                let saved_bp = has_saved_bp.then(|| return_address.plus(-8));
                return Some(Shape { return_address, saved_bp });
            }
            if this.ip() == entry && this.mnemonic() == Mnemonic::Jmp {
                return None;
            }
            depth -= stack_change(&this)?;
            has_saved_bp |= is(&this, Mnemonic::Push, Register::RBP)
                || (this.memory_base() == Register::RSP && this.op1_register() == Register::RBP);
        }
        None
    }

    /// The shape at `pc`, if the method has begun to take its frame down.
    pub fn in_epilogue(&mut self, pc: u64) -> Option<Shape> {
        let mut state = State::START;
        for this in self.from(pc).take(MAX_EPILOGUE_INSTRUCTIONS) {
            match this.flow_control() {
                FlowControl::Return => return state.shape(),
                // As a method that throws leaves.
                FlowControl::UnconditionalBranch if state.saved_bp.is_some() => {
                    return state.shape();
                }
                FlowControl::Next | FlowControl::ConditionalBranch => state.run(&this),
                _ => return None,
            }
        }
        None
    }

    /// Whether it is about to jump to a stub, which it does both with its frame and without.
    pub fn is_about_to_leave(&mut self, pc: u64) -> bool {
        let turn = self
            .from(pc)
            .take(MAX_EPILOGUE_INSTRUCTIONS)
            .find(|it| it.flow_control() != FlowControl::Next);
        turn.is_some_and(|it| it.is_jmp_near() && !self.0.contains(it.near_branch_target()))
    }

    pub fn popped_before_jump_back(&mut self, pc: u64) -> Option<u64> {
        let (mut popped, mut target) = (0, None);
        for this in self.from(pc).take(MAX_DETOUR_INSTRUCTIONS) {
            match this.flow_control() {
                FlowControl::Next => popped += stack_change(&this)?,
                FlowControl::Call | FlowControl::IndirectCall => {}
                FlowControl::UnconditionalBranch => {
                    target = Some(this.near_branch_target());
                    break;
                }
                _ => return None,
            }
        }
        target.filter(|&target| target < pc && self.0.contains(target))?;
        popped.try_into().ok().filter(|&popped| popped <= MAX_PUSHED_BYTES)
    }

    /// While an adapter moves the stack pointer, it holds the return address in `rax`.
    pub fn has_yet_to_store_return_address(&mut self, pc: u64) -> bool {
        let is_at_sp = |this: &Instruction| {
            this.memory_base() == Register::RSP && this.memory_displacement64() == 0
        };
        let stores = |this: &Instruction| {
            is(this, Mnemonic::Push, Register::RAX)
                || (is_at_sp(this) && this.op1_register() == Register::RAX)
        };
        self.from(pc)
            .take(MAX_LIFTED_INSTRUCTIONS)
            .take_while(|this| this.flow_control() == FlowControl::Next)
            .find(|this| stores(this) || this.op0_register() == Register::RAX)
            .is_some_and(|this| stores(&this))
    }

    /// An adapter into the interpreter notes its caller's stack pointer in `r13`, then moves its own.
    pub fn has_yet_to_note_sp(&mut self, pc: u64) -> bool {
        self.from(pc)
            .take(MAX_ADAPTER_INSTRUCTIONS)
            .take_while(|this| this.flow_control() != FlowControl::IndirectBranch)
            .any(|this| {
                is(&this, Mnemonic::Lea, Register::R13)
                    || is_move(&this, Register::R13, Register::RSP)
            })
    }
}

/// What the instructions so far have done to the stack.
#[derive(Clone, Copy)]
struct State {
    sp: Option<Slot>,
    /// Where `rbp` points.
    bp: Option<Slot>,
    /// Where `rbp` pointed when it was pushed.
    pushed_bp: Option<Option<Slot>>,
    saved_bp: Option<Slot>,
}

impl State {
    const START: Self = Self {
        sp: Some(Slot::FromSp(0)),
        bp: Some(Slot::FromBp(0)),
        pushed_bp: None,
        saved_bp: None,
    };

    fn run(&mut self, this: &Instruction) {
        if this.mnemonic() == Mnemonic::Leave {
            self.sp = self.bp;
            self.pop_bp();
        } else if is(this, Mnemonic::Pop, Register::RBP) {
            self.pop_bp();
        } else if is_move(this, Register::RBP, Register::RSP) {
            self.bp = self.sp;
        } else if is_move(this, Register::RSP, Register::RBP) {
            self.sp = self.bp;
        } else if is(this, Mnemonic::Lea, Register::RSP) && this.memory_base() == Register::RBP {
            self.sp = self.bp.map(|bp| bp.plus(this.memory_displacement64().cast_signed()));
        } else {
            if is(this, Mnemonic::Push, Register::RBP) {
                self.pushed_bp = Some(self.bp);
            }
            self.sp = self.sp.zip(stack_change(this)).map(|(sp, change)| sp.plus(change));
        }
    }

    fn pop_bp(&mut self) {
        match self.pushed_bp.take() {
            Some(bp) => self.bp = bp,
            None => (self.saved_bp, self.bp) = (self.sp, None),
        }
        self.sp = self.sp.map(|sp| sp.plus(8));
    }

    fn shape(self) -> Option<Shape> {
        Some(Shape { return_address: self.sp?, saved_bp: self.saved_bp })
    }
}

/// Whether it has that mnemonic, and that register as its first operand.
pub fn is(this: &Instruction, mnemonic: Mnemonic, first: Register) -> bool {
    this.mnemonic() == mnemonic && this.op0_register() == first
}

fn is_move(this: &Instruction, to: Register, from: Register) -> bool {
    is(this, Mnemonic::Mov, to) && this.op1_register() == from
}

/// Of a whole general register.
pub fn dwarf_number(register: Register) -> Option<u8> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    if register.is_gpr64() { BY_ENCODING.get(register.number()).copied() } else { None }
}

/// What it adds to the stack pointer, if that is a constant.
fn stack_change(this: &Instruction) -> Option<i64> {
    if this.op0_register() != Register::RSP {
        return Some(this.stack_pointer_increment().into());
    }
    let is_constant = matches!(this.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    match this.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        Mnemonic::Add if is_constant => Some(this.immediate(1).cast_signed()),
        Mnemonic::Sub if is_constant => Some(-this.immediate(1).cast_signed()),
        Mnemonic::Lea
            if (this.memory_base(), this.memory_index()) == (Register::RSP, Register::None) =>
        {
            Some(this.memory_displacement64().cast_signed())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    use crate::runtime::hotspot::machine_code::tests::{START, with_code};

    #[test]
    fn each_instruction_of_a_method_has_its_own_shape() {
        let (pushed, whole) = (Shape::whole(16), Shape::whole(48));
        let method: [(&[u8], Shape); 9] = [
            (b"\x89\x84\x24\x00\xc0\xfe\xff", FRAMELESS), // mov [rsp-0x14000], eax
            (b"\x55", FRAMELESS),                         // push rbp
            (b"\x48\x83\xec\x20", pushed),                // sub rsp, 32
            (b"\xff\xd0", whole),                         // call rax
            (b"\x48\x83\xc4\x20", whole),                 // add rsp, 32
            (b"\x5d", pushed),                            // pop rbp
            (b"\x49\x3b\x67\x20", FRAMELESS),             // cmp rsp, [r15+32]
            (b"\x77\x01", FRAMELESS),                     // ja
            (b"\xc3", FRAMELESS),                         // ret
        ];
        with_code(&method.map(|(bytes, _)| bytes).concat(), |code| {
            let (mut code, mut pc) = (Instructions(code), START);
            for (bytes, expected) in method {
                let shape = code.in_prologue(START, pc, 48).or_else(|| code.in_epilogue(pc));
                assert_eq!(shape.unwrap_or(whole), expected, "{pc:#x}");
                pc += bytes.len() as u64;
            }
        });
    }

    #[test]
    fn a_barrier_s_detour_has_pushed_what_it_has_yet_to_pop() {
        let detour: [(&[u8], u64); 7] = [
            (b"\x90", 0),              // the method's own code
            (b"\x50", 0),              // push rax
            (b"\x48\x83\xec\x18", 8),  // sub rsp, 24
            (b"\xff\xd0", 32),         // call rax
            (b"\x48\x83\xc4\x18", 32), // add rsp, 24
            (b"\x58", 8),              // pop rax
            (b"\xeb\xf1", 0),          // jmp back
        ];
        with_code(&detour.map(|(bytes, _)| bytes).concat(), |code| {
            let mut pc = START;
            for (bytes, expected) in detour {
                assert_eq!(Instructions(code).popped_before_jump_back(pc).unwrap_or(0), expected);
                pc += bytes.len() as u64;
            }
        });
    }

    proptest! {
        /// `with_code` panics at a read outside the blob.
        #[test]
        fn any_bytes_are_read_only_within_their_blob(bytes: Vec<u8>, offset in 0..100u64) {
            let pc = START + offset;
            with_code(&bytes, |code| {
                let mut code = Instructions(code);
                code.in_prologue(START, pc, 64);
                code.in_epilogue(pc);
                code.popped_before_jump_back(pc);
                code.has_yet_to_note_sp(pc);
                code.has_yet_to_store_return_address(pc);
                code.in_overwritten_prologue(START, pc);
                code.follows_a_call(pc);
                assert!(code.at(pc).is_none_or(|this| this.next_ip() <= START + bytes.len() as u64));
            });
        }
    }
}
