//! What the engine must know of a processor.

use model::{Registers, StackMemory};
use pilotlight_ebpf::go::{self, GoThread};
use pilotlight_ebpf::rule::{Cursor, Rule, Step};
use pilotlight_ebpf::stepping::Stepping;

use super::code::{Code, Outline, Rules, Variable};
use super::recipe::{Recipe, RegisterFile};

/// Its names and numbers. Registers have DWARF's.
pub struct Abi {
    /// As `uname -m` has it.
    pub name: &'static str,
    pub elf_machine: u16,
    pub cfi_vendor: gimli::Vendor,
    pub registers: usize,
    pub bp: u8,
    pub sp: u8,
    pub ip: u8,
    pub return_address: u8,
    /// Those that keep their value across a call unless a rule says otherwise.
    pub callee_saved: &'static [u8],
    /// In perf's masks: all registers, and those that it takes to unwind.
    pub perf_all: u64,
    pub perf_to_unwind: u64,
}

impl Abi {
    /// Calls put the return address in a register, where a function may leave it.
    pub fn has_link_register(&self) -> bool {
        self.ip != self.return_address
    }
}

pub trait Processor: std::fmt::Debug + Sync {
    fn abi(&self) -> &'static Abi;

    fn cursor(&self, registers: &Registers) -> Cursor;

    fn is_32_bit(&self, registers: &Registers) -> bool;

    /// With perf's names.
    fn named(&self, registers: &Registers) -> Vec<(&'static str, u64)>;

    fn by_dwarf_number(&self, registers: &Registers) -> RegisterFile;

    /// For a bit of [`Abi::perf_all`]: the place in [`Registers`], and the part of it that is the register.
    fn perf_register(&self, bit: u32) -> (usize, u64);

    /// Takes the signature off a return address, in a process that uses memory up to `highest`.
    fn address_mask(&self, highest: u64) -> u64;

    /// The kernel's form of a recipe.
    fn compact(&self, recipe: &Recipe) -> Rule;

    /// The very step that BPF takes.
    fn step(
        &self,
        rule: Rule,
        cursor: &mut Cursor,
        thread: &mut GoThread,
        address_mask: u64,
        stack: &StackMemory,
    ) -> Step;

    /// For a Go function with a frame of `frame_bytes`, which Go or else C calls.
    fn go_frame_rule(&self, frame_bytes: u32, is_called_by_c: bool) -> Rule;

    /// Whether a Go function that has a frame, and stands before `code`, has yet to point the frame
    /// pointer at it, or no longer does.
    fn is_go_frame_unchained(&self, code: &[u8]) -> bool;

    fn is_padding(&self, bytes: &[u8]) -> bool;

    /// The rules of `code`, each from its address on. `starts` are functions, and `entry` is the program's.
    fn infer_rules(&self, code: Code, starts: Vec<u64>, entry: Option<u64>) -> Rules;

    fn outline(&self, code: Code) -> Vec<Outline>;

    /// Where the jumps of `code` lead.
    fn jump_targets(&self, code: Code) -> Vec<u64>;

    /// Where its direct calls lead.
    fn call_targets(&self, code: Code) -> Vec<u64>;

    /// In the order of the instructions that name them.
    fn variables(&self, code: Code) -> Vec<Variable>;

    /// Of the data that `code` uses or points at, in the order of its instructions.
    fn addresses_named(&self, code: Code) -> Vec<u64>;

    /// Where the stubs of a PLT start.
    fn plt_entries(&self, plt: Code, is_lazy: bool) -> Vec<u64>;

    /// The address from which the PLT stub around `address` loads its target. `plt` is the whole section.
    fn plt_slot(&self, plt: Code, address: u64) -> Option<u64>;
}

pub fn step_as<Own: Stepping>(
    rule: Rule,
    cursor: &mut Cursor,
    thread: &mut GoThread,
    address_mask: u64,
    stack: &StackMemory,
) -> Step {
    let read = |address| stack.word(address);
    match rule {
        Rule::Go { crossing, frame_bytes } => {
            go::step::<Own>(crossing, frame_bytes, cursor, thread, address_mask, read)
        }
        _ => Own::step(rule, cursor, address_mask, read),
    }
}
