//! Machine code, as every processor describes it.

use model::ElfAddress;
use pilotlight_ebpf::rule::Rule;

/// Each holds from its address on.
pub type Rules = Vec<(ElfAddress, Rule)>;

/// Instructions, and the address of the first.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// A global variable, as one instruction uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    pub address: u64,
    pub bytes: usize,
    pub is_written: bool,
}

/// What one instruction does to the stack pointer and to the flow of control.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub address: u64,
    pub end: u64,
    /// Calls, pushes and pops aside.
    pub writes_sp: bool,
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Jump(u64),
    Either(u64),
    Return,
    Unknown,
}
