//! Names methods from their `Method*`, and notices when another has taken the address.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use model::FrameKind;

use super::names::{class_name, from_modified_utf8};
use super::offsets::{FileIndex, MethodOffsets};
use super::peek::Peek;
use super::reader::Reader;
use super::streams::LineTable;
use super::tenancy::Tenancy;
use crate::runtime::frame::RuntimeFrame;

/// The cache starts over when it is full.
const MAX_CACHE_BYTES: usize = 2 << 20;
/// An entry, its share of a table that is half empty, and the allocator's own words.
const METHOD_BYTES: usize = 400;
const FRAME_BYTES: usize = 128;
const MAX_NAME_BYTES: u16 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Methods {
    by_address: HashMap<u64, Method>,
    bytes: usize,
}

/// All that tells a method from one that may follow it at its address.
#[derive(PartialEq, Eq)]
struct Identity {
    bytecodes: Range<u64>,
    body_end: u64,
    has_lines: bool,
    pool_cache: u64,
    file_slot: Option<u64>,
    class: Vec<u8>,
    name: Vec<u8>,
}

struct Method {
    identity: Identity,
    tenancy: Tenancy,
    name: Arc<str>,
    file: Arc<str>,
    lines: LineTable,
    frames: Vec<Arc<RuntimeFrame>>,
}

impl Methods {
    pub fn cached_bytes(&self) -> usize {
        self.bytes
    }

    pub fn frame(
        &mut self,
        address: u64,
        bytecode_index: u32,
        kind: FrameKind,
        reader: Reader,
    ) -> Option<Arc<RuntimeFrame>> {
        let (method, bytes) = self.find(address, reader)?;
        Some(method.frame(bytecode_index, kind, bytes))
    }

    /// The line is that of the first of `positions` that lies in the method. An interpreter's frame
    /// also holds its class's constant pool cache, which confirms the method.
    pub fn interpreted_frame(
        &mut self,
        address: u64,
        pool_cache: Option<u64>,
        positions: [Option<u64>; 2],
        reader: Reader,
    ) -> Option<Arc<RuntimeFrame>> {
        let (method, bytes) = self.find(address, reader)?;
        if pool_cache.is_some_and(|cache| cache != method.identity.pool_cache) {
            return None;
        }
        let bytecodes = &method.identity.bytecodes;
        let position = positions.into_iter().flatten().find(|at| bytecodes.contains(at));
        let index = position.map_or(0, |position| position - bytecodes.start);
        Some(method.frame(index as u32, FrameKind::Interpreted, bytes))
    }

    fn find(&mut self, address: u64, reader: Reader) -> Option<(&mut Method, &mut usize)> {
        if self.bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        let known = self.by_address.get_mut(&address);
        let Reader { sampled_ns, lull, .. } = reader;
        if known.as_ref().is_none_or(|known| known.tenancy.needs_a_look(sampled_ns, lull)) {
            let identity = Identity::read(address, reader)?;
            match known {
                Some(known) if known.identity == identity => {
                    known.tenancy.renew_reloadable(reader.end_look())
                }
                previous => {
                    let previous = previous.map(|previous| previous.tenancy);
                    let tenancy = Tenancy::begin(reader.end_look(), false, previous);
                    let method = Method::read(identity, tenancy, reader)?;
                    let file_bytes = method.file.len();
                    self.bytes +=
                        METHOD_BYTES + 2 * method.name.len() + file_bytes + method.lines.bytes();
                    self.by_address.insert(address, method);
                }
            }
        }
        let method = self.by_address.get_mut(&address)?;
        method.tenancy.covers(sampled_ns).then_some((method, &mut self.bytes))
    }
}

impl Identity {
    fn read(address: u64, reader: Reader) -> Option<Self> {
        let (peek, offsets) = (reader.peek, &reader.offsets.methods);
        let body_address = peek.u64(address, offsets.method_body)?;
        let body = peek.object(body_address, offsets.body_bytes)?;
        let pool_address = body.u64(offsets.body_pool)?;
        let pool = peek.object(pool_address, offsets.pool_bytes)?;
        let slot = |index: u16| {
            (1..pool.u32(offsets.pool_length)?).contains(&index.into()).then_some(())?;
            pool_address.checked_add(offsets.pool_bytes + 8 * u64::from(index))
        };
        // The bytecodes follow the header, and the line table follows them.
        let start = body_address.checked_add(offsets.body_bytes)?;
        let end = start.checked_add(body.u16(offsets.body_code_size)?.into())?;
        let body_end = body_address.checked_add(8 * u64::from(body.u32(offsets.body_words)?))?;
        (end <= body_end).then_some(())?;
        let class = pool.u64(offsets.pool_class)?;
        let file_index = match reader.offsets.file_index {
            FileIndex::InPool(offset) => pool.u16(offset),
            FileIndex::InClass(offset) => peek.u16(class, offset),
        };
        Some(Self {
            bytecodes: start..end,
            body_end,
            has_lines: u64::from(body.u16(offsets.body_flags)?) & offsets.flag_has_lines != 0,
            pool_cache: pool.u64(offsets.pool_cache)?,
            file_slot: slot(file_index?),
            class: symbol(peek.u64(class, offsets.class_name)?, peek, offsets)?,
            name: symbol(peek.u64(slot(body.u16(offsets.body_name_index)?)?, 0)?, peek, offsets)?,
        })
    }
}

/// No name is empty or holds a zero byte, while freed memory mostly does.
pub fn symbol(address: u64, peek: Peek, offsets: &MethodOffsets) -> Option<Vec<u8>> {
    let length = peek.u16(address, offsets.symbol_length)?.min(MAX_NAME_BYTES);
    peek.bytes(address.checked_add(offsets.symbol_text)?, length.into())
        .filter(|text| !text.is_empty() && !text.contains(&0))
}

impl Method {
    fn read(identity: Identity, tenancy: Tenancy, reader: Reader) -> Option<Self> {
        let class = class_name(&from_modified_utf8(&identity.class));
        let name = format!("{class}.{}", from_modified_utf8(&identity.name)).into();
        let file = identity.file_slot.and_then(|slot| {
            symbol(reader.peek.u64(slot, 0)?, reader.peek, &reader.offsets.methods)
        });
        let file = file.map_or_else(Arc::default, |file| from_modified_utf8(&file).into());
        let mut lines = LineTable::default();
        if identity.has_lines {
            let start = identity.bytecodes.end;
            let length = (identity.body_end - start).min(MAX_LINE_TABLE_BYTES);
            let table = reader.peek.bytes(start, length as usize)?;
            lines = LineTable::decode(&table, reader.offsets.coding).unwrap_or_default();
        }
        Some(Self { identity, tenancy, name, file, lines, frames: Vec::new() })
    }

    fn frame(&mut self, index: u32, kind: FrameKind, cache_bytes: &mut usize) -> Arc<RuntimeFrame> {
        let line = self.lines.line(index);
        let known = self.frames.iter().find(|frame| (frame.line, frame.kind) == (line, kind));
        known.cloned().unwrap_or_else(|| {
            let frame = RuntimeFrame::new(self.name.clone(), self.file.clone(), line, kind);
            // A class file has no line for a declaration, so this is that of the first statement.
            let frame = Arc::new(frame.starting_at(self.lines.line(0)));
            self.frames.push(frame.clone());
            *cache_bytes += FRAME_BYTES;
            frame
        })
    }
}
