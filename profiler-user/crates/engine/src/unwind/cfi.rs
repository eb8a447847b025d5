//! Reads a row of CFI into a recipe, and follows that to the caller.

use gimli::{CfaRule, EndianSlice, EvaluationResult, LittleEndian, RegisterRule, UnwindTableRow};
use model::{StackMemory, USER_END};
use pilotlight_ebpf::rule::Step;

use crate::arch::{Abi, Cfa, Recipe, RegisterFile, Saved};
use crate::binary::Description;

const MAX_EXPRESSION_BYTES: usize = 128;
const MAX_EXPRESSION_STEPS: u32 = 256;

impl Recipe {
    pub fn of_row(
        row: &UnwindTableRow<usize>,
        description: &Description,
        abi: &Abi,
    ) -> Option<Self> {
        let number = |register: gimli::Register| {
            u8::try_from(register.0).ok().filter(|&number| usize::from(number) < abi.registers)
        };
        let bytes = |expression| {
            let bytes = description.expression(expression)?;
            (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Box::from(bytes))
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
        recipe.raise_cfa_over_return_address(abi);
        Some(recipe)
    }

    /// glibc's lazy binder for arm64 leaves out of its CFA what the PLT pushed before it. No
    /// function keeps its return address in its caller's frame, so the CFA is just above that.
    fn raise_cfa_over_return_address(&mut self, abi: &Abi) {
        let Some(&Saved::AtCfa(slot @ 0..=8)) = self.rule_for(abi.return_address) else { return };
        if self.is_signal_trampoline || !abi.has_link_register() {
            return;
        }
        let Cfa::Offset(_, offset) = &mut self.cfa else { return };
        *offset = offset.wrapping_add(slot + 8);
        for (_, rule) in &mut self.saved {
            if let Saved::AtCfa(offset) = rule {
                *offset = offset.wrapping_sub(slot + 8);
            }
        }
    }

    /// Turns `registers` into the caller's.
    pub fn step(
        &self,
        abi: &Abi,
        address_mask: u64,
        registers: &mut RegisterFile,
        stack: &StackMemory,
    ) -> Step {
        match self.caller(abi, address_mask, registers, stack) {
            Ok(caller) => *registers = caller,
            Err(step) => return step,
        }
        Step::Moved
    }

    fn caller(
        &self,
        abi: &Abi,
        address_mask: u64,
        registers: &RegisterFile,
        stack: &StackMemory,
    ) -> Result<RegisterFile, Step> {
        let is_on_stack = match self.rule_for(abi.return_address) {
            Some(Saved::Lost) => return Err(Step::Root),
            None if !abi.has_link_register() => return Err(Step::Unsupported),
            // `vfork` and `longjmp` keep it in a register on any processor, and need not move the stack.
            Some(&Saved::InRegister(other)) => other == abi.ip,
            rule => rule.is_some(),
        };
        let value_of = |register: u8| registers[usize::from(register)].ok_or(Step::Unreadable);
        let load = |address| stack.word(address).ok_or(Step::Unreadable);
        let run = |expression, cfa| evaluate(expression, cfa, registers, stack);
        let cfa = match &self.cfa {
            Cfa::Offset(register, offset) => value_of(*register)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => run(expression, None)?,
        };
        let mut caller: RegisterFile = [None; _];
        for &register in abi.callee_saved {
            caller[usize::from(register)] = registers[usize::from(register)];
        }
        caller[usize::from(abi.sp)] = Some(cfa);
        for (register, rule) in &self.saved {
            let value = match rule {
                Saved::Lost => Err(Step::Unsupported),
                Saved::AtCfa(offset) => {
                    // An epilogue's rules still name the slots that it popped, and perf copies
                    // nothing below the stack pointer. Such a register is already restored.
                    let slot = cfa.wrapping_add_signed(*offset);
                    let is_popped = abi.callee_saved.contains(register)
                        && Some(slot) < registers[usize::from(abi.sp)];
                    load(slot)
                        .or_else(|step| if is_popped { value_of(*register) } else { Err(step) })
                }
                Saved::IsCfa(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Saved::InRegister(other) => value_of(*other),
                Saved::AtExpression(expression) => run(expression, Some(cfa)).and_then(load),
                Saved::IsExpression(expression) => run(expression, Some(cfa)),
            };
            let is_needed = [abi.sp, abi.return_address].contains(register);
            caller[usize::from(*register)] = if is_needed { Some(value?) } else { value.ok() };
        }
        let saved = caller[usize::from(abi.return_address)].take();
        let return_address = saved.map_or_else(|| value_of(abi.return_address), Ok)?;
        caller[usize::from(abi.ip)] = Some(return_address & address_mask);
        let is_above = caller[usize::from(abi.sp)] > registers[usize::from(abi.sp)];
        match caller[usize::from(abi.ip)] {
            _ if !is_above && is_on_stack && !self.is_signal_trampoline => Err(Step::Implausible),
            Some(0) if !self.is_signal_trampoline => Err(Step::Root),
            Some(..USER_END) => Ok(caller),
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
    let known = |value: Option<u64>| value.map(gimli::Value::Generic).ok_or(Step::Unreadable);
    let mut progress = evaluation.evaluate();
    loop {
        progress = match progress.map_err(|_| Step::Unsupported)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(known(stack.word(address))?)
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.get(usize::from(register.0)).copied().flatten();
                evaluation.resume_with_register(known(value)?)
            }
            _ => return Err(Step::Unsupported),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Step::Unsupported),
    }
}
