//! x86-64.

mod cfi;
mod scan;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use model::{Registers, StackMemory};
use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::rule::{Cursor, Rule, Step};
use pilotlight_ebpf::stepping::Stepping;
use pilotlight_ebpf::x86_64::{self, X86_64};

use cfi::IP;
pub use cfi::{BP, CALLEE_SAVED, SP};
pub use scan::instructions;

use super::code::{Code, Flow, Outline, Rules, Variable};
use super::processor::{Abi, Processor, step_as};
use super::recipe::{Recipe, RegisterFile};

const ABI: Abi = Abi {
    name: "x86_64",
    elf_machine: object::elf::EM_X86_64,
    cfi_vendor: gimli::Vendor::Default,
    registers: IN_PT_REGS.len(),
    bp: BP,
    sp: SP,
    ip: IP,
    return_address: IP,
    callee_saved: &CALLEE_SAVED,
    // The gap is `ds` to `gs`, which the kernel does not save.
    perf_all: 0xff_0fff,
    // `sp` and `ip`.
    perf_to_unwind: 0b11 << 7,
};

fn own(registers: &Registers) -> x86_64::Registers {
    x86_64::Registers(std::array::from_fn(|place| registers.0[place]))
}

impl Processor for X86_64 {
    fn abi(&self) -> &'static Abi {
        &ABI
    }

    fn cursor(&self, registers: &Registers) -> Cursor {
        own(registers).cursor()
    }

    fn is_32_bit(&self, registers: &Registers) -> bool {
        own(registers).is_32_bit()
    }

    fn named(&self, registers: &Registers) -> Vec<(&'static str, u64)> {
        own(registers).named().collect()
    }

    fn compact(&self, recipe: &Recipe) -> Rule {
        cfi::compact(recipe).unwrap_or(Rule::Unsupported)
    }

    fn step(
        &self,
        rule: Rule,
        cursor: &mut Cursor,
        thread: &mut GoThread,
        mask: u64,
        stack: &StackMemory,
    ) -> Step {
        step_as::<Self>(rule, cursor, thread, mask, stack)
    }

    fn is_go_frame_unchained(&self, bytes: &[u8]) -> bool {
        let mut next = instructions(Code { address: 0, bytes });
        let first = next.next().unwrap_or_default();
        // Go pads, so that no jump crosses a boundary of 32 bytes.
        let second = next.take(32).find(|it| it.mnemonic() != Mnemonic::Nop).unwrap_or_default();
        let leaves = matches!(second.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp);
        match (first.mnemonic(), first.op0_register(), first.op1_register(), first.memory_base()) {
            // `mov %rsp,%rbp`; or before Go 1.21, `mov %rbp,N(%rsp)` and then `lea N(%rsp),%rbp`.
            (Mnemonic::Mov, Register::RBP, Register::RSP, _)
            | (Mnemonic::Mov, _, Register::RBP, Register::RSP)
            | (Mnemonic::Lea, Register::RBP, _, Register::RSP) => true,
            (_, Register::RSP, ..) => leaves,
            _ => false,
        }
    }

    fn is_padding(&self, bytes: &[u8]) -> bool {
        scan::is_padding(bytes)
    }

    fn infer_rules(&self, code: Code, starts: Vec<u64>, entry: Option<u64>) -> Rules {
        scan::infer_rules(code, starts, entry)
    }

    fn by_dwarf_number(&self, registers: &Registers) -> RegisterFile {
        std::array::from_fn(|number| Some(registers.0[*IN_PT_REGS.get(number)?]))
    }

    fn perf_register(&self, bit: u32) -> (usize, u64) {
        const PLACES: [usize; 20] =
            [10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 9, 8, 7, 6, 3, 2, 1, 0];
        // With FRED, the upper bits of a segment's slot describe the event.
        let part = if bit == 10 || bit == 11 { 0xffff } else { u64::MAX };
        (PLACES[if bit < 12 { bit } else { bit - 4 } as usize], part)
    }

    /// Return addresses are not signed.
    fn address_mask(&self, _: u64) -> u64 {
        u64::MAX
    }

    fn go_frame_rule(&self, frame_bytes: u32, _: bool) -> Rule {
        Self::go_rule(frame_bytes)
    }

    fn outline(&self, code: Code) -> Vec<Outline> {
        let only_reads = [Mnemonic::Cmp, Mnemonic::Test, Mnemonic::Push];
        let outline = |instruction: Instruction| Outline {
            address: instruction.ip(),
            end: instruction.next_ip(),
            writes_sp: instruction.op0_register() == Register::RSP
                && !only_reads.contains(&instruction.mnemonic()),
            flow: match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Call => Flow::Call,
                // A system call counts as a call there.
                FlowControl::Next | FlowControl::Call => Flow::Next,
                FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
                FlowControl::ConditionalBranch => Flow::Either(instruction.near_branch_target()),
                FlowControl::Return => Flow::Return,
                _ => Flow::Unknown,
            },
        };
        instructions(code).map(outline).collect()
    }

    fn jump_targets(&self, code: Code) -> Vec<u64> {
        let jumps = instructions(code).filter(|jump| jump.is_jmp_near() || jump.is_jcc_near());
        jumps.map(|jump| jump.near_branch_target()).collect()
    }

    fn call_targets(&self, code: Code) -> Vec<u64> {
        instructions(code)
            .filter(Instruction::is_call_near)
            .map(|call| call.near_branch_target())
            .collect()
    }

    fn variables(&self, code: Code) -> Vec<Variable> {
        let mut effects = InstructionInfoFactory::new();
        let variable = |instruction: Instruction| {
            let address = instruction.ip_rel_memory_address();
            let uses = effects.info(&instruction).used_memory();
            let used = uses.iter().find(|used| used.displacement() == address)?;
            let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            Some(Variable { address, bytes: used.memory_size().size(), is_written })
        };
        let relative = instructions(code).filter(Instruction::is_ip_rel_memory_operand);
        relative.filter_map(variable).collect()
    }

    fn addresses_named(&self, code: Code) -> Vec<u64> {
        instructions(code)
            .filter(Instruction::is_ip_rel_memory_operand)
            .map(|it| it.ip_rel_memory_address())
            .collect()
    }

    fn plt_slot(&self, plt: Code, address: u64) -> Option<u64> {
        const ENTRY_BYTES: usize = 16;
        let start = (address - plt.address) as usize / ENTRY_BYTES * ENTRY_BYTES;
        let entry = plt.bytes.get(start..)?.chunks(ENTRY_BYTES).next()?;
        let jumps: Vec<_> =
            instructions(Code { address: plt.address + start as u64, bytes: entry })
                .filter(|jump| jump.mnemonic() == Mnemonic::Jmp && jump.is_ip_rel_memory_operand())
                .collect();
        // Entries that are never bound lazily take only eight bytes.
        let jump = jumps.iter().rfind(|jump| jump.ip() <= address).or(jumps.first())?;
        Some(jump.ip_rel_memory_address())
    }

    /// The first entry of a lazy one is reached from the others, not called.
    fn plt_entries(&self, plt: Code, is_lazy: bool) -> Vec<u64> {
        let end = plt.address + plt.bytes.len() as u64;
        (plt.address..end).step_by(16).skip(is_lazy.into()).collect()
    }
}

/// Where `pt_regs` keeps each DWARF register.
const IN_PT_REGS: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
