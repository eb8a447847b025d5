//! Leaves out of the BPF object what a run does not use. The loader links each program with all
//! that it calls, and keeps the result, whether or not the kernel ever gets it.

use std::mem::offset_of;

use anyhow::{Context, Result};
use object::elf::{self, Sym64};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

/// Of `line_info_len`, in the header of `.BTF.ext`.
const LINES_LENGTH_AT: usize = 20;

/// In words, for their alignment. Source lines serve only the verifier's account of a refusal.
pub fn trimmed(code: &[u8], is_used: impl Fn(&str) -> bool, keeps_lines: bool) -> Result<Vec<u64>> {
    let file = ElfFile64::<NativeEndian>::parse(code)?;
    let start_of = |name| {
        let range = file.section_by_name(name).and_then(|section| section.file_range());
        range.map(|(start, _)| start as usize).with_context(|| format!("no section {name}"))
    };
    let mut words = vec![0; code.len().div_ceil(8)];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    bytes[..code.len()].copy_from_slice(code);

    let (symbols, shared) =
        (start_of(".symtab")?, file.section_by_name(".text").map(|it| it.index()));
    for symbol in file.symbols() {
        let is_program = symbol.kind() == SymbolKind::Text && symbol.section_index() != shared;
        if is_program && !is_used(symbol.name()?) {
            let entry = symbols + symbol.index().0 * size_of::<Sym64<NativeEndian>>();
            bytes[entry + offset_of!(Sym64<NativeEndian>, st_info)] = elf::STT_NOTYPE;
        }
    }
    if !keeps_lines {
        bytes[start_of(".BTF.ext")? + LINES_LENGTH_AT..][..4].fill(0);
    }
    Ok(words)
}
