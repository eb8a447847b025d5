//! Finds a stub's caller by running the stub to its end, on a copy of the sample's registers.
//!
//! Stubs are written by hand. They align the stack, and keep its old pointer in any register or
//! slot, so only their own way out tells where the return address is.

use foldhash::HashSet;
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::instructions::{Instructions, R13, RBX, dwarf_number};
use crate::arch::{BP, CALLEE_SAVED, SP};
use crate::runtime::hotspot::frame::{Caller, Frame, Stuck};
use crate::runtime::hotspot::machine_code::MachineCode;
use crate::runtime::hotspot::trial_stack::{TrialStack, UNKNOWN, Value};

/// Ciphers and hashes are unrolled.
const MAX_INSTRUCTIONS: usize = 8192;
const REGISTERS: u8 = 16;

/// Any path will do, as all leave the stack as they found it.
pub fn caller(frame: Frame, code: &mut MachineCode) -> Result<Caller, Stuck> {
    let (mut paths, mut seen) = (vec![(frame.pc, Machine::at(frame))], HashSet::default());
    let mut effects = InstructionInfoFactory::new();
    while let Some((mut address, mut machine)) = paths.pop() {
        while seen.len() < MAX_INSTRUCTIONS && machine.stack.has_room() {
            if !code.contains(address) {
                return machine.caller();
            }
            let Some(this) = seen.insert(address).then(|| Instructions(code).at(address)).flatten()
            else {
                break;
            };
            address = this.next_ip();
            match this.flow_control() {
                FlowControl::IndirectBranch if machine.popped == Some(this.op0_register()) => {
                    return machine.caller_at(machine.get(this.op0_register())?);
                }
                FlowControl::Return | FlowControl::IndirectBranch => return machine.caller(),
                FlowControl::UnconditionalBranch => address = this.near_branch_target(),
                FlowControl::ConditionalBranch => {
                    paths.push((this.near_branch_target(), machine.clone()))
                }
                FlowControl::Call | FlowControl::IndirectCall => machine.call(),
                FlowControl::Next if this.mnemonic() != Mnemonic::Hlt => {
                    machine.run(&this, &mut effects)
                }
                _ => break,
            }
        }
    }
    Err(Stuck::Unsure)
}

/// Follows whole words through registers and the stack. Any other result is unknown.
#[derive(Clone)]
struct Machine<'a> {
    stack: TrialStack<'a>,
    /// By DWARF number.
    registers: [Value; REGISTERS as usize],
    /// The interpreter returns by a jump to what it last popped.
    popped: Option<Register>,
}

impl<'a> Machine<'a> {
    fn at(frame: Frame<'a>) -> Self {
        let registers = std::array::from_fn(|number| frame.register(number as u8));
        Self { stack: TrialStack::of(frame), registers, popped: None }
    }

    fn caller(mut self) -> Result<Caller, Stuck> {
        let pc = self.pop()?;
        self.caller_at(pc)
    }

    fn caller_at(&self, pc: u64) -> Result<Caller, Stuck> {
        // Compiled callers have no use for it, and an interpreted one fails its check.
        let bp = self.get(Register::RBP).unwrap_or(0);
        let kept =
            [RBX, R13].map(|number| Some((number, self.registers[usize::from(number)].ok()?)));
        Ok(Caller { pc, sp: self.get(Register::RSP)?, bp, kept })
    }

    fn call(&mut self) {
        for number in (0..REGISTERS).filter(|it| *it != SP && !CALLEE_SAVED.contains(it)) {
            self.registers[usize::from(number)] = UNKNOWN;
        }
    }

    fn run(&mut self, this: &Instruction, effects: &mut InstructionInfoFactory) {
        let (target, is_whole) = (this.op0_register(), this.op0_register().is_gpr64());
        let combined = |operation: fn(u64, u64) -> u64| {
            Ok(operation(self.operand(this, 0)?, self.operand(this, 1)?))
        };
        match this.mnemonic() {
            Mnemonic::Mov if is_whole => self.set(target, self.operand(this, 1)),
            Mnemonic::Mov if this.op0_kind() == OpKind::Memory && moves_a_word(this) => {
                self.stack.store(self.address(this), self.operand(this, 1))
            }
            Mnemonic::Lea if is_whole => self.set(target, self.address(this)),
            Mnemonic::Add if is_whole => self.set(target, combined(u64::wrapping_add)),
            Mnemonic::Sub if is_whole => self.set(target, combined(u64::wrapping_sub)),
            Mnemonic::And if is_whole => self.set(target, combined(|one, other| one & other)),
            Mnemonic::Push if this.stack_pointer_increment() == -8 => {
                let value = self.operand(this, 0);
                self.move_sp(-8);
                self.stack.store(self.get(Register::RSP), value);
            }
            Mnemonic::Pop if is_whole => {
                let value = self.pop();
                self.set(target, value);
                self.popped = Some(target);
            }
            Mnemonic::Leave => {
                self.set(Register::RSP, self.get(Register::RBP));
                self.registers[usize::from(BP)] = self.pop();
            }
            _ if this.is_stack_instruction() => self.move_sp(this.stack_pointer_increment()),
            _ => {
                for used in effects.info(this).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        self.set(used.register().full_register(), UNKNOWN);
                    }
                }
            }
        }
    }

    fn get(&self, register: Register) -> Value {
        dwarf_number(register).map_or(UNKNOWN, |number| self.registers[usize::from(number)])
    }

    fn set(&mut self, register: Register, value: Value) {
        self.popped.take_if(|popped| *popped == register);
        if let Some(number) = dwarf_number(register) {
            self.registers[usize::from(number)] = value;
        }
    }

    fn move_sp(&mut self, bytes: i32) {
        let moved = self.get(Register::RSP).map(|sp| sp.wrapping_add_signed(bytes.into()));
        self.set(Register::RSP, moved);
    }

    fn pop(&mut self) -> Value {
        let value = self.stack.load(self.get(Register::RSP));
        self.move_sp(8);
        value
    }

    fn operand(&self, this: &Instruction, index: u32) -> Value {
        match this.op_kind(index) {
            OpKind::Register => self.get(this.op_register(index)),
            OpKind::Memory => self.stack.load(self.address(this)),
            _ => this.try_immediate(index).or(UNKNOWN),
        }
    }

    /// Only those that can lie in the stack: a register and a distance.
    fn address(&self, this: &Instruction) -> Value {
        if this.memory_index() != Register::None {
            return UNKNOWN;
        }
        Ok(self.get(this.memory_base())?.wrapping_add(this.memory_displacement64()))
    }
}

fn moves_a_word(this: &Instruction) -> bool {
    this.memory_size().size() == 8
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arch::Processor;
    use crate::runtime::hotspot::machine_code::tests::{START, with_code};
    use model::StackMemory;
    use pilotlight_ebpf::x86_64::X86_64;

    const CALLER: (u64, u64, u64) = (0xca11, 0x9000, 0xbbbb);

    fn caller_at(
        bytes: &[u8],
        offset: u64,
        sp: u64,
        bp: u64,
        words: &[(u64, u64)],
    ) -> Option<(u64, u64, u64)> {
        let mut page = vec![0; 4096];
        for (address, word) in words {
            page[(address - 0x8000) as usize..][..8].copy_from_slice(&word.to_le_bytes());
        }
        let (mut stack, mut registers) = (StackMemory::default(), [None; 33]);
        stack.push(0x8000, page);
        (registers[usize::from(SP)], registers[usize::from(BP)]) = (Some(sp), Some(bp));
        let frame = Frame::new(X86_64.abi(), START + offset, true, &registers, &stack)?;
        let found = with_code(bytes, |code| caller(frame, code)).ok()?;
        Some((found.pc, found.sp, found.bp))
    }

    #[test]
    fn a_stub_that_aligns_its_stack_and_spoils_rbp_has_its_caller_at_each_instruction() {
        // Each with `rsp` and `rbp` before it.
        let stub: [(&[u8], u64, u64); 10] = [
            (b"\x55", 0x8ff8, 0xbbbb),                 // push rbp
            (b"\x48\x8b\xec", 0x8ff0, 0xbbbb),         // mov rbp, rsp
            (b"\x48\x83\xec\x48", 0x8ff0, 0x8ff0),     // sub rsp, 72
            (b"\x48\x83\xe4\xe0", 0x8fa8, 0x8ff0),     // and rsp, -32
            (b"\x48\x89\x6c\x24\x20", 0x8fa0, 0x8ff0), // mov [rsp+32], rbp
            (b"\x33\xed", 0x8fa0, 0x8ff0),             // xor ebp, ebp
            (b"\x75\xfc", 0x8fa0, 0),                  // jnz back
            (b"\x48\x8b\x64\x24\x20", 0x8fa0, 0),      // mov rsp, [rsp+32]
            (b"\x5d", 0x8ff0, 0),                      // pop rbp
            (b"\xc3", 0x8ff8, 0xbbbb),                 // ret
        ];
        let (bytes, mut offset) = (stub.map(|(bytes, ..)| bytes).concat(), 0);
        for (index, (instruction, sp, bp)) in stub.into_iter().enumerate() {
            let written = [(0, (0x8ff8, CALLER.0)), (1, (0x8ff0, CALLER.2)), (5, (0x8fc0, 0x8ff0))];
            let words =
                written.into_iter().filter(|(from, _)| index >= *from).map(|(_, word)| word);
            assert_eq!(
                caller_at(&bytes, offset, sp, bp, &Vec::from_iter(words)),
                Some(CALLER),
                "{index}"
            );
            offset += instruction.len() as u64;
        }
    }

    proptest! {
        /// `with_code` panics at a read outside the blob.
        #[test]
        fn any_bytes_are_run_only_within_their_blob_and_never_past_a_halt(bytes: Vec<u8>) {
            caller_at(&bytes, 0, 0x8800, 0x8900, &[]);
            let halted = [b"\xf4", &*bytes].concat();
            prop_assert_eq!(caller_at(&halted, 0, 0x8800, 0x8900, &[]), None);
        }
    }
}
