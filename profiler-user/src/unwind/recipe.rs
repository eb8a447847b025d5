//! One row of CFI in full: how to recover every register of the caller.

use gimli::{CfaRule, EndianSlice, EvaluationResult, LittleEndian, RegisterRule, UnwindTableRow};
use pilotlight_ebpf::rule::Step;

use crate::arch::{CALLEE_SAVED, DWARF_REGISTERS, IP, RETURN_ADDRESS, SP, address_bits};
use crate::binary::Description;
use crate::raw::StackMemory;

const MAX_EXPRESSION_BYTES: usize = 128;
const MAX_EXPRESSION_STEPS: u32 = 256;

/// By DWARF number. A register whose value cannot be known is absent.
pub type RegisterFile = [Option<u64>; DWARF_REGISTERS];

/// Calls put the return address in a register, where a function may leave it.
pub const HAS_LINK_REGISTER: bool = IP != RETURN_ADDRESS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cfa {
    Offset(u8, i64),
    Expression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Saved {
    Lost,
    AtCfa(i64),
    IsCfa(i64),
    InRegister(u8),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub cfa: Cfa,
    pub saved: Vec<(u8, Saved)>,
    pub is_signal_trampoline: bool,
}

impl Recipe {
    pub fn of_row(row: &UnwindTableRow<usize>, description: &Description) -> Option<Self> {
        let number = |register: gimli::Register| {
            u8::try_from(register.0).ok().filter(|&number| usize::from(number) < DWARF_REGISTERS)
        };
        let bytes = |expression| {
            description
                .expression(expression)
                .filter(|bytes| bytes.len() <= MAX_EXPRESSION_BYTES)
                .map(Box::from)
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Offset(number(*register)?, *offset)
            }
            CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
        };
        let mut saved = Vec::with_capacity(8);
        for (register, rule) in row.registers() {
            let Some(register) = number(*register) else { continue };
            let rule = match rule {
                RegisterRule::Undefined => Saved::Lost,
                RegisterRule::SameValue => Saved::InRegister(register),
                RegisterRule::Offset(offset) => Saved::AtCfa(*offset),
                RegisterRule::ValOffset(offset) => Saved::IsCfa(*offset),
                RegisterRule::Register(other) => Saved::InRegister(number(*other)?),
                RegisterRule::Expression(expression) => Saved::AtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Saved::IsExpression(bytes(expression)?),
                _ => return None,
            };
            saved.push((register, rule));
        }
        let mut recipe =
            Self { cfa, saved, is_signal_trampoline: description.is_signal_trampoline() };
        recipe.raise_cfa_over_return_address();
        Some(recipe)
    }

    /// glibc's lazy binder for arm64 leaves out of its CFA what the PLT pushed before it. No
    /// function keeps its return address in its caller's frame, so the CFA is just above that.
    fn raise_cfa_over_return_address(&mut self) {
        let Some(&Saved::AtCfa(slot @ 0..=8)) = self.rule_for(RETURN_ADDRESS) else { return };
        let (Cfa::Offset(_, offset), false) =
            (&mut self.cfa, self.is_signal_trampoline || !HAS_LINK_REGISTER)
        else {
            return;
        };
        *offset = offset.wrapping_add(slot + 8);
        for (_, rule) in &mut self.saved {
            if let Saved::AtCfa(offset) = rule {
                *offset = offset.wrapping_sub(slot + 8);
            }
        }
    }

    pub fn rule_for(&self, register: u8) -> Option<&Saved> {
        self.saved.iter().find(|(number, _)| *number == register).map(|(_, rule)| rule)
    }

    /// Turns `registers` into the caller's.
    pub fn step(&self, registers: &mut RegisterFile, stack: &StackMemory) -> Step {
        match self.caller(registers, stack) {
            Ok(caller) => {
                *registers = caller;
                Step::Moved
            }
            Err(step) => step,
        }
    }

    fn caller(&self, registers: &RegisterFile, stack: &StackMemory) -> Result<RegisterFile, Step> {
        let is_on_stack = match self.rule_for(RETURN_ADDRESS) {
            Some(Saved::Lost) => return Err(Step::Root),
            None if !HAS_LINK_REGISTER => return Err(Step::Unsupported),
            // `vfork` and `longjmp` keep it in a register on any processor, and need not move the stack.
            Some(&Saved::InRegister(other)) => other == IP,
            rule => rule.is_some(),
        };
        let value_of = |register: u8| registers[usize::from(register)].ok_or(Step::Unreadable);
        let load = |address| stack.word(address).ok_or(Step::Unreadable);
        let cfa = match &self.cfa {
            Cfa::Offset(register, offset) => value_of(*register)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => evaluate(expression, None, registers, stack)?,
        };
        let mut caller = [None; DWARF_REGISTERS];
        CALLEE_SAVED
            .iter()
            .for_each(|&register| caller[usize::from(register)] = registers[usize::from(register)]);
        caller[usize::from(SP)] = Some(cfa);
        for (register, rule) in &self.saved {
            let value = match rule {
                Saved::Lost => Err(Step::Unsupported),
                Saved::AtCfa(offset) => {
                    // An epilogue's rules still name the slots that it popped, and perf copies
                    // nothing below the stack pointer. Such a register is already restored.
                    let slot = cfa.wrapping_add_signed(*offset);
                    let is_popped =
                        CALLEE_SAVED.contains(register) && Some(slot) < registers[usize::from(SP)];
                    load(slot)
                        .or_else(|step| if is_popped { value_of(*register) } else { Err(step) })
                }
                Saved::IsCfa(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Saved::InRegister(other) => value_of(*other),
                Saved::AtExpression(expression) => {
                    evaluate(expression, Some(cfa), registers, stack).and_then(load)
                }
                Saved::IsExpression(expression) => {
                    evaluate(expression, Some(cfa), registers, stack)
                }
            };
            caller[usize::from(*register)] =
                if [SP, RETURN_ADDRESS].contains(register) { Some(value?) } else { value.ok() };
        }
        let return_address = caller[usize::from(RETURN_ADDRESS)]
            .take()
            .map_or_else(|| value_of(RETURN_ADDRESS), Ok)?;
        let unsigned = if HAS_LINK_REGISTER {
            return_address & ((1 << address_bits()) - 1)
        } else {
            return_address
        };
        caller[usize::from(IP)] = Some(unsigned);
        let is_above = caller[usize::from(SP)] > registers[usize::from(SP)];
        match caller[usize::from(IP)] {
            _ if !is_above && is_on_stack && !self.is_signal_trampoline => Err(Step::Implausible),
            Some(0) if !self.is_signal_trampoline => Err(Step::Root),
            Some(..pilotlight_ebpf::arch::USER_END) => Ok(caller),
            _ => Err(Step::Implausible),
        }
    }
}

fn evaluate(
    expression: &[u8],
    cfa: Option<u64>,
    registers: &RegisterFile,
    stack: &StackMemory,
) -> Result<u64, Step> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation =
        gimli::Expression(EndianSlice::new(expression, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut progress = evaluation.evaluate();
    loop {
        progress = match progress.map_err(|_| Step::Unsupported)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: 8, .. } => evaluation
                .resume_with_memory(gimli::Value::Generic(
                    stack.word(address).ok_or(Step::Unreadable)?,
                )),
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.get(usize::from(register.0)).copied().flatten();
                evaluation
                    .resume_with_register(gimli::Value::Generic(value.ok_or(Step::Unreadable)?))
            }
            _ => return Err(Step::Unsupported),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Step::Unsupported),
    }
}
