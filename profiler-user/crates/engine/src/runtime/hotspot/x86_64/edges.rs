//! The interpreter's frames are chained through `rbp`, but for the instructions that build one and
//! those that follow its removal, which we find once in its code.

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic, Register};

use super::instructions::{FRAMELESS, Instructions, R13, RAX, RBX, dwarf_number, is};
use super::stub_exit;
use crate::runtime::hotspot::frame::{
    Caller, Frame, METHOD_SLOT, SENDER_SP_SLOT, Shape, Slot, Stuck,
};
use crate::runtime::hotspot::machine::{Edge, Edges};
use crate::runtime::hotspot::machine_code::MachineCode;

const MAX_EXITS: usize = 256;
const MAX_EXIT_INSTRUCTIONS: usize = 32;

/// `pop rax; lea r14, ...`: the return address makes way for the method's locals.
const LIFT_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74";
/// `push rax; push rbp; mov rbp, rsp`
const LINK_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";
const LEAVE: &[u8] = b"\xc9";

pub struct Found {
    entries: Vec<Entry>,
    exits: Vec<Exit>,
}

/// A method's entry, up to where `rbp` points at the new frame.
struct Entry {
    code: Range<u64>,
    /// The addresses of the two sequences above. Entries of some intrinsics build no frame.
    lift_and_link: Option<(u64, u64)>,
}

/// From after `leave` to the jump back: `pop A; mov rsp, B; ...`.
struct Exit {
    code: Range<u64>,
    pop: u64,
    return_address_in: u8,
    sp_in: u8,
    /// A call spoils both registers.
    first_call: u64,
}

fn has_at(code: &mut MachineCode, address: u64, part: &[u8]) -> bool {
    code.bytes(address, part.len() as u64).is_some_and(|bytes| bytes.starts_with(part))
}

impl Found {
    pub fn in_code(
        code: &mut MachineCode,
        whole: Range<u64>,
        entries: &[Range<u64>],
    ) -> Option<Self> {
        let entries = Vec::from_iter(entries.iter().map(|codelet| Entry::find(code, codelet)));
        let exit_after = |at| has_at(code, at, LEAVE).then(|| Exit::find(code, at + 1))?;
        let exits = Vec::from_iter(whole.filter_map(exit_after).take(MAX_EXITS));
        (entries.iter().any(|entry| entry.lift_and_link.is_some()) && !exits.is_empty())
            .then_some(Self { entries, exits })
    }
}

impl Edges for Found {
    fn at(&self, code: &mut MachineCode, frame: Frame) -> Option<Edge> {
        let (at, method) = (frame.instruction(), Some(frame.register(RBX)));
        if let Some(exit) = self.exits.iter().find(|exit| exit.code.contains(&at)) {
            return Some(Edge { method: None, caller: exit.caller(frame) });
        } else if let Some(entry) = self.entries.iter().find(|entry| entry.code.contains(&at)) {
            return Some(Edge { method, caller: entry.caller(code, frame) });
        }
        // A slot that is yet to be pushed lies under the stack pointer, and does not load.
        let is_being_built = frame.is_interrupted
            && frame.bp.wrapping_sub(frame.sp) < 8 * METHOD_SLOT.unsigned_abs();
        is_being_built.then(|| {
            let sp = frame.load(Slot::FromBp(8 * SENDER_SP_SLOT)).or(frame.register(R13));
            let caller = frame.caller(Shape::CHAINED).and_then(|it| Ok(Caller { sp: sp?, ..it }));
            Edge { method, caller }
        })
    }

    fn bytecode_register(&self) -> u8 {
        R13
    }

    fn adapter_caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck> {
        let mut code = Instructions(code);
        let mut caller = if frame.is_interrupted && code.has_yet_to_store_return_address(frame.pc) {
            Caller { pc: frame.register(RAX)?, sp: frame.sp, bp: frame.bp, ..Caller::default() }
        } else {
            frame.caller(FRAMELESS)?
        };
        // From the interpreter, `r13` is also the caller's stack pointer.
        if !code.has_yet_to_note_sp(frame.pc) {
            caller.sp = frame.register(R13)?;
        }
        Ok(caller)
    }
}

impl Entry {
    fn find(code: &mut MachineCode, codelet: &Range<u64>) -> Self {
        let mut find = |part| codelet.clone().find(|&at| has_at(code, at, part));
        let lift_and_link = find(LIFT_RETURN_ADDRESS).zip(find(LINK_FRAME));
        let end = lift_and_link.map_or(codelet.end, |(_, link)| link + LINK_FRAME.len() as u64);
        Self { code: codelet.start..end, lift_and_link }
    }

    fn caller(&self, code: &mut MachineCode, frame: Frame) -> Result<Caller, Stuck> {
        let pc = match self.lift_and_link {
            None => stub_exit::caller(frame, &mut code.part(self.code.clone())).map(|it| it.pc),
            Some((lift, link)) if lift < frame.pc && frame.pc <= link => frame.register(RAX),
            Some((_, link)) if frame.pc == link + 2 => frame.load(Slot::FromSp(8)),
            _ => frame.load(Slot::FromSp(0)),
        };
        Ok(Caller { pc: pc?, sp: frame.register(R13)?, bp: frame.bp, ..Caller::default() })
    }
}

impl Exit {
    fn find(code: &mut MachineCode, start: u64) -> Option<Self> {
        let mut code = Instructions(code);
        // Since JDK 25, it first tells the flight recorder that the frame is gone.
        let is_for_thread = |this: &iced_x86::Instruction| {
            this.mnemonic() == Mnemonic::Mov && this.memory_base() == Register::R15
        };
        let mut instructions =
            code.from(start).take(MAX_EXIT_INSTRUCTIONS).skip_while(is_for_thread);
        let pop = instructions.next().filter(|this| this.mnemonic() == Mnemonic::Pop)?;
        let restore = instructions.next().filter(|this| is(this, Mnemonic::Mov, Register::RSP))?;
        let mut first_call = u64::MAX;
        for this in instructions {
            match this.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall => {
                    first_call = first_call.min(this.ip());
                }
                FlowControl::IndirectBranch | FlowControl::Return => {
                    return Some(Self {
                        code: start..this.next_ip(),
                        pop: pop.ip(),
                        return_address_in: dwarf_number(pop.op0_register())?,
                        sp_in: dwarf_number(restore.op1_register())?,
                        first_call,
                    });
                }
                _ => {}
            }
        }
        None
    }

    fn caller(&self, frame: Frame) -> Result<Caller, Stuck> {
        let pc = match frame.pc {
            pc if pc <= self.pop => frame.load(Slot::FromSp(0)),
            pc if pc <= self.first_call => frame.register(self.return_address_in),
            _ => Err(Stuck::Unsure),
        };
        Ok(Caller { pc: pc?, sp: frame.register(self.sp_in)?, bp: frame.bp, ..Caller::default() })
    }
}
