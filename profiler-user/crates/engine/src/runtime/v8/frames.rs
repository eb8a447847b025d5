//! Turns what BPF read of one frame into named frames, once for each place in the code.

use std::sync::Arc;

use foldhash::HashMap;
use model::{ChainEntry, FrameKind, Pid};
use pilotlight_ebpf::runtime::v8::Frame;

use super::code::{Call, Code, interpreted_at, is_unchanged};
use super::functions::{Function, Functions, Isolate, Scripted};
use crate::runtime::frame::{ENTRY_BYTES, RuntimeFrame};

/// Beside the scripts' lines. Everything is forgotten when there is more.
const MAX_BYTES: usize = 3 << 20;

/// Leaf first.
pub type Frames = Vec<Arc<RuntimeFrame>>;

/// An address in generated code, with the hash of what was around it.
pub type Spot = (ChainEntry, u32);

/// What runs at one spot.
pub struct Compiled {
    /// The identity of the function that the code was made for.
    pub owner: u64,
    pub frames: Frames,
}

#[derive(Default)]
pub struct FrameCache {
    pub functions: Functions,
    /// By spot, and by the identity of the frame's function.
    compiled: HashMap<(u64, u32, u64), Option<Arc<Compiled>>>,
    /// By the frame's function, its address and its bytecode offset.
    interpreted: HashMap<(Pid, u64, u64, u16), Arc<RuntimeFrame>>,
    /// By the address of the name, which the entry keeps alive. Many spots share a line.
    shared: HashMap<(usize, u32, FrameKind), Arc<RuntimeFrame>>,
    bytes: usize,
}

impl FrameCache {
    pub fn cached_bytes(&self) -> usize {
        self.bytes + self.functions.bytes + self.functions.line_bytes()
    }

    pub fn keep_within_bounds(&mut self) {
        if self.bytes + self.functions.bytes > MAX_BYTES {
            *self = Self::default();
        }
    }

    pub fn frame(
        &mut self,
        function: &Scripted,
        script_offset: Option<u32>,
        kind: FrameKind,
    ) -> Arc<RuntimeFrame> {
        let frame = function.frame(script_offset, kind);
        let key = (Arc::as_ptr(&frame.name).addr(), frame.line, kind);
        let shared = self.shared.entry(key).or_insert_with(|| {
            self.bytes += ENTRY_BYTES;
            Arc::new(frame)
        });
        shared.clone()
    }

    pub fn interpreted(
        &mut self,
        isolate: Isolate,
        frame: Frame,
        function: &Scripted,
    ) -> Arc<RuntimeFrame> {
        let key = (isolate.thread, frame.identity(), frame.shared(), frame.bytecode_offset());
        if let Some(known) = self.interpreted.get(&key) {
            return known.clone();
        }
        let script_offset = interpreted_at(isolate, frame.shared(), frame.bytecode_offset());
        if isolate.identity(frame.shared()) != Some(frame.identity()) {
            return self.frame(function, None, FrameKind::Interpreted);
        }
        // Functions from Node's snapshot have no table of positions.
        let named = self.frame(function, script_offset.or(function.start), FrameKind::Interpreted);
        self.bytes += ENTRY_BYTES;
        self.interpreted.insert(key, named.clone());
        named
    }

    /// Sparkplug's code does not name its function, so it is known only within its own `frame`.
    pub fn compiled(
        &mut self,
        isolate: Isolate,
        (entry, hash): Spot,
        frame: Option<Frame>,
    ) -> Option<Arc<Compiled>> {
        let key = (entry.0, hash, frame.map_or(0, Frame::identity));
        if let Some(known) = self.compiled.get(&key) {
            return known.clone();
        }
        let holds = || is_unchanged(isolate, entry.address().0, hash);
        let Some(code) = holds().then(|| Code::around(isolate, entry.instruction().0))? else {
            // The search is long where there is no header: in WebAssembly, and in the copy of the
            // interpreter that V8 makes when it cannot map its own file again.
            if frame.is_none_or(|frame| isolate.build.may_interpret(frame)) {
                self.bytes += ENTRY_BYTES;
                self.compiled.insert(key, None);
            }
            return None;
        };
        let baseline = || {
            let frame = frame.filter(|it| isolate.identity(it.shared()) == Some(it.identity()))?;
            Some(vec![code.baseline_call(frame.shared())?])
        };
        let calls = code.optimized_calls(!entry.is_interrupted()).or_else(baseline)?;
        let mut compiled = self.name(isolate, &calls)?;
        if !entry.is_interrupted() && code.hides_inlined_callers() {
            compiled.frames.insert(0, RuntimeFrame::unknown());
        }
        let compiled = holds().then(|| Arc::new(compiled))?;
        self.bytes += ENTRY_BYTES + 8 * calls.len();
        self.compiled.insert(key, Some(compiled.clone()));
        Some(compiled)
    }

    /// Whether [`Self::compiled`] found the instructions unchanged, and no header before them.
    pub fn is_outside_compiled_code(&self, (entry, hash): Spot, frame: Frame) -> bool {
        matches!(self.compiled.get(&(entry.0, hash, frame.identity())), Some(None))
    }

    fn name(&mut self, isolate: Isolate, calls: &[Call]) -> Option<Compiled> {
        let (mut owner, mut frames) = (0, Frames::new());
        for (index, &(shared, script_offset)) in calls.iter().enumerate() {
            owner = isolate.identity(shared)?;
            if let Function::Scripted(function) = self.functions.get(isolate, shared, owner)? {
                let kind =
                    if index + 1 < calls.len() { FrameKind::Inlined } else { FrameKind::Jit };
                frames.push(self.frame(&function, script_offset.or(function.start), kind));
            }
        }
        Some(Compiled { owner, frames })
    }
}
