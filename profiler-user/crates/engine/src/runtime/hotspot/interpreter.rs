//! The interpreter's frames, which are chained through the frame pointer.

use std::ops::Range;
use std::sync::Arc;

use super::frame::{Caller, Frame, METHOD_SLOT, SENDER_SP_SLOT, Shape, Slot, Stuck};
use super::machine::{Edge, Edges};
use super::machine_code::MachineCode;
use super::methods::Methods;
use super::reader::Reader;
use crate::runtime::frame::RuntimeFrame;

const MAX_CODELETS: usize = 1024;
const MAX_CODE_BYTES: u32 = 1 << 20;
/// Then frames lacked their class's mirror.
const POOL_CACHE_SLOT_BEFORE_9: i64 = -5;

pub struct Interpreter {
    pub code: Range<u64>,
    pub edges: Box<dyn Edges>,
    /// In words from the frame pointer. Under it are those of the locals and of the bytecode.
    pool_cache_slot: i64,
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
        let (peek, machine, offsets) = (reader.peek, reader.machine, &reader.offsets.code);
        let queue = peek.u64(offsets.interpreter_at, 0)?;
        let start = peek.u64(queue, offsets.queue_buffer)?;
        let bytes = peek.u32(queue, offsets.queue_end).filter(|&bytes| bytes <= MAX_CODE_BYTES)?;
        let end = start.checked_add(bytes.into())?;
        // The search would otherwise try to read at each address.
        peek.bytes(start, bytes as usize)?;

        let (mut entries, mut codelet) = (Vec::new(), start);
        for _ in 0..MAX_CODELETS {
            if codelet == end {
                break;
            }
            let next = codelet.checked_add(peek.u32(codelet, offsets.codelet_size)?.into())?;
            (next <= end).then_some(())?;
            let description = peek.c_string(peek.u64(codelet, offsets.codelet_description)?);
            if description.is_some_and(|text| text.starts_with("method entry point")) {
                entries.push(codelet..next);
            }
            codelet = next;
        }
        let edges = machine.edges(&mut MachineCode::new(start..end, peek), start..end, &entries)?;
        let is_old = reader.offsets.is_before_9();
        let pool_cache_slot =
            if is_old { POOL_CACHE_SLOT_BEFORE_9 } else { machine.pool_cache_slot() };
        Some(Self { code: start..end, edges, pool_cache_slot })
    }

    pub fn locals_slot(&self) -> Slot {
        Slot::FromBp(8 * (self.pool_cache_slot - 1))
    }

    pub fn step(
        &self,
        code: &mut MachineCode,
        frame: Frame,
        methods: &mut Methods,
        reader: Reader,
    ) -> (Running, Result<Caller, Stuck>) {
        let mut name = |method: Result<u64, Stuck>, pool_cache, positions| {
            let Ok(method) = method else { return Running::Unknown };
            let frame = methods.interpreted_frame(method, pool_cache, positions, reader);
            frame.map_or(Running::Unknown, Running::Method)
        };
        if let Some(Edge { method, caller }) = self.edges.at(code, frame) {
            return (method.map_or(Running::Nothing, |it| name(it, None, [None; 2])), caller);
        }
        // A slot that is yet to be pushed lies under the stack pointer, and does not load.
        let slot = |words: i64| frame.load(Slot::FromBp(8 * words));
        let in_register = frame.register(self.edges.bytecode_register()).ok();
        let running = name(
            slot(METHOD_SLOT),
            slot(self.pool_cache_slot).ok(),
            [in_register, slot(self.pool_cache_slot - 2).ok()],
        );
        // An adapter and the method's locals lie between this frame and its caller's.
        let sp = slot(SENDER_SP_SLOT);
        (running, frame.caller(Shape::CHAINED).and_then(|caller| Ok(Caller { sp: sp?, ..caller })))
    }
}
