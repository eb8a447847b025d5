//! Names PLT stubs, which have no symbols, after the functions that they jump to.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::address::ElfAddress;
use crate::binary::Layout;

const ENTRY_BYTES: u64 = 16;

/// Absent when `address` is in no PLT.
pub fn name(file: &[u8], layout: &Layout, address: ElfAddress) -> Option<String> {
    let (plt, _) = layout.plts.iter().find(|(plt, _)| plt.contains(&address))?;
    let entry = ElfAddress(address.0 - (address.0 - plt.start.0) % ENTRY_BYTES);
    Some(
        target(file, layout, entry, address)
            .map_or_else(|| "[plt]".into(), |name| format!("{name}@plt")),
    )
}

fn target(file: &[u8], layout: &Layout, entry: ElfAddress, address: ElfAddress) -> Option<String> {
    let code = layout.bytes_from(file, entry)?;
    let instructions = Decoder::with_ip(
        64,
        code.get(..ENTRY_BYTES as usize).unwrap_or(code),
        entry.0,
        DecoderOptions::NONE,
    );
    let jumps: Vec<_> = instructions
        .into_iter()
        .filter(|jump| jump.mnemonic() == Mnemonic::Jmp && jump.is_ip_rel_memory_operand())
        .collect();
    // Entries that are never bound lazily take only eight bytes.
    let slot = jumps
        .iter()
        .rfind(|jump| jump.ip() <= address.0)
        .or(jumps.first())?
        .ip_rel_memory_address();
    let file = object::File::parse(file).ok()?;
    let (_, relocation) = file.dynamic_relocations()?.find(|(at, _)| *at == slot)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    Some(file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.into())
}
