//! DWARF's view of arm64, and which of its rules the kernel's walk can follow.

use pilotlight_ebpf::rule::Rule;

use crate::arch::recipe::{Cfa, Recipe, Saved};

pub const BP: u8 = 29;
/// The link register.
pub const RETURN_ADDRESS: u8 = 30;
pub const SP: u8 = 31;

/// The kernel's form of a recipe, where it has one.
pub fn compact(recipe: &Recipe) -> Option<Rule> {
    if recipe.is_signal_trampoline {
        return Some(Rule::Signal);
    }
    let slot_of = |register| match recipe.rule_for(register) {
        None => Some(0),
        Some(&Saved::InRegister(other)) if other == register => Some(0),
        Some(Saved::AtCfa(offset @ ..0)) if offset % 8 == 0 => u16::try_from(offset / -8).ok(),
        _ => None,
    };
    if recipe.rule_for(RETURN_ADDRESS) == Some(&Saved::Lost) {
        return Some(Rule::Root);
    }
    let (link_slot, bp_slot) = (slot_of(RETURN_ADDRESS)?, slot_of(BP)?);
    let (&Cfa::Offset(base @ (SP | BP), offset), None) = (&recipe.cfa, recipe.rule_for(SP)) else {
        return None;
    };
    (bp_slot == 0 || (link_slot != 0 && bp_slot - 1 == link_slot)).then_some(Rule::Linked {
        is_from_bp: base == BP,
        cfa_offset: offset.try_into().ok()?,
        link_slot,
        saves_bp: bp_slot != 0,
    })
}
