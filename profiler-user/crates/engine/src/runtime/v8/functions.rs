//! Names functions from their SharedFunctionInfo, and remembers them when that has moved.

use std::sync::Arc;

use foldhash::HashMap;
use model::{FrameKind, Pid};
use pilotlight_ebpf::runtime::v8::identity;

use super::build::V8;
use super::heap::{Heap, is_object};
use super::script::{Script, base_name};
use super::strings;
use crate::runtime::frame::{ENTRY_BYTES, RuntimeFrame};

/// Of all scripts together, with their source maps: 1.5 MiB. Scripts beyond that have no lines.
const MAX_LINES: usize = 384 << 10;

/// One thread's view of the heap. Each thread that runs JavaScript numbers its own scripts.
#[derive(Clone, Copy)]
pub struct Isolate<'a> {
    pub build: &'a V8,
    pub heap: Heap<'a>,
    pub thread: Pid,
}

impl Isolate<'_> {
    /// Of the function whose SharedFunctionInfo is at `shared` now.
    pub fn identity(self, shared: u64) -> Option<u64> {
        let Self { build: V8 { offsets, types, .. }, heap, .. } = self;
        heap.type_of(shared).filter(|&kind| kind == types.shared)?;
        let fields = heap.field(shared, offsets.shared_script)?;
        let [script, _, _] = fields;
        Some(identity(fields, heap.field(script, offsets.script_id).unwrap_or(0)))
    }
}

#[derive(Clone)]
pub enum Function {
    /// One of V8's own, such as `Array.prototype.map`, which has a native name already.
    Builtin,
    Scripted(Arc<Scripted>),
}

pub struct Scripted {
    name: Arc<str>,
    script: Arc<Script>,
    /// The file that it was made from, where a source map says.
    origin: Option<Arc<str>>,
    /// Where it begins in its script.
    pub start: Option<u32>,
}

impl Scripted {
    pub fn frame(&self, script_offset: Option<u32>, kind: FrameKind) -> RuntimeFrame {
        let line_of = |offset| match self.origin.as_ref().zip(self.script.map.as_ref()) {
            Some((own, map)) => {
                map.origin(offset).filter(|(file, _)| *file == own).map(|(_, line)| line)
            }
            None => self.script.line_of(offset),
        };
        let [line, start_line] =
            [script_offset, self.start].map(|offset| offset.and_then(line_of).unwrap_or(0));
        let file = self.origin.as_ref().unwrap_or(&self.script.name);
        RuntimeFrame::new(self.name.clone(), file.clone(), line, kind).starting_at(start_line)
    }
}

#[derive(Default)]
pub struct Functions {
    by_address: HashMap<(u64, u64), Function>,
    /// For a function that moved between the sample and now.
    by_identity: HashMap<(Pid, u64), Function>,
    scripts: HashMap<(Pid, i32), (u32, Arc<Script>)>,
    lines: usize,
    /// Without the lines.
    pub bytes: usize,
}

impl Functions {
    pub fn line_bytes(&self) -> usize {
        self.lines * size_of::<u32>()
    }

    /// The function that had this `identity` when its SharedFunctionInfo was at `shared`.
    pub fn get(&mut self, isolate: Isolate, shared: u64, identity: u64) -> Option<Function> {
        if let Some(known) = self.by_address.get(&(shared, identity)) {
            return Some(known.clone());
        }
        let holds = || isolate.identity(shared) == Some(identity);
        let function = if holds() { self.read(isolate, shared) } else { None };
        let (Some(function), true) = (function, holds()) else {
            return self.by_identity.get(&(isolate.thread, identity)).cloned();
        };
        self.bytes += ENTRY_BYTES;
        self.by_address.insert((shared, identity), function.clone());
        // Under a debugger, V8 11 hides the script from BPF, and identities are then not unique.
        let V8 { offsets, types, .. } = isolate.build;
        if isolate.heap.child(shared, offsets.shared_script, &[types.script]).is_some() {
            self.by_identity.insert((isolate.thread, identity), function.clone());
        }
        Some(function)
    }

    fn read(&mut self, isolate: Isolate, shared: u64) -> Option<Function> {
        const DEBUGGED_SCRIPT: u64 = 24;
        let Isolate { build: V8 { offsets, types, .. }, heap, .. } = isolate;
        let script = heap.field(shared, offsets.shared_script)?;
        let script = match heap.type_of(script)? {
            kind if kind == types.script => script,
            kind if kind == types.debug_info => {
                heap.child(script, DEBUGGED_SCRIPT, &[types.script])?
            }
            _ => return Some(Function::Builtin),
        };
        // The script of a WebAssembly module has no text, and its functions only lead into that module.
        let source = heap.field(script, offsets.script_source)?;
        if heap.type_of(source)? >= strings::FIRST_OTHER_TYPE
            || strings::length(heap, source) == Some(0)
        {
            return Some(Function::Builtin);
        }
        let (name, start) = name_and_start(isolate, heap.field(shared, offsets.shared_name)?)?;
        let script = self.script(isolate, script)?;
        let name = if name.is_empty() { "<anonymous>" } else { &name };
        let mapped = script.map.as_ref().zip(start);
        let origin = mapped.and_then(|(map, start)| Some(map.origin(start)?.0.clone()));
        let name = mapped.and_then(|(map, start)| map.name(start)).unwrap_or(name);
        let name: Arc<str> =
            format!("{name} ({})", base_name(origin.as_ref().unwrap_or(&script.name))).into();
        self.bytes += ENTRY_BYTES + name.len();
        Some(Function::Scripted(Arc::new(Scripted { name, script, origin, start })))
    }

    fn script(&mut self, isolate: Isolate, script: u64) -> Option<Arc<Script>> {
        let Isolate { build: V8 { offsets, .. }, heap, thread } = isolate;
        let key = (thread, heap.integer(script, offsets.script_id)?);
        // A later thread may get the same ID, and give the same number to another script.
        let length = strings::length(heap, heap.field(script, offsets.script_source)?)?;
        if let Some((_, known)) = self.scripts.get(&key).filter(|(known, _)| *known == length) {
            return Some(known.clone());
        }
        let script = Arc::new(Script::read(heap, offsets, script, thread, MAX_LINES - self.lines)?);
        self.lines += script.line_count();
        self.bytes += ENTRY_BYTES + script.name.len();
        self.scripts.insert(key, (length, script.clone()));
        Some(script)
    }
}

/// A function that has been compiled keeps both in its ScopeInfo, after parts that flags announce.
fn name_and_start(isolate: Isolate, scope: u64) -> Option<(String, Option<u32>)> {
    const HAS_CLASS_VARIABLE: u32 = 1 << 10;
    const HAS_OWN_NAME: u32 = 3 << 12;
    const HAS_INFERRED_NAME: u32 = 1 << 14;
    /// With this many locals, their names are in a table of their own.
    const MANY_LOCALS: u64 = 75;
    let Isolate { build: V8 { offsets, types, .. }, heap, .. } = isolate;
    if heap.type_of(scope)? != types.scope {
        return Some((strings::text(heap, scope)?, None));
    }
    let flags: u32 = heap.field(scope, offsets.scope_flags)?;
    let slots = |flag, count: u64| if flags & flag != 0 { 8 * count } else { 0 };
    let locals = u64::try_from(heap.integer(scope, offsets.scope_local_count)?).ok()?;
    let local_slots = locals + if locals < MANY_LOCALS { locals } else { 1 };
    let own = offsets.scope_locals + 8 * local_slots + slots(HAS_CLASS_VARIABLE, 1);
    let inferred = own + slots(HAS_OWN_NAME, 2);
    let start = offsets.scope_start.unwrap_or(inferred + slots(HAS_INFERRED_NAME, 1));

    let mut name = String::new();
    for (flag, offset) in [(HAS_OWN_NAME, own), (HAS_INFERRED_NAME, inferred)] {
        if flags & flag == 0 || !name.is_empty() {
            continue;
        }
        // A number or `undefined` stands for no name.
        let string = heap.field(scope, offset)?;
        if is_object(string) && heap.type_of(string)? < strings::FIRST_OTHER_TYPE {
            name = strings::text(heap, string)?;
        }
    }
    Some((name, heap.integer(scope, start).and_then(|start| start.try_into().ok())))
}
