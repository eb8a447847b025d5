//! Names one frame in the code cache, and steps out of it to a caller that has been checked.

use std::sync::Arc;

use model::ChainEntry;

use super::attempts::Attempts;
use super::code_cache::{CodeCache, Contents};
use super::compiled::Compiled;
use super::continuations::Gates;
use super::frame::{Caller, Frame, Shape, Stuck};
use super::frozen::Frozen;
use super::interpreter::{Interpreter, Running};
use super::machine_code::MachineCode;
use super::methods::Methods;
use super::reader::Reader;
use super::stub_names::StubNames;
use crate::arch::NATIVE;
use crate::runtime::frame::RuntimeFrame;

pub struct Walker {
    code_cache: CodeCache,
    methods: Methods,
    stub_names: StubNames,
    interpreter: LateInterpreter,
    /// Where Java returns to the stub through which C++ calls it; 0 until that exists.
    call_stub_return: u64,
    call_stub: Arc<RuntimeFrame>,
    between_methods: Arc<RuntimeFrame>,
    trampoline: Arc<RuntimeFrame>,
}

pub struct Walked {
    /// Leaf first.
    pub frames: Vec<Arc<RuntimeFrame>>,
    pub caller: Result<Caller, Stuck>,
    /// It is a virtual thread's, and its caller is on the heap.
    pub meets_barrier: bool,
}

impl Walker {
    pub fn new(code_cache: CodeCache, stub_names: StubNames) -> Self {
        Self {
            code_cache,
            methods: Methods::default(),
            stub_names,
            interpreter: LateInterpreter::default(),
            call_stub_return: 0,
            call_stub: RuntimeFrame::stub("call_stub"),
            trampoline: RuntimeFrame::stub("Stub Code"),
            between_methods: RuntimeFrame::stub("Interpreter"),
        }
    }

    pub fn cached_bytes(&self) -> usize {
        self.code_cache.cached_bytes() + self.methods.cached_bytes()
    }

    /// Nothing for code that the JVM did not make.
    pub fn step(&mut self, frame: Frame, frozen: Option<Frozen>, reader: Reader) -> Option<Walked> {
        self.code_cache.contains(frame.instruction()).then_some(())?;
        if self.call_stub_return == 0 {
            let address = reader.peek.u64(reader.offsets.code.call_stub_return_at, 0);
            self.call_stub_return = address.unwrap_or(0);
        }
        let (frames, caller, is_method) = self.leave(frame, frozen, reader);
        let frames = frames.unwrap_or_else(|| vec![RuntimeFrame::unknown()]);
        let address_mask = NATIVE.address_mask(frame.sp.max(frame.pc));
        let caller = caller.map(|caller| Caller { pc: caller.pc & address_mask, ..caller });
        let meets_barrier =
            caller.is_ok_and(|it| reader.gates.is_some_and(|gates| gates.barrier == it.pc));
        let caller = caller.and_then(|caller| {
            let caller = match frozen.map(|frozen| (frozen, frozen.chunk_of(frame))) {
                Some((frozen, Some(chunk))) => {
                    let outermost = frames.last().map(|it| &**it);
                    frozen.caller(chunk, frame, outermost, caller, self.interpreter.get(reader)?)?
                }
                Some((frozen, None)) if meets_barrier => {
                    frozen.beyond_barrier(frame, self.interpreter.get(reader)?)?
                }
                _ if caller.sp >= frame.sp => caller,
                // On arm64 a callee's frame takes the room of the operands that are not in use.
                _ if self.is_chained(caller.pc, reader) => Caller { sp: frame.sp, ..caller },
                _ => return Err(Stuck::Unsure),
            };
            self.may_return_to(caller.pc, is_method, reader).then_some(caller).ok_or(Stuck::Unsure)
        });
        Some(Walked { frames, caller, meets_barrier })
    }

    /// Whether the frame of that code is found by its frame pointer alone.
    fn is_chained(&mut self, pc: u64, reader: Reader) -> bool {
        pc == self.call_stub_return
            || self.interpreter.get(reader).is_ok_and(|it| it.code.contains(&pc))
    }

    /// The frames, the caller, and whether this is a Java method.
    fn leave(
        &mut self,
        frame: Frame,
        frozen: Option<Frozen>,
        reader: Reader,
    ) -> (Option<Vec<Arc<RuntimeFrame>>>, Result<Caller, Stuck>, bool) {
        let one = |frame: &Arc<RuntimeFrame>| Some(vec![frame.clone()]);
        if frame.pc == self.call_stub_return {
            return (one(&self.call_stub), frame.caller(Shape::CHAINED), false);
        }
        let Some((blob, cache_bytes)) = self.code_cache.find(frame.instruction(), reader) else {
            return (None, Err(Stuck::Unsure), false);
        };
        let mut code = MachineCode::new(blob.code.clone(), reader.peek);
        match &mut blob.contents {
            Contents::Interpreter => {
                let Ok(interpreter) = self.interpreter.get(reader) else {
                    return (None, Err(Stuck::Unsure), true);
                };
                let (running, caller) =
                    interpreter.step(&mut code, frame, &mut self.methods, reader);
                let frames = match running {
                    Running::Method(method) => Some(vec![method]),
                    Running::Nothing => one(&self.between_methods),
                    Running::Unknown => None,
                };
                (frames, caller, true)
            }
            Contents::Compiled(compiled) => {
                // On the way from the method to another, which has yet to begin.
                if frame.is_interrupted
                    && frame.pc >= compiled.stubs_start
                    && !compiled.is_wrapper()
                {
                    return (one(&self.trampoline), reader.machine.frameless_caller(frame), false);
                }
                if let Some(caller) =
                    partial_caller(compiled, blob.frame_bytes, frame, &mut code, reader)
                {
                    let own = compiled.own_frame(&mut self.methods, reader);
                    return (own.map(|own| vec![own]), caller, true);
                }
                let site = site(compiled, frame);
                let frames = site.and_then(|site| {
                    compiled.frames(site, &mut code, &mut self.methods, cache_bytes, reader)
                });
                let is_described = site.is_some_and(|it| compiled.has_described(it));
                let pushed =
                    if is_described { 0 } else { reader.machine.pushed_bytes(&mut code, frame) };
                (frames, frame.caller(Shape::whole(blob.frame_bytes + pushed)), true)
            }
            Contents::Adapter(name) => {
                let interpreter = self.interpreter.get(reader);
                (
                    one(name),
                    interpreter.and_then(|it| it.edges.adapter_caller(&mut code, frame)),
                    true,
                )
            }
            Contents::Stub(name) => {
                let stub = self.stub_names.find(frame.instruction(), reader.peek);
                let thaws = |gates: Gates| stub.is_some_and(|it| it.code.start == gates.thaw);
                let caller = if reader.gates.is_some_and(thaws) {
                    frozen.map(Frozen::entry).ok_or(Stuck::Unsure)
                } else if blob.frame_bytes > 0 && !frame.is_interrupted {
                    let pushed = reader.machine.pushed_bytes(&mut code, frame);
                    frame.caller(Shape::whole(blob.frame_bytes + pushed))
                } else {
                    reader.machine.stub_caller(&mut code, frame)
                };
                (one(stub.map_or(name, |stub| &stub.name)), caller, false)
            }
        }
    }

    fn may_return_to(&mut self, pc: u64, is_from_method: bool, reader: Reader) -> bool {
        let call = pc.wrapping_sub(1);
        if !self.code_cache.contains(call) {
            // C++ calls stubs, and never a method.
            return !is_from_method && pc != 0;
        }
        if pc == self.call_stub_return {
            return true;
        }
        let Some((blob, _)) = self.code_cache.find(call, reader) else { return false };
        let follows_a_call = || {
            reader.machine.follows_a_call(&mut MachineCode::new(blob.code.clone(), reader.peek), pc)
        };
        match &blob.contents {
            // It pushes its return addresses itself.
            Contents::Interpreter => true,
            Contents::Compiled(compiled) if compiled.is_wrapper() => follows_a_call(),
            // Only calls that cannot stop for the collector go undescribed.
            Contents::Compiled(compiled) => {
                compiled.original_pc_at(pc, 0).is_some()
                    || compiled.describes_exactly(pc, reader)
                    || (!is_from_method && follows_a_call())
            }
            Contents::Adapter(_) | Contents::Stub(_) => follows_a_call(),
        }
    }
}

/// Read when it is first needed, as the JVM makes it after other code.
#[derive(Default)]
struct LateInterpreter {
    read: Option<Interpreter>,
    attempts: Attempts,
}

impl LateInterpreter {
    fn get(&mut self, reader: Reader) -> Result<&Interpreter, Stuck> {
        if self.read.is_none() && self.attempts.is_due(reader.sampled_ns) {
            self.read = Interpreter::read(reader);
            let is_alive = || reader.peek.u64(reader.offsets.code.interpreter_at, 0).is_some();
            if self.read.is_none() && is_alive() {
                reader.build.give_notice("its interpreter is not the usual one");
            }
        }
        self.read.as_ref().ok_or(Stuck::Unsure)
    }
}

/// Of a compiled method, wherever its frame is not whole.
fn partial_caller(
    compiled: &Compiled,
    frame_bytes: u64,
    frame: Frame,
    code: &mut MachineCode,
    Reader { machine, .. }: Reader,
) -> Option<Result<Caller, Stuck>> {
    // The intrinsics of method handles only jump on.
    if frame_bytes == 0 {
        return Some(machine.frameless_caller(frame));
    }
    frame.is_interrupted.then_some(())?;
    if frame.pc < compiled.entry && !compiled.replaces_a_running_frame {
        return Some(machine.frameless_caller(frame));
    }
    machine.partial_caller(code, frame, compiled.entry, frame_bytes)
}

fn site(compiled: &Compiled, frame: Frame) -> Option<ChainEntry> {
    if frame.is_interrupted {
        return Some(ChainEntry::interrupted(frame.pc));
    }
    let original = compiled.original_pc_at(frame.pc, frame.sp);
    original.map_or(Some(frame.pc), |at| frame.stack.word(at)).map(ChainEntry::returning_to)
}
