//! The rule at an instruction. The runtime describes prologues in Windows' unwind codes on Linux too,
//! and an epilogue is known by its instructions.

use std::ops::Range;

use iced_x86::{Code as Form, FlowControl, Mnemonic, Register};
use pilotlight_ebpf::rule::Rule;

use crate::arch::{Code, instructions};

/// A header, and 255 codes.
pub const MAX_CODES_BYTES: u64 = 4 + 2 * 255;
pub const MAX_EPILOGUE_BYTES: u64 = 48;
const BP: u8 = 5;

/// A frame as it is taken down.
#[derive(Default)]
struct Undone {
    is_from_bp: bool,
    /// From that register.
    top: i64,
    saved_bp: Option<i64>,
}

impl Undone {
    fn pop(&mut self, is_bp: bool) {
        if is_bp {
            self.saved_bp = Some(self.top);
        }
        self.top += 8;
    }

    fn rule(self) -> Option<Rule> {
        let (cfa, saved) = (self.top + 8, self.saved_bp);
        let (cfa_offset, bp_slot) =
            (cfa.try_into().ok()?, saved.map_or(0, |saved| (cfa - saved) / 8).try_into().ok()?);
        Some(match self.is_from_bp {
            true => Rule::FromBp { cfa_offset, bp_slot },
            false => Rule::FromSp { cfa_offset, bp_slot },
        })
    }
}

/// `offset` bytes into a part, outside its epilogues.
pub fn rule_by_codes(codes: &[u8], offset: u64) -> Option<Rule> {
    let (&[_, _, count, frame], codes) = codes.split_first_chunk()?;
    let mut slots = codes.as_chunks::<2>().0.get(..count.into())?.iter().copied();
    let mut undone = Undone::default();
    while let Some([done_at, code]) = slots.next() {
        let (operation, detail) = (code & 0xf, code >> 4);
        let mut slot = || slots.next().map(|slot| i64::from(u16::from_le_bytes(slot)));
        let operand = match (operation, detail) {
            (0 | 2 | 3, _) => 0,
            (1, 0) | (4 | 8, _) => 8 * slot()?,
            (1 | 5 | 9 | 11, _) => slot()? | slot()? << 16,
            _ => return None,
        };
        match operation {
            _ if u64::from(done_at) > offset => {}
            0 => undone.pop(detail == BP),
            1 => undone.top += operand,
            2 => undone.top += 8 * i64::from(detail) + 8,
            3 | 11 if frame & 0xf != BP => return None,
            3 => (undone.is_from_bp, undone.top) = (true, -16 * i64::from(frame >> 4)),
            11 => (undone.is_from_bp, undone.top) = (true, -16 * operand),
            4 | 5 if detail == BP => return None,
            _ => {}
        }
    }
    undone.rule()
}

/// Absent unless `code` is the rest of an epilogue of `part`, after its stack pointer has first moved.
pub fn rule_in_epilogue(code: Code, part: &Range<u64>) -> Option<Rule> {
    let mut undone = Undone::default();
    for instruction in instructions(code) {
        let register = instruction.op0_register();
        let leaves = match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::Pop, _) => {
                undone.pop(register == Register::RBP);
                continue;
            }
            // A method that was entered in a loop also takes down the frame that it took over.
            (Mnemonic::Add, _)
                if register == Register::RSP
                    && matches!(instruction.code(), Form::Add_rm64_imm8 | Form::Add_rm64_imm32) =>
            {
                undone.top += instruction.immediate(1) as i64;
                continue;
            }
            (_, FlowControl::Return) => true,
            (_, FlowControl::UnconditionalBranch) => {
                undone.top != 0 || !part.contains(&instruction.near_branch_target())
            }
            // A `switch` jumps through a register with no `REX.W` before it.
            (_, FlowControl::IndirectBranch) => {
                let first = code.bytes[(instruction.ip() - code.address) as usize];
                undone.top != 0 || register == Register::None || first & 0xf8 == 0x48
            }
            _ => false,
        };
        return leaves.then(|| undone.rule())?;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const fn from_sp(cfa_offset: u32, bp_slot: u8) -> Option<Rule> {
        Some(Rule::FromSp { cfa_offset, bp_slot })
    }

    #[test]
    fn prologue_counts_as_far_as_it_has_run() {
        // push rbp; push rbx; sub rsp, 40; lea rbp, [rsp + 48]
        let codes = [1, 11, 4, 0x35, 11, 0x03, 6, 0x42, 2, 0x30, 1, 0x50];
        let whole = Some(Rule::FromBp { cfa_offset: 16, bp_slot: 2 });
        for (offset, expected) in [
            (0, from_sp(8, 0)),
            (1, from_sp(16, 2)),
            (2, from_sp(24, 2)),
            (6, from_sp(64, 2)),
            (11, whole),
        ] {
            assert_eq!(rule_by_codes(&codes, offset), expected, "{offset}");
        }
    }

    #[test]
    fn epilogue_ends_in_a_return_or_a_jump_out() {
        for (text, bytes, expected) in [
            ("pop rbx; pop rbp; ret", &b"\x5b\x5d\xc3"[..], from_sp(24, 2)),
            ("add rsp, 8; ret", b"\x48\x83\xc4\x08\xc3", from_sp(16, 0)),
            ("jmp [rip]", b"\xff\x25\0\0\0\0", from_sp(8, 0)),
            ("rex.w jmp rax", b"\x48\xff\xe0", from_sp(8, 0)),
            ("jmp rax", b"\xff\xe0", None),
            ("jmp .+16", b"\xeb\x0e", None),
            ("jmp .+4096", b"\xe9\0\x10\0\0", from_sp(8, 0)),
            ("inc eax; ret", b"\xff\xc0\xc3", None),
        ] {
            assert_eq!(
                rule_in_epilogue(Code { address: 64, bytes }, &(0..256)),
                expected,
                "{text}"
            );
        }
    }

    proptest! {
        #[test]
        fn any_codes_give_a_rule_that_moves_up_or_none(codes: Vec<u8>, offset in 0..300u64) {
            let is_stuck = matches!(rule_by_codes(&codes, offset), Some(Rule::FromSp { cfa_offset: 0..8, .. }));
            prop_assert!(!is_stuck);
        }
    }
}
