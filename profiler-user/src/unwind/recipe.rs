//! One row of CFI in full: how to recover every register of the caller.

use gimli::{CfaRule, EndianSlice, EvaluationResult, LittleEndian, RegisterRule, UnwindTableRow};
use pilotlight_ebpf::rule::Step;

use super::arch::{CALLEE_SAVED, DWARF_REGISTERS, RETURN_ADDRESS, SP};
use crate::binary::Description;
use crate::raw::StackMemory;

const MAX_EXPRESSION_BYTES: usize = 128;
const MAX_EXPRESSION_STEPS: u32 = 256;

/// By DWARF number. A register whose value cannot be known is absent.
pub type RegisterFile = [Option<u64>; DWARF_REGISTERS];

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
        Some(Self { cfa, saved, is_signal_trampoline: description.is_signal_trampoline() })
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
        if self.rule_for(RETURN_ADDRESS).ok_or(Step::Unsupported)? == &Saved::Lost {
            return Err(Step::Root);
        }
        let value_of = |register: u8| registers[usize::from(register)].ok_or(Step::Unreadable);
        let load = |address| stack.word(address).ok_or(Step::Unreadable);
        let cfa = match &self.cfa {
            Cfa::Offset(register, offset) => value_of(*register)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => evaluate(expression, None, registers, stack)?,
        };
        let mut caller = RegisterFile::default();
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
        // `vfork` and `longjmp` keep the return address in a register, and need not move the stack.
        let is_on_stack = !matches!(self.rule_for(RETURN_ADDRESS), Some(Saved::InRegister(other)) if *other != RETURN_ADDRESS);
        let is_above = caller[usize::from(SP)] > registers[usize::from(SP)];
        match caller[usize::from(RETURN_ADDRESS)] {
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
