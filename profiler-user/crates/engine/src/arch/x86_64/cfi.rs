//! DWARF's view of x86-64, and which of its rules the kernel's walk can follow.

use pilotlight_ebpf::rule::Rule;
use pilotlight_ebpf::x86_64::signal_frame;

use crate::arch::recipe::{Cfa, Recipe, Saved};

pub const BP: u8 = 6;
pub const SP: u8 = 7;
/// The column of the return address is also that of a frame's own instruction pointer.
pub const IP: u8 = 16;
/// Registers that keep their value across a call unless a rule says otherwise.
pub const CALLEE_SAVED: [u8; 6] = [3, BP, 12, 13, 14, 15];

const DW_OP_DEREF: u8 = 0x06;
const DW_OP_LIT0: u8 = 0x30;
const DW_OP_BREG_BP: u8 = 0x76;
const DW_OP_BREG_SP: u8 = 0x77;

/// The kernel's form of a recipe, where it has one.
pub fn compact(recipe: &Recipe) -> Option<Rule> {
    let saved_at = |register, base| match recipe.rule_for(register)? {
        Saved::AtExpression(expression) => offset_from(base, expression, &[]),
        _ => None,
    };
    if recipe.is_signal_trampoline {
        let expected = [(BP, signal_frame::BP), (SP, signal_frame::SP), (IP, signal_frame::IP)];
        let is_usual = expected
            .iter()
            .all(|&(register, offset)| saved_at(register, DW_OP_BREG_SP) == Some(offset as i64));
        return is_usual.then_some(Rule::Signal);
    }
    match recipe.rule_for(IP)? {
        Saved::Lost => return Some(Rule::Root),
        Saved::AtCfa(-8) if recipe.rule_for(SP).is_none() => {}
        _ => return None,
    }
    let bp_slot = || match recipe.rule_for(BP) {
        None | Some(Saved::InRegister(BP)) => Some(0),
        Some(Saved::AtCfa(offset)) if offset % 8 == 0 => {
            u8::try_from(offset / -8).ok().filter(|&slot| slot != 0)
        }
        _ => None,
    };
    match &recipe.cfa {
        &Cfa::Offset(SP, offset) => {
            Some(Rule::FromSp { cfa_offset: offset.try_into().ok()?, bp_slot: bp_slot()? })
        }
        &Cfa::Offset(BP, offset) => {
            Some(Rule::FromBp { cfa_offset: offset.try_into().ok()?, bp_slot: bp_slot()? })
        }
        Cfa::Offset(..) => None,
        // sp + 8 + (((ip & 15) >= N) << 3)
        Cfa::Expression(expression) => match **expression {
            [
                DW_OP_BREG_SP,
                8,
                0x80,
                0,
                0x3f,
                0x1a,
                literal @ DW_OP_LIT0..=0x3f,
                0x2a,
                0x33,
                0x24,
                0x22,
            ] if bp_slot() == Some(0) => {
                Some(Rule::Plt { pushed_at: (literal - DW_OP_LIT0).into() })
            }
            _ if saved_at(BP, DW_OP_BREG_BP) == Some(0) => {
                let offset = offset_from(DW_OP_BREG_BP, expression, &[DW_OP_DEREF])?;
                Some(Rule::Realigned { cfa_below_bp: offset.checked_neg()?.try_into().ok()? })
            }
            _ => None,
        },
    }
}

/// The offset in an expression that is "`base` plus an offset", followed by just `rest`.
fn offset_from(base: u8, expression: &[u8], rest: &[u8]) -> Option<i64> {
    let mut reader =
        gimli::EndianSlice::new(expression.strip_prefix(&[base])?, gimli::LittleEndian);
    let offset = gimli::Reader::read_sleb128(&mut reader).ok()?;
    (reader.slice() == rest).then_some(offset)
}
