//! HotSpot's code for x86-64.

mod edges;
mod instructions;
mod stub_exit;

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic, Register};
use pilotlight_ebpf::x86_64::X86_64;

use super::frame::{Caller, Frame, Shape, Slot, Stuck};
use super::machine::{Edges, Machine};
use super::machine_code::MachineCode;
use crate::arch::{Flow, Outline};
use instructions::{FRAMELESS, Instructions, is};

impl Machine for X86_64 {
    fn outline(&self, code: &mut MachineCode, address: u64) -> Option<Outline> {
        let this = Instructions(code).at(address)?;
        let flow = match this.flow_control() {
            FlowControl::Next => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::UnconditionalBranch => Flow::Jump(this.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::Either(this.near_branch_target()),
            FlowControl::Return => Flow::Return,
            _ => Flow::Unknown,
        };
        Some(Outline { address, end: this.next_ip(), writes_sp: false, flow })
    }

    fn is_poll(&self, code: &mut MachineCode, address: u64) -> bool {
        let this = Instructions(code).at(address);
        this.is_some_and(|it| it.mnemonic() == Mnemonic::Test && it.memory_size().size() > 0)
    }

    fn follows_a_call(&self, code: &mut MachineCode, address: u64) -> bool {
        Instructions(code).follows_a_call(address)
    }

    fn frameless_caller(&self, frame: Frame) -> Result<Caller, Stuck> {
        frame.caller(FRAMELESS)
    }

    fn partial_caller(
        &self,
        code: &mut MachineCode,
        frame: Frame,
        entry: u64,
        frame_bytes: u64,
    ) -> Option<Result<Caller, Stuck>> {
        let mut code = Instructions(code);
        if code.in_overwritten_prologue(entry, frame.pc) {
            return Some(Err(Stuck::Unsure));
        }
        let shape =
            code.in_prologue(entry, frame.pc, frame_bytes).or_else(|| code.in_epilogue(frame.pc));
        let Some(shape) = shape else {
            return code.is_about_to_leave(frame.pc).then_some(Err(Stuck::Unsure));
        };
        let is_partial =
            matches!(shape.return_address, Slot::FromSp(_)) && shape != Shape::whole(frame_bytes);
        is_partial.then(|| frame.caller(shape))
    }

    fn pushed_bytes(&self, code: &mut MachineCode, frame: Frame) -> u64 {
        Instructions(code).popped_before_jump_back(frame.pc).unwrap_or(0)
    }

    fn stub_caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck> {
        stub_exit::caller(frame, code)
    }

    fn field_that_becomes_sp(&self, code: &mut MachineCode, address: u64) -> Option<u16> {
        let load = Instructions(code).at(address)?;
        (is(&load, Mnemonic::Mov, Register::RSP) && load.memory_base() == Register::R15)
            .then_some(())?;
        load.memory_displacement64().try_into().ok()
    }

    fn pool_cache_slot(&self) -> i64 {
        -6
    }

    fn edges(
        &self,
        code: &mut MachineCode,
        whole: Range<u64>,
        entries: &[Range<u64>],
    ) -> Option<Box<dyn Edges>> {
        Some(Box::new(edges::Found::in_code(code, whole, entries)?))
    }
}
