//! Where a function has its return address. This follows one way from an instruction out of the function,
//! and counts the words that leave the stack on it.

use iced_x86::{FlowControl, Mnemonic, OpKind, Register};
use pilotlight_ebpf::runtime::interpreter::erlang::LINK;

use super::modules::Function;
use crate::arch::{self, NATIVE, arm64_word, instructions};
use crate::runtime::outside::Pages;

const MAX_INSTRUCTIONS: usize = 2048;

/// In words from the top of the stack, or [`LINK`].
pub fn return_place(function: &Function, address: u64, pages: &Pages) -> Option<u32> {
    const MAX_BYTES: u64 = 256 << 10;
    let length =
        function.code.end.checked_sub(function.code.start).filter(|&it| it <= MAX_BYTES)?;
    let bytes = pages.bytes(function.code.start, length)?;
    let code = arch::Code { address: function.code.start, bytes: &bytes };
    if NATIVE.abi().has_link_register() {
        on_arm64(code, address)
    } else {
        on_x86_64(code, address)
    }
}

/// A function pushes its link first of all, and pops it last.
fn on_arm64(function: arch::Code, mut address: u64) -> Option<u32> {
    const PUSH_LINK: u32 = 0xf81f_8e9e;
    const POP_LINK: u32 = 0xf840_869e;
    /// `add x20, x20, #N` and `sub x20, x20, #N`, without N.
    const ADD: u32 = 0x9100_0294;
    const SUBTRACT: u32 = 0xd100_0294;
    let mut bytes = 0i64;
    for _ in 0..MAX_INSTRUCTIONS {
        let offset = address.wrapping_sub(function.address) as usize;
        // It has called another with no return.
        let Some(&word) = function.bytes.get(offset..).and_then(|rest| rest.first_chunk()) else {
            return Some(LINK);
        };
        let word = u32::from_le_bytes(word);
        let number = i64::from(arm64_word::field(word, 10, 12));
        match (word, word & !(0xfff << 10), word >> 26) {
            (POP_LINK, ..) => return (bytes / 8).try_into().ok(),
            (PUSH_LINK, ..) => return Some(LINK),
            // `br` or `ret`
            _ if word & 0xff9f_fc1f == 0xd61f_0000 => return Some(LINK),
            (_, ADD, _) => bytes += number,
            (_, SUBTRACT, _) => bytes -= number,
            // `b`
            (.., 5) => {
                address = address.wrapping_add_signed(4 * arm64_word::signed(word, 0, 26) - 4)
            }
            _ => {}
        }
        address = address.wrapping_add(4);
    }
    None
}

fn on_x86_64(function: arch::Code, mut address: u64) -> Option<u32> {
    /// A jump to here calls the function anew.
    const ENTRY_BYTES: u64 = 64;
    let mut bytes = 0i64;
    for _ in 0..MAX_INSTRUCTIONS {
        let rest = function.bytes.get(address.checked_sub(function.address)? as usize..)?;
        let instruction = instructions(arch::Code { address, bytes: rest }).next()?;
        address = instruction.next_ip();
        let is_number = !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory);
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::Add | Mnemonic::Sub, _)
                if instruction.op0_register() == Register::RSP && is_number =>
            {
                let sign = if instruction.mnemonic() == Mnemonic::Add { 1 } else { -1 };
                bytes += sign * instruction.immediate(1) as i64;
            }
            (Mnemonic::Lea, _)
                if [instruction.op0_register(), instruction.memory_base()]
                    == [Register::RSP; 2] =>
            {
                bytes += instruction.memory_displacement64() as i64;
            }
            (_, FlowControl::UnconditionalBranch) => {
                address = instruction.near_branch_target();
                if !(ENTRY_BYTES..function.bytes.len() as u64)
                    .contains(&address.wrapping_sub(function.address))
                {
                    return (bytes / 8).try_into().ok();
                }
            }
            (_, FlowControl::Return | FlowControl::IndirectBranch) => {
                return (bytes / 8).try_into().ok();
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn return_address_is_above_all_that_the_function_will_give_up() {
        // sub rsp, 24; jmp +1; int3; call rax; add rsp, 8; lea rsp, [rsp + 16]; ret
        let body = b"\x48\x83\xec\x18\xeb\x01\xcc\xff\xd0\x48\x83\xc4\x08\x48\x8d\x64\x24\x10\xc3";
        let bytes = [&[0; 64][..], body].concat();
        for (offset, expected) in [(0, 0), (4, 3), (9, 3), (13, 2), (18, 0)] {
            let found = on_x86_64(arch::Code { address: 4096, bytes: &bytes }, 4096 + 64 + offset);
            assert_eq!(found, Some(expected), "{offset}");
        }
    }
}
