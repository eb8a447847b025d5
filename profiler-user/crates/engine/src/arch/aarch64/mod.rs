//! arm64.

mod cfi;
mod scan;
pub mod word;

use model::{Registers, StackMemory};
use pilotlight_ebpf::aarch64::{self, Aarch64};
use pilotlight_ebpf::go::GoThread;
use pilotlight_ebpf::rule::{Cursor, Rule, Step};
use pilotlight_ebpf::stepping::Stepping;

use super::code::{Code, Outline, Rules, Variable};
use super::processor::{Abi, Processor, step_as};
use super::recipe::{Recipe, RegisterFile};

const ABI: Abi = Abi {
    name: "aarch64",
    elf_machine: object::elf::EM_AARCH64,
    // One opcode means a signed return address here, and something else on SPARC.
    cfi_vendor: gimli::Vendor::AArch64,
    registers: 33,
    bp: cfi::BP,
    sp: cfi::SP,
    ip: 32,
    return_address: cfi::RETURN_ADDRESS,
    callee_saved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, cfi::BP],
    perf_all: (1 << 33) - 1,
    // `lr`, `sp` and `pc`.
    perf_to_unwind: 0b111 << 30,
};

fn own(registers: &Registers) -> aarch64::Registers {
    aarch64::Registers(std::array::from_fn(|place| registers.0[place]))
}

impl Processor for Aarch64 {
    fn abi(&self) -> &'static Abi {
        &ABI
    }

    fn cursor(&self, registers: &Registers) -> Cursor {
        own(registers).cursor()
    }

    fn is_32_bit(&self, registers: &Registers) -> bool {
        own(registers).is_32_bit()
    }

    fn named(&self, registers: &Registers) -> Vec<(&'static str, u64)> {
        own(registers).named().collect()
    }

    fn compact(&self, recipe: &Recipe) -> Rule {
        cfi::compact(recipe).unwrap_or(Rule::Unsupported)
    }

    fn step(
        &self,
        rule: Rule,
        cursor: &mut Cursor,
        thread: &mut GoThread,
        mask: u64,
        stack: &StackMemory,
    ) -> Step {
        step_as::<Self>(rule, cursor, thread, mask, stack)
    }

    fn is_go_frame_unchained(&self, code: &[u8]) -> bool {
        let word = |index: usize| code.as_chunks().0.get(index).copied().map(u32::from_le_bytes);
        // `stur x29, [sp, #-8]` and `sub x29, sp, #8`; or the instruction before a `ret`.
        matches!(word(0), Some(0xf81f_83fd | 0xd100_23fd)) || word(1) == Some(0xd65f_03c0)
    }

    fn is_padding(&self, bytes: &[u8]) -> bool {
        scan::is_padding(bytes)
    }

    fn infer_rules(&self, code: Code, starts: Vec<u64>, entry: Option<u64>) -> Rules {
        scan::infer_rules(code, starts, entry)
    }

    fn by_dwarf_number(&self, registers: &Registers) -> RegisterFile {
        std::array::from_fn(|number| Some(registers.0[number]))
    }

    fn perf_register(&self, bit: u32) -> (usize, u64) {
        (bit as usize, u64::MAX)
    }

    /// A kernel gives 39 bits of addresses or more, and a signature lies above those.
    fn address_mask(&self, highest: u64) -> u64 {
        u64::MAX >> highest.leading_zeros().clamp(12, 64 - 39)
    }

    /// The function that C calls keeps its frame's record at the top, as C does.
    fn go_frame_rule(&self, frame_bytes: u32, is_called_by_c: bool) -> Rule {
        if !is_called_by_c {
            return Self::go_rule(frame_bytes);
        }
        let (saves_bp, link_slot) = (frame_bytes > 0, (frame_bytes > 0).into());
        Rule::Linked { is_from_bp: false, cfa_offset: frame_bytes, link_slot, saves_bp }
    }

    fn outline(&self, code: Code) -> Vec<Outline> {
        scan::outline(code)
    }

    fn jump_targets(&self, code: Code) -> Vec<u64> {
        scan::jump_targets(code).collect()
    }

    fn call_targets(&self, code: Code) -> Vec<u64> {
        scan::call_targets(code).collect()
    }

    /// Not looked for here, which only costs Python before 3.13 more reads.
    fn variables(&self, _: Code) -> Vec<Variable> {
        Vec::new()
    }

    /// The binder's own entry is reached with no frame too.
    fn plt_entries(&self, plt: Code, _: bool) -> Vec<u64> {
        scan::stubs(plt).map(|(start, _)| plt.address + 4 * start as u64).collect()
    }

    fn addresses_named(&self, code: Code) -> Vec<u64> {
        scan::addresses_named(code).collect()
    }

    fn plt_slot(&self, plt: Code, address: u64) -> Option<u64> {
        scan::plt_slot(plt, address)
    }
}
