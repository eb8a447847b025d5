//! Works out unwind rules for x86-64 code that has no CFI, such as musl and C start-up files, by
//! following each function's instructions from its start and tracking the stack pointer.
//! A function whose returns do not balance gets no rules.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use model::ElfAddress;
use pilotlight_ebpf::rule::Rule;

use crate::arch::code::{Code, Rules};

const FRAME_PROLOGUE: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
/// `mov $15, %rax; syscall`
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

pub fn instructions(code: Code) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter()
}

impl Code<'_> {
    fn has_at(self, address: u64, pattern: &[u8]) -> bool {
        self.bytes[(address - self.address) as usize..].starts_with(pattern)
    }
}

fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
        || instructions(Code { address: 0, bytes }).all(|instruction| is_filler(&instruction))
}

/// What is known before an instruction runs. Offsets count down from the CFA.
#[derive(Clone, Copy, Default)]
struct State {
    sp: Option<i64>,
    /// Where the frame pointer points, once it is one.
    frame: Option<i64>,
    saved_bp: Option<i64>,
    is_bp_changed: bool,
    is_root: bool,
    /// Instructions left in which clearing the frame pointer marks a new thread.
    after_system_call: u8,
}

impl State {
    fn rule(self) -> Rule {
        let bp_slot = match self.saved_bp {
            Some(offset) if offset % 8 == 0 => u8::try_from(offset / 8).ok(),
            _ => (!self.is_bp_changed).then_some(0),
        };
        let offset =
            |offset: Option<i64>| u32::try_from(offset?).ok().filter(|&offset| offset >= 8);
        match (offset(self.frame), offset(self.sp), bp_slot) {
            _ if self.is_root => Rule::Root,
            (Some(cfa_offset), _, Some(bp_slot)) => Rule::FromBp { cfa_offset, bp_slot },
            (_, Some(cfa_offset), Some(bp_slot)) => Rule::FromSp { cfa_offset, bp_slot },
            _ => Rule::Unsupported,
        }
    }

    fn after(mut self, instruction: &Instruction) -> Self {
        let register = |operand| {
            (operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register)
                .then(|| instruction.op_register(operand))
        };
        let (target, source) = (register(0), register(1));
        let amount = instruction.try_immediate(1).ok().map(|amount| amount as i64);
        let moved = |from: Option<i64>, by: Option<i64>| from?.checked_add(by?);
        let base = match (instruction.memory_base(), instruction.memory_index()) {
            (Register::RSP, Register::None) => self.sp,
            (Register::RBP, Register::None) => self.frame,
            _ => None,
        };
        let place = moved(base, (instruction.memory_displacement64() as i64).checked_neg());
        let pushed = moved(self.sp, Some((-instruction.stack_pointer_increment()).into()));
        let is_first_save = self.saved_bp.is_none() && !self.is_bp_changed;
        let restored = |sp| Self { sp, ..Self { is_root: self.is_root, ..Self::default() } };
        self.after_system_call = self.after_system_call.saturating_sub(1);
        match (instruction.mnemonic(), target, source) {
            (Mnemonic::Syscall, ..) => self.after_system_call = 4,
            (
                Mnemonic::Call | Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Jmp,
                ..,
            ) => {}
            (Mnemonic::Push, Some(Register::RBP), _) if is_first_save => {
                (self.sp, self.saved_bp) = (pushed, pushed)
            }
            (Mnemonic::Push, ..) => self.sp = pushed,
            (Mnemonic::Pop, Some(Register::RBP), _) if self.sp == self.saved_bp => {
                self = restored(pushed)
            }
            (Mnemonic::Leave, ..) if self.frame == self.saved_bp => {
                self = restored(moved(self.frame, Some(-8)))
            }
            (Mnemonic::Mov, None, Some(Register::RBP)) if is_first_save && place.is_some() => {
                self.saved_bp = place
            }
            (Mnemonic::Mov, Some(Register::RBP), Some(Register::RSP)) => {
                (self.frame, self.is_bp_changed) = (self.sp, true)
            }
            (Mnemonic::Mov, Some(Register::RSP), Some(Register::RBP)) => self.sp = self.frame,
            (Mnemonic::Sub, Some(Register::RSP), None) => self.sp = moved(self.sp, amount),
            (Mnemonic::Add, Some(Register::RSP), None) => {
                self.sp = moved(self.sp, amount.and_then(i64::checked_neg))
            }
            (Mnemonic::Lea, Some(Register::RSP), _) => self.sp = place,
            (Mnemonic::Xor, Some(Register::EBP), Some(Register::EBP))
                if is_first_save && self.after_system_call > 0 =>
            {
                self.is_root = true
            }
            (mnemonic, ..) => {
                let written = [target, if mnemonic == Mnemonic::Xchg { source } else { None }]
                    .map(|register| register.map(Register::full_register));
                let changes_frame = matches!(mnemonic, Mnemonic::Leave | Mnemonic::Enter);
                let moves_sp = written.contains(&Some(Register::RSP)) || changes_frame;
                self.sp = if moves_sp { None } else { pushed };
                if written.contains(&Some(Register::RBP)) || changes_frame {
                    (self.frame, self.is_bp_changed) = (None, true);
                }
            }
        }
        self
    }
}

/// A rule from each address on. `starts` are the functions that symbols tell of.
pub fn infer_rules(code: Code, mut starts: Vec<u64>, entry: Option<u64>) -> Rules {
    let end = code.address + code.bytes.len() as u64;
    let uses_frame_pointers = find_starts(code, &mut starts);
    starts.extend(entry);
    starts.retain(|start| (code.address..end).contains(start));
    starts.sort_unstable();
    starts.dedup();

    let unreached = if uses_frame_pointers { Rule::FramePointer } else { Rule::Unsupported };
    let mut rules = vec![(ElfAddress(code.address), unreached)];
    for (&start, &next) in std::iter::zip(&starts, starts.iter().skip(1).chain([&end])) {
        let bytes = &code.bytes[(start - code.address) as usize..(next - code.address) as usize];
        let function = Code { address: start, bytes };
        if function.has_at(start, &SIGNAL_RETURN) {
            // A return address is looked up one byte back.
            rules.push((ElfAddress(start.saturating_sub(1).max(code.address)), Rule::Signal));
            let after = start + SIGNAL_RETURN.len() as u64 + 1;
            rules.push((ElfAddress(after.min(next)), unreached));
            continue;
        }
        let instructions: Vec<_> = instructions(function).collect();
        let first = State { sp: Some(8), is_root: Some(start) == entry, ..State::default() };
        let states = follow(&instructions, first);
        for (index, instruction) in instructions.iter().enumerate() {
            let rule =
                states.as_ref().and_then(|states| states[index]).map_or(unreached, State::rule);
            if rules.last().is_none_or(|(_, last)| *last != rule) {
                rules.push((ElfAddress(instruction.ip()), rule));
            }
        }
    }
    rules
}

/// Adds the functions that the code itself reveals. Returns whether most of those keep a frame pointer.
fn find_starts(code: Code, starts: &mut Vec<u64>) -> bool {
    let (mut after_ends, mut pointed_at) = (Vec::new(), Vec::new());
    let (mut is_after_end, mut prologues) = (true, 0);
    for instruction in instructions(code) {
        let address = instruction.ip();
        if code.has_at(address, &SIGNAL_RETURN) {
            starts.push(address);
        } else if is_after_end && !is_filler(&instruction) {
            after_ends.push(address);
            let has_prologue = code.has_at(address, &FRAME_PROLOGUE);
            prologues += usize::from(has_prologue);
            // glibc's CFI for `clone` stops just before its system call.
            let resumes_clone =
                address == code.address && instruction.mnemonic() == Mnemonic::Syscall;
            if has_prologue || resumes_clone || instruction.mnemonic() == Mnemonic::Endbr64 {
                starts.push(address);
            }
        }
        match (instruction.flow_control(), instruction.mnemonic()) {
            (FlowControl::Call, Mnemonic::Call) => starts.push(instruction.near_branch_target()),
            (_, Mnemonic::Lea) if instruction.is_ip_rel_memory_operand() => {
                pointed_at.push(instruction.ip_rel_memory_address())
            }
            _ => {}
        }
        // A call may be to a function that never returns.
        let flow = instruction.flow_control();
        let may_end = !matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
            || instruction.mnemonic() == Mnemonic::Hlt;
        is_after_end = may_end || (is_after_end && is_filler(&instruction));
    }
    starts
        .extend(pointed_at.into_iter().filter(|address| after_ends.binary_search(address).is_ok()));
    starts.retain(|start| start.wrapping_sub(code.address) < code.bytes.len() as u64);
    starts.sort_unstable();
    starts.dedup();
    4 * prologues > starts.len()
}

/// The state before each instruction that can be reached, unless the function contradicts itself.
fn follow(instructions: &[Instruction], first: State) -> Option<Vec<Option<State>>> {
    let mut states = vec![None; instructions.len()];
    // What a jump shows is believed before what follows a call, which may never return.
    let (mut certain, mut after_calls) = (vec![(0, first)], Vec::new());
    let (mut of_switch, mut next_case) = (None, 0);
    loop {
        let case = || {
            // A jump table's cases are the blocks that nothing else leads to.
            let state = of_switch?;
            next_case += (next_case..states.len())
                .position(|index| states[index].is_none() && !is_filler(&instructions[index]))?;
            Some((next_case, state))
        };
        let Some((index, state)) = certain.pop().or_else(|| after_calls.pop()).or_else(case) else {
            return Some(states);
        };
        let (Some(instruction), Some(None)) = (instructions.get(index), states.get(index)) else {
            continue;
        };
        states[index] = Some(state);
        let (next, goal) = (state.after(instruction), instruction.near_branch_target());
        let target = instructions.binary_search_by_key(&goal, Instruction::ip).ok();
        match instruction.flow_control() {
            FlowControl::Return if !state.is_root && state.sp.is_some_and(|sp| sp != 8) => {
                return None;
            }
            FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt => {}
            FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => {}
            FlowControl::IndirectBranch if state.sp != Some(8) && !state.is_root => {
                of_switch = Some(next)
            }
            FlowControl::IndirectBranch => {}
            FlowControl::UnconditionalBranch => certain.extend(target.map(|target| (target, next))),
            FlowControl::ConditionalBranch => certain
                .extend(target.map(|target| (target, next)).into_iter().chain([(index + 1, next)])),
            FlowControl::Call | FlowControl::IndirectCall
                if instruction.mnemonic() == Mnemonic::Call =>
            {
                after_calls.push((index + 1, next))
            }
            _ => certain.push((index + 1, next)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rule_at(bytes: &[u8], offset: u64) -> Rule {
        infer_rules(Code { address: 0x1000, bytes }, vec![0x1000], None)
            .into_iter()
            .rfind(|(start, _)| start.0 <= 0x1000 + offset)
            .unwrap()
            .1
    }

    #[test]
    fn rules_follow_pushes_and_pops() {
        // push %rbx; push %rbp; sub $24,%rsp; call *%rax; add $24,%rsp; pop %rbp; pop %rbx; ret
        let code = [
            0x53, 0x55, 0x48, 0x83, 0xec, 0x18, 0xff, 0xd0, 0x48, 0x83, 0xc4, 0x18, 0x5d, 0x5b,
            0xc3,
        ];
        for (offset, cfa_offset, bp_slot) in
            [(0, 8, 0), (1, 16, 0), (2, 24, 3), (7, 48, 3), (12, 24, 3), (13, 16, 0), (14, 8, 0)]
        {
            assert_eq!(rule_at(&code, offset), Rule::FromSp { cfa_offset, bp_slot }, "at {offset}");
        }
    }

    #[test]
    fn a_function_that_does_not_balance_gets_no_rule() {
        assert_eq!(rule_at(&[0x53, 0x90, 0xc3], 1), Rule::Unsupported);
    }

    proptest! {
        #[test]
        fn any_bytes_give_rules_inside_them(bytes in prop::collection::vec(any::<u8>(), 1..400), starts in prop::collection::vec(0..500u64, 0..6)) {
            let found = infer_rules(Code { address: 40, bytes: &bytes }, starts, Some(60));
            prop_assert!(found.iter().all(|(start, _)| (40..=40 + bytes.len() as u64).contains(&start.0)));
        }
    }
}
