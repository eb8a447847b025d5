//! A compiled method, or nmethod: which methods are active at each of its addresses.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::methods::Methods;
use super::peek::Object;
use super::reader::Reader;
use super::streams::Scope;
use crate::profile::FrameKind;
use crate::runtime::RuntimeFrame;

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
    deopt_handlers: [u64; 2],
    /// From the stack pointer: where a deoptimized frame keeps its true return address.
    original_pc_offset: u64,
    metadata: Range<u64>,
    scopes: Range<u64>,
    pc_descs: Range<u64>,
    /// By address. The flag tells that the compiler described exactly that address.
    sites: HashMap<u64, (bool, Box<[Arc<RuntimeFrame>]>)>,
}

impl Compiled {
    pub fn new(
        extent: Range<u64>,
        header: &Object,
        Reader { offsets, .. }: Reader,
    ) -> Option<Self> {
        let part = |field| {
            let address = extent.start.checked_add(header.u32(field)?.into())?;
            (address <= extent.end).then_some(address)
        };
        let (scopes, pc_descs) =
            (header.u64(offsets.nmethod_scopes)?, part(offsets.nmethod_pc_descs)?);
        let replaces_a_running_frame = header.u32(offsets.nmethod_osr_bytecode)?.cast_signed() >= 0;
        Some(Self {
            method: header.u64(offsets.nmethod_method)?,
            code_start: header.u64(offsets.blob_code_start)?,
            entry: header.u64(if replaces_a_running_frame {
                offsets.nmethod_osr_entry
            } else {
                offsets.nmethod_verified_entry
            })?,
            replaces_a_running_frame,
            stubs_start: part(offsets.nmethod_stubs)?,
            deopt_handlers: [
                header.u64(offsets.nmethod_deopt_handler)?,
                header.u64(offsets.nmethod_deopt_method_handle_handler)?,
            ],
            original_pc_offset: header.u32(offsets.nmethod_original_pc)?.into(),
            metadata: part(offsets.nmethod_metadata)?..scopes,
            scopes: scopes..pc_descs,
            pc_descs: pc_descs..part(offsets.nmethod_dependencies)?,
            sites: HashMap::default(),
        })
    }

    /// Wrappers of native methods describe no address.
    pub fn is_wrapper(&self) -> bool {
        self.pc_descs.is_empty()
    }

    /// If `return_address` was patched to deoptimize the frame at `sp`, where the true one is.
    pub fn original_pc_at(&self, return_address: u64, sp: u64) -> Option<u64> {
        self.deopt_handlers
            .contains(&return_address)
            .then(|| sp.wrapping_add(self.original_pc_offset))
    }

    /// The method itself, at its first line.
    pub fn own_frame(&self, methods: &mut Methods, reader: Reader) -> Option<Arc<RuntimeFrame>> {
        methods.frame(self.method, 0, FrameKind::Jit, reader)
    }

    pub fn describes_exactly(&self, address: u64, reader: Reader) -> bool {
        match self.sites.get(&address) {
            Some(&(is_exact, _)) => is_exact,
            None => self.description_from(address, reader).is_some_and(|(at, _)| at == address),
        }
    }

    /// Leaf first, for the instruction that ends at or runs through `end`. A description covers
    /// the code between the one before it and its own address.
    pub fn frames(
        &mut self,
        end: u64,
        methods: &mut Methods,
        cache_bytes: &mut usize,
        reader: Reader,
    ) -> Option<Vec<Arc<RuntimeFrame>>> {
        if let Some((_, frames)) = self.sites.get(&end) {
            return Some(frames.to_vec());
        }
        let description = self.description_from(end, reader);
        let frames = match description {
            Some((_, scope @ 1..)) => self.scope_chain(scope, methods, reader)?,
            _ => vec![self.own_frame(methods, reader)?],
        };
        let is_exact = description.is_some_and(|(at, _)| at == end);
        *cache_bytes += SITE_BYTES + FRAME_BYTES * frames.len();
        self.sites.insert(end, (is_exact, frames.as_slice().into()));
        Some(frames)
    }

    /// The first described address at or after `address`, and its scope.
    fn description_from(&self, address: u64, reader: Reader) -> Option<(u64, u32)> {
        let Reader { peek, offsets, .. } = reader;
        let wanted = i32::try_from(address.checked_sub(self.code_start)?).ok()?;
        let length = self.pc_descs.end.checked_sub(self.pc_descs.start)?;
        let (table, stride) = (peek.object(self.pc_descs.start, length)?, offsets.pc_desc_bytes);
        (0..length.checked_div(stride)?).find_map(|index| {
            let offset = table.u32(index * stride + offsets.pc_desc_pc)?;
            let scope = table.u32(index * stride + offsets.pc_desc_scope)?;
            (offset.cast_signed() >= wanted)
                .then(|| (self.code_start.wrapping_add(offset.into()), scope))
        })
    }

    fn scope_chain(
        &self,
        mut offset: u32,
        methods: &mut Methods,
        reader: Reader,
    ) -> Option<Vec<Arc<RuntimeFrame>>> {
        let mut frames = Vec::new();
        while frames.len() < MAX_INLINING_DEPTH {
            let at = self.scopes.start.checked_add(offset.into())?;
            self.scopes.contains(&at).then_some(())?;
            let scope =
                Scope::decode(&reader.peek.at_most(at, Scope::MAX_BYTES)?, reader.build.coding)?;
            let index = u64::from(scope.method_number.checked_sub(1)?);
            let slot = self.metadata.start.checked_add(8 * index)?;
            self.metadata.contains(&slot).then_some(())?;
            let method = reader.peek.u64(slot, 0)?;
            let kind = if scope.caller == 0 { FrameKind::Jit } else { FrameKind::Inlined };
            frames.push(methods.frame(method, scope.bytecode_index, kind, reader)?);
            if scope.caller == 0 {
                return (method == self.method).then_some(frames);
            }
            offset = scope.caller;
        }
        None
    }
}
