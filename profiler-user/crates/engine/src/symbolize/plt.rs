//! Names PLT stubs, which have no symbols, after the functions that they jump to.

use model::ElfAddress;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::binary::Layout;

/// Absent when `address` is in no PLT.
pub fn name(file: &[u8], layout: &Layout, address: ElfAddress) -> Option<String> {
    let (plt, _) = layout.plts.iter().find(|(plt, _)| plt.contains(&address))?;
    let slot = layout.code_of(file, plt).and_then(|plt| layout.processor?.plt_slot(plt, address.0));
    let name = slot.and_then(|slot| target(file, slot));
    Some(name.map_or_else(|| "[plt]".into(), |name| format!("{name}@plt")))
}

fn target(file: &[u8], slot: u64) -> Option<String> {
    let file = object::File::parse(file).ok()?;
    let (_, relocation) = file.dynamic_relocations()?.find(|(at, _)| *at == slot)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    Some(file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.into())
}
