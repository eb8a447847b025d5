//! x86-64.

mod cfi;
mod scan;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    Register,
};
use pilotlight_ebpf::rule::Rule;

pub use cfi::*;
pub use scan::{infer_rules, is_padding};

use super::{Code, Flow, Outline, Variable};

pub static WALKING_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64-walk.o");
pub static COPYING_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64-copy.o");

/// In `task_struct`.
pub const THREAD_POINTER_FIELD: &str = "thread.fsbase";

/// Each of perf's bits, with the register's place in `pt_regs` and the part of it that is the
/// register. The gap is `ds` to `gs`, which the kernel does not save.
pub fn perf_registers() -> impl Iterator<Item = (u32, usize, u64)> {
    const PLACES: [usize; 20] =
        [10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 9, 8, 7, 6, 3, 2, 1, 0];
    // With FRED, the upper bits of a segment's slot describe the event.
    let part = |bit| if bit == 10 || bit == 11 { 0xffff } else { u64::MAX };
    (0..12).chain(16..24).zip(PLACES).map(move |(bit, place)| (bit, place, part(bit)))
}

pub const PERF_ALL: u64 = 0xff_0fff;
/// `sp` and `ip`.
pub const PERF_TO_UNWIND: u64 = 0b11 << 7;

/// Return addresses are not signed.
pub fn address_bits() -> u32 {
    63
}

/// For the Go function that C calls, whose frame is laid out as any other.
pub fn go_rule_for_c_caller(frame_bytes: u32) -> Rule {
    pilotlight_ebpf::x86_64::go_rule(frame_bytes)
}

pub fn outline(code: Code) -> Vec<Outline> {
    let outline = |instruction: Instruction| Outline {
        address: instruction.ip(),
        end: instruction.next_ip(),
        writes_sp: instruction.op0_register() == Register::RSP
            && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push),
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
    Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE)
        .into_iter()
        .map(outline)
        .collect()
}

/// Where the jumps of `code` lead.
pub fn jump_targets(code: Code) -> impl Iterator<Item = u64> {
    let instructions =
        Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(|jump| jump.is_jmp_near() || jump.is_jcc_near())
        .map(|jump| jump.near_branch_target())
}

/// In the order of the instructions that name them.
pub fn variables(code: Code) -> Vec<Variable> {
    let instructions =
        Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter();
    let mut effects = InstructionInfoFactory::new();
    let variable = |instruction: Instruction| {
        let address = instruction.ip_rel_memory_address();
        let uses = effects.info(&instruction).used_memory();
        let used = uses.iter().find(|used| used.displacement() == address)?;
        let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
        Some(Variable { address, bytes: used.memory_size().size(), is_written })
    };
    instructions.filter(Instruction::is_ip_rel_memory_operand).filter_map(variable).collect()
}

/// The address from which the PLT stub around `address` loads its target. `plt` is the whole section.
pub fn plt_slot(plt: Code, address: u64) -> Option<u64> {
    const ENTRY_BYTES: usize = 16;
    let start = (address - plt.address) as usize / ENTRY_BYTES * ENTRY_BYTES;
    let entry = plt.bytes.get(start..)?.chunks(ENTRY_BYTES).next()?;
    let jumps: Vec<_> =
        Decoder::with_ip(64, entry, plt.address + start as u64, DecoderOptions::NONE)
            .into_iter()
            .filter(|jump| jump.mnemonic() == Mnemonic::Jmp && jump.is_ip_rel_memory_operand())
            .collect();
    // Entries that are never bound lazily take only eight bytes.
    let jump = jumps.iter().rfind(|jump| jump.ip() <= address).or(jumps.first())?;
    Some(jump.ip_rel_memory_address())
}

/// Where the stubs of a PLT start. The first entry of a lazy one is reached from the others, not called.
pub fn plt_entries(plt: Code, is_lazy: bool) -> impl Iterator<Item = u64> {
    (plt.address..plt.address + plt.bytes.len() as u64).step_by(16).skip(is_lazy.into())
}
