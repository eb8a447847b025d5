//! Where a fiber's stack begins. Nothing says so in the unwind tables, and what lies beyond is not
//! a caller: a greenlet shares its thread's stack, and other greenlets overwrite the rest.

use std::ops::Range;

use foldhash::HashMap;
use iced_x86::{FlowControl, Instruction};
use model::ElfAddress;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use pilotlight_ebpf::x86_64::X86_64;

use crate::arch::{Processor, instructions};
use crate::binary::{Binary, BinaryId, FrameTable, Layout, guarded};

/// How glibc's `__start_context` begins, after any `endbr64`: `mov rsp, rbx; mov rdi, [rsp];
/// test rdi, rdi`. `makecontext` has a fiber return to its first instruction.
const START_CONTEXT: &[u8] = b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff";
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

/// The real one has under 100 KiB of code.
const MAX_GREENLET_BYTES: u64 = 256 << 10;
/// Of its functions, and of its relocations.
const MAX_GREENLET_ENTRIES: usize = 4096;
const MAX_CACHED_ROOTS: usize = 1024;

pub struct Fibers<'a> {
    pub binary: &'a Binary,
    pub file: &'a [u8],
    pub layout: &'a Layout,
    pub table: &'a FrameTable<'a>,
}

impl Fibers<'_> {
    /// The code that has no caller, as far as it touches `wanted`.
    pub fn entries(&self, wanted: &Range<ElfAddress>) -> Vec<Range<ElfAddress>> {
        if !self.layout.is_for(&X86_64) {
            return Vec::new();
        }
        let starts = self.table.functions_from(wanted.start).map(|(start, _)| start);
        let near = starts.take_while(|&start| start <= wanted.end).take(usize::from(u16::MAX));
        let contexts = near.filter(|&start| starts_context(self.file, self.layout, start));
        // A return address is looked up one byte early.
        let mut entries: Vec<_> =
            contexts.map(|start| ElfAddress(start.0.saturating_sub(1))..start).collect();
        if self.binary.file_name().starts_with("_greenlet.") {
            entries.extend(self.greenlet_entry());
        }
        entries.retain(|entry| entry.start < wanted.end && wanted.start < entry.end);
        entries
    }

    /// The module calls `PyObject_Call` in one place, to run a new greenlet.
    fn greenlet_entry(&self) -> Option<Range<ElfAddress>> {
        let slot = import_slot(self.file, b"PyObject_Call")?;
        let text = self.layout.code().next()?;
        (text.end.0 - text.start.0 <= MAX_GREENLET_BYTES).then_some(())?;
        let functions = self.table.functions_from(text.start).take(MAX_GREENLET_ENTRIES);
        let mut unread_from = text.start;
        for function in functions.filter_map(|(_, function)| Some(function?.range())) {
            if function.start < unread_from || function.end > text.end {
                continue;
            }
            unread_from = function.end;
            let code = self.layout.code_of(self.file, &function)?;

            let call = instructions(code).find(|this| self.slot_called(this) == Some(slot));
            let Some(call) = call else { continue };
            // A function that returns also runs in the greenlet that starts the new one.
            let returns = instructions(code).any(|this| this.flow_control() == FlowControl::Return);
            let call = ElfAddress(call.ip())..ElfAddress(call.next_ip());
            return Some(if returns { call } else { function });
        }
        None
    }

    fn slot_called(&self, call: &Instruction) -> Option<u64> {
        match call.flow_control() {
            FlowControl::IndirectCall if call.is_ip_rel_memory_operand() => {
                Some(call.ip_rel_memory_address())
            }
            FlowControl::Call => {
                let target = ElfAddress(call.near_branch_target());
                let (plt, _) = self.layout.plts.iter().find(|(plt, _)| plt.contains(&target))?;
                X86_64.plt_slot(self.layout.code_of(self.file, plt)?, target.0)
            }
            _ => None,
        }
    }
}

fn import_slot(file: &[u8], name: &[u8]) -> Option<u64> {
    let file = object::File::parse(file).ok()?;
    let symbols = file.dynamic_symbol_table()?;
    file.dynamic_relocations()?.take(MAX_GREENLET_ENTRIES).find_map(|(slot, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        (symbols.symbol_by_index(index).ok()?.name_bytes() == Ok(name)).then_some(slot)
    })
}

fn starts_context(file: &[u8], layout: &Layout, address: ElfAddress) -> bool {
    let code = layout.bytes_from(file, address).unwrap_or_default();
    code.strip_prefix(ENDBR64).unwrap_or(code).starts_with(START_CONTEXT)
}

/// The outermost frames of whole stacks, by their return addresses.
#[derive(Default)]
pub struct Roots(HashMap<(BinaryId, ElfAddress), bool>);

impl Roots {
    /// Whether no call comes before `address`, so that the frame is named by what follows.
    pub fn is_trampoline(&mut self, binary: &Binary, address: ElfAddress) -> bool {
        if let Some(&known) = self.0.get(&(binary.id, address)) {
            return known;
        }
        let Some((contents, layout)) = binary.contents().zip(binary.layout()) else { return false };
        let found = guarded(&contents, || starts_context(contents.bytes(), layout, address));
        if self.0.len() >= MAX_CACHED_ROOTS {
            self.0.clear();
        }
        self.0.extend(found.map(|found| ((binary.id, address), found)));
        found == Some(true)
    }
}
