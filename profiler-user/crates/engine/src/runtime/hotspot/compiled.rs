//! A compiled method, or nmethod: which methods are active at each of its addresses.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use model::{ChainEntry, FrameKind};

use super::landmarks::{Landmarks, Surroundings};
use super::machine_code::MachineCode;
use super::methods::Methods;
use super::offsets::Offsets;
use super::peek::Object;
use super::reader::Reader;
use super::streams::Scope;
use crate::runtime::frame::RuntimeFrame;

const MAX_INLINING_DEPTH: usize = 128;
const SITE_BYTES: usize = 96;
/// A frame may outlive the cache of methods that made it, so each use counts.
const FRAME_BYTES: usize = 48;

pub struct Compiled {
    method: u64,
    code_start: u64,
    /// Where it starts to build its frame. Only a check of the receiver's class comes before.
    pub entry: u64,
    /// Then its entry may lie anywhere in its code.
    pub replaces_a_running_frame: bool,
    /// Trampolines follow the method's own code.
    pub stubs_start: u64,
    deopt_handlers: [Option<u64>; 2],
    /// From the stack pointer: where a deoptimized frame keeps its true return address.
    original_pc_offset: u64,
    metadata: Range<u64>,
    scopes: Range<u64>,
    pc_descs: Range<u64>,
    /// By chain entry.
    sites: HashMap<u64, Site>,
}

struct Site {
    /// Whether the compiler described exactly this address.
    is_exact: bool,
    frames: Box<[Arc<RuntimeFrame>]>,
}

impl Compiled {
    pub fn new(start: u64, header: &Object, Offsets { code, parts, .. }: &Offsets) -> Option<Self> {
        let replaces_a_running_frame = header.u32(code.nmethod_osr_bytecode)?.cast_signed() >= 0;
        let entry = if replaces_a_running_frame { &parts.osr_entry } else { &parts.entry };
        let deopt_handler = |index: usize| parts.deopt_handlers.get(index)?.of(start, header);
        Some(Self {
            method: header.u64(code.nmethod_method)?,
            code_start: parts.code.of(start, header)?.start,
            entry: entry.of(start, header)?,
            replaces_a_running_frame,
            stubs_start: parts.stubs.of(start, header)?,
            deopt_handlers: [0, 1].map(deopt_handler),
            original_pc_offset: header.u32(code.nmethod_original_pc)?.into(),
            metadata: parts.metadata.of(start, header)?,
            scopes: parts.scopes.of(start, header)?,
            pc_descs: parts.pc_descs.of(start, header)?,
            sites: HashMap::default(),
        })
    }

    /// Wrappers of native methods describe no address.
    pub fn is_wrapper(&self) -> bool {
        self.pc_descs.is_empty()
    }

    /// If `return_address` was patched to deoptimize the frame at `sp`, where the true one is.
    pub fn original_pc_at(&self, return_address: u64, sp: u64) -> Option<u64> {
        let is_patched = self.deopt_handlers.contains(&Some(return_address));
        is_patched.then(|| sp.wrapping_add(self.original_pc_offset))
    }

    /// The method itself, at its first line.
    pub fn own_frame(&self, methods: &mut Methods, reader: Reader) -> Option<Arc<RuntimeFrame>> {
        methods.frame(self.method, 0, FrameKind::Jit, reader)
    }

    pub fn describes_exactly(&self, address: u64, reader: Reader) -> bool {
        match self.sites.get(&ChainEntry::returning_to(address).0) {
            Some(site) => site.is_exact,
            None => self.landmarks(reader).is_some_and(|all| all.at(address).is_some()),
        }
    }

    /// The same, for a site whose frames have been asked for.
    pub fn has_described(&self, site: ChainEntry) -> bool {
        self.sites.get(&site.0).is_some_and(|site| site.is_exact)
    }

    /// Leaf first.
    pub fn frames(
        &mut self,
        site: ChainEntry,
        code: &mut MachineCode,
        methods: &mut Methods,
        cache_bytes: &mut usize,
        reader: Reader,
    ) -> Option<Vec<Arc<RuntimeFrame>>> {
        if let Some(Site { frames, .. }) = self.sites.get(&site.0) {
            return Some(frames.to_vec());
        }
        let landmarks = self.landmarks(reader)?;
        let exact = if site.is_interrupted() { None } else { landmarks.at(site.address().0) };
        let scopes = match exact {
            Some(scope) => self.scopes(scope, reader)?,
            None => self.undescribed(site, &landmarks, code, reader)?,
        };
        let mut frames = Vec::new();
        for (index, scope) in scopes.iter().enumerate().rev() {
            let method = self.method_of(scope, reader)?;
            (index > 0 || method == self.method).then_some(())?;
            let kind = if index == 0 { FrameKind::Jit } else { FrameKind::Inlined };
            frames.push(methods.frame(method, scope.bytecode_index, kind, reader)?);
        }
        if frames.is_empty() {
            frames.push(self.own_frame(methods, reader)?);
        }
        *cache_bytes += SITE_BYTES + FRAME_BYTES * frames.len();
        self.sites
            .insert(site.0, Site { is_exact: exact.is_some(), frames: frames.as_slice().into() });
        Some(frames)
    }

    /// Outermost first: the scopes that an instruction with no description of its own is sure to be in.
    fn undescribed(
        &self,
        site: ChainEntry,
        landmarks: &Landmarks,
        code: &mut MachineCode,
        reader: Reader,
    ) -> Option<Vec<Scope>> {
        // With `-XX:+DebugNonSafepoints`, a description covers all the code since the last.
        if let Some(scope) = landmarks.first_after(site.instruction().0) {
            let scopes = self.scopes(scope, reader)?;
            if !scopes.iter().any(|scope| scope.has_values) {
                return Some(scopes);
            }
        }
        match landmarks.around(site.address().0, self.entry, code) {
            Some(Surroundings::Loop(scope)) => self.scopes(scope, reader),
            Some(Surroundings::Between(before, after)) => {
                Some(Scope::shared(&self.scopes(before, reader)?, self.scopes(after, reader)?))
            }
            None => Some(Vec::new()),
        }
    }

    fn landmarks(&self, Reader { peek, offsets, machine, .. }: Reader) -> Option<Landmarks> {
        let (length, offsets) = (self.pc_descs.end - self.pc_descs.start, &offsets.code);
        let (table, stride) = (peek.object(self.pc_descs.start, length)?, offsets.pc_desc_bytes);
        let description = |index| {
            let offset = table.u32(index * stride + offsets.pc_desc_pc)?.cast_signed();
            let scope = table.u32(index * stride + offsets.pc_desc_scope)?;
            Some((self.code_start.wrapping_add_signed(offset.into()), scope))
        };
        let described = (0..length.checked_div(stride)?).map(description).collect::<Option<_>>()?;
        Some(Landmarks { described, machine })
    }

    /// Outermost first.
    fn scopes(&self, mut offset: u32, reader: Reader) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while offset != 0 {
            let at = self.scopes.start.checked_add(offset.into())?;
            (self.scopes.contains(&at) && scopes.len() < MAX_INLINING_DEPTH).then_some(())?;
            let scope =
                Scope::decode(&reader.peek.at_most(at, Scope::MAX_BYTES)?, reader.offsets.coding)?;
            offset = scope.caller;
            scopes.push(scope);
        }
        scopes.reverse();
        Some(scopes)
    }

    fn method_of(&self, scope: &Scope, reader: Reader) -> Option<u64> {
        let index = u64::from(scope.method_number.checked_sub(1)?);
        let slot = self.metadata.start.checked_add(8 * index)?;
        self.metadata.contains(&slot).then_some(())?;
        reader.peek.u64(slot, 0)
    }
}
