//! The interpreter's frames. They are chained through `rbp`, but for the instructions that build
//! one and those that follow its removal, which we find once in the interpreter's code.

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{FlowControl, Mnemonic, Register};

use super::frame::{Caller, Frame, R13, RAX, RBX, Shape, Slot, Stuck, dwarf_number};
use super::machine_code::{MachineCode, is};
use super::methods::Methods;
use super::reader::Reader;
use super::stub_exit;
use crate::runtime::frame::RuntimeFrame;

const MAX_CODELETS: usize = 1024;
const MAX_EXITS: usize = 256;
const MAX_EXIT_INSTRUCTIONS: usize = 32;

/// `pop rax; lea r14, ...`: the return address makes way for the method's locals.
const LIFT_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74";
/// `push rax; push rbp; mov rbp, rsp`
const LINK_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";
const LEAVE: u8 = 0xc9;

/// In words from the frame pointer.
pub const SENDER_SP_SLOT: i64 = -1;
const METHOD_SLOT: i64 = -3;
/// Before JDK 9, these are one word nearer, as frames lack their class's mirror.
const POOL_CACHE_SLOT: i64 = -6;
pub const LOCALS_SLOT: i64 = -7;
const BYTECODE_SLOT: i64 = -8;

pub struct Interpreter {
    pub code: Range<u64>,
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
    return_address_in: u8,
    sp_in: u8,
    /// A call spoils both registers.
    first_call: u64,
}

/// Which method a frame runs, as far as we can tell.
pub enum Running {
    Method(Arc<RuntimeFrame>),
    Unknown,
    /// It has returned, and its caller has not resumed.
    Nothing,
}

impl Interpreter {
    pub fn read(reader: Reader) -> Option<Self> {
        let (peek, offsets) = (reader.peek, &reader.offsets.code);
        let queue = peek.u64(offsets.interpreter_at, 0)?;
        let start = peek.u64(queue, offsets.queue_buffer)?;
        let bytes = peek.bytes(start, peek.u32(queue, offsets.queue_end)? as usize)?;
        let end = start.checked_add(bytes.len() as u64)?;

        let (mut entries, mut codelet) = (Vec::new(), start);
        for _ in 0..MAX_CODELETS {
            if codelet == end {
                break;
            }
            let next = codelet.checked_add(peek.u32(codelet, offsets.codelet_size)?.into())?;
            let code = bytes.get((codelet - start) as usize..(next - start) as usize)?;
            let description = peek.c_string(peek.u64(codelet, offsets.codelet_description)?);
            if description.is_some_and(|text| text.starts_with("method entry point")) {
                entries.push(Entry::find(codelet, code));
            }
            codelet = next;
        }

        let mut code = MachineCode::new(start..end, peek);
        let leaves = (start..end).zip(&bytes).filter(|&(_, &byte)| byte == LEAVE);
        let exits = leaves.filter_map(|(at, _)| Exit::find(at + 1, &mut code)).take(MAX_EXITS);
        let exits: Vec<Exit> = exits.collect();
        // Without both, this is not the interpreter that we know.
        (entries.iter().any(|entry| entry.lift_and_link.is_some()) && !exits.is_empty())
            .then_some(Self { code: start..end, entries, exits })
    }

    pub fn step(
        &self,
        frame: Frame,
        methods: &mut Methods,
        reader: Reader,
    ) -> (Running, Result<Caller, Stuck>) {
        let at = frame.instruction();
        if let Some(exit) = self.exits.iter().find(|exit| exit.code.contains(&at)) {
            return (Running::Nothing, exit.caller(frame));
        }
        let mut name = |method: Result<u64, Stuck>, pool_cache, positions| {
            let Ok(method) = method else { return Running::Unknown };
            let frame = methods.interpreted_frame(method, pool_cache, positions, reader);
            frame.map_or(Running::Unknown, Running::Method)
        };
        if let Some(entry) = self.entries.iter().find(|entry| entry.code.contains(&at)) {
            return (name(frame.register(RBX), None, [None; 2]), entry.caller(frame, reader));
        }

        // A slot that is yet to be pushed lies under the stack pointer, and does not load.
        let slot = |words: i64| frame.load(Slot::FromBp(words.wrapping_mul(8)));
        let under_mirror = |words| slot(words + i64::from(reader.offsets.is_before_9())).ok();
        let is_being_built = frame.is_interrupted && frame.bp.wrapping_sub(frame.sp) < 8 * 3;
        let or_register = |slot: Result<u64, Stuck>, register| {
            slot.or_else(|stuck| if is_being_built { frame.register(register) } else { Err(stuck) })
        };
        let running = name(
            or_register(slot(METHOD_SLOT), RBX),
            under_mirror(POOL_CACHE_SLOT),
            [frame.register(R13).ok(), under_mirror(BYTECODE_SLOT)],
        );
        // An adapter and the method's locals lie between this frame and its caller's.
        let sp = or_register(slot(SENDER_SP_SLOT), R13);
        (running, frame.caller(Shape::CHAINED).and_then(|caller| Ok(Caller { sp: sp?, ..caller })))
    }
}

impl Entry {
    fn find(start: u64, code: &[u8]) -> Self {
        let find = |part: &[u8]| {
            Some(start + code.windows(part.len()).position(|window| window == part)? as u64)
        };
        let lift_and_link = find(LIFT_RETURN_ADDRESS).zip(find(LINK_FRAME));
        let end = lift_and_link
            .map_or(start + code.len() as u64, |(_, link)| link + LINK_FRAME.len() as u64);
        Self { code: start..end, lift_and_link }
    }

    fn caller(&self, frame: Frame, reader: Reader) -> Result<Caller, Stuck> {
        let pc = match self.lift_and_link {
            None => {
                let mut code = MachineCode::new(self.code.clone(), reader.peek);
                stub_exit::caller(frame, &mut code).map(|caller| caller.pc)
            }
            Some((lift, link)) if lift < frame.pc && frame.pc <= link => frame.register(RAX),
            Some((_, link)) if frame.pc == link + 2 => frame.load(Slot::FromSp(8)),
            _ => frame.load(Slot::FromSp(0)),
        };
        Ok(Caller { pc: pc?, sp: frame.register(R13)?, bp: frame.bp, ..Caller::default() })
    }
}

impl Exit {
    fn find(start: u64, code: &mut MachineCode) -> Option<Self> {
        let mut instructions = code.from(start);
        let pop = instructions.next().filter(|this| this.mnemonic() == Mnemonic::Pop)?;
        let restore = instructions.next().filter(|this| is(this, Mnemonic::Mov, Register::RSP))?;
        let mut first_call = u64::MAX;
        for this in instructions.take(MAX_EXIT_INSTRUCTIONS) {
            match this.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall => {
                    first_call = first_call.min(this.ip());
                }
                FlowControl::IndirectBranch | FlowControl::Return => {
                    return Some(Self {
                        code: start..this.next_ip(),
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
            pc if pc == self.code.start => frame.load(Slot::FromSp(0)),
            pc if pc <= self.first_call => frame.register(self.return_address_in),
            _ => Err(Stuck::Unsure),
        };
        Ok(Caller { pc: pc?, sp: frame.register(self.sp_in)?, bp: frame.bp, ..Caller::default() })
    }
}
