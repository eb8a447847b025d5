//! Finds the blob of generated code that holds an address, and notices when it was replaced.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::collections::Lull;
use super::compiled::Compiled;
use super::offsets::{Heaps, Offsets};
use super::peek::{Object, Peek};
use super::reader::Reader;
use super::tenancy::Tenancy;
use crate::runtime::frame::RuntimeFrame;

/// The cache starts over when it is full.
const MAX_CACHE_BYTES: usize = 2 << 20;
const BLOB_BYTES: usize = 512;
const MAX_HEAPS: u32 = 8;
const MAX_HOPS: usize = 2048;
const FREE_SEGMENT: u8 = 0xff;
const MAX_FRAME_WORDS: u32 = 1 << 17;

struct Heap {
    memory: Range<u64>,
    /// A byte for each segment: how many segments to go back toward the start of its block.
    segment_map: u64,
    segment_shift: u32,
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    /// By the address of the block. They never overlap.
    blobs: BTreeMap<u64, (Blob, Tenancy)>,
    bytes: usize,
}

pub struct Blob {
    identity: Identity,
    pub code: Range<u64>,
    /// With the return address; 0 where the frame has no fixed size.
    pub frame_bytes: u64,
    pub contents: Contents,
}

pub enum Contents {
    Interpreter,
    Compiled(Box<Compiled>),
    /// Moves arguments between the conventions of interpreted and compiled code.
    Adapter(Arc<RuntimeFrame>),
    Stub(Arc<RuntimeFrame>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    end: u64,
    name_address: u64,
    /// No two compilations share one.
    compile_id: Option<u32>,
}

impl CodeCache {
    pub fn read(offsets: &Offsets, peek: Peek) -> Option<Self> {
        let (list, length) = match &offsets.heaps {
            Heaps::One(address) => (*address, 1),
            Heaps::Several(offsets) => {
                let array = peek.u64(offsets.array_at, 0)?;
                (peek.u64(array, offsets.data)?, peek.u32(array, offsets.length)?)
            }
        };
        let heap = |index: u32| {
            let (heap, offsets) = (peek.u64(list, 8 * u64::from(index))?, &offsets.code);
            Some(Heap {
                memory: peek.u64(heap, offsets.heap_memory + offsets.space_start)?
                    ..peek.u64(heap, offsets.heap_memory + offsets.space_end)?,
                segment_map: peek.u64(heap, offsets.heap_segment_map + offsets.space_start)?,
                segment_shift: peek.u32(heap, offsets.heap_segment_shift).filter(|&n| n < 16)?,
            })
        };
        (1..=MAX_HEAPS).contains(&length).then_some(())?;
        let heaps = (0..length).map(heap).collect::<Option<_>>()?;
        Some(Self { heaps, blobs: BTreeMap::new(), bytes: 0 })
    }

    pub fn cached_bytes(&self) -> usize {
        self.bytes
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(&address))
    }

    /// The blob that was at `address` when the sample was taken, and the count of cached bytes.
    pub fn find(&mut self, address: u64, reader: Reader) -> Option<(&mut Blob, &mut usize)> {
        if self.bytes > MAX_CACHE_BYTES {
            (self.blobs, self.bytes) = Default::default();
        }
        let block = self.known(address, reader).or_else(|| self.learn(address, reader))?;
        let (blob, tenancy) = self.blobs.get_mut(&block)?;
        let was_there =
            matches!(blob.contents, Contents::Interpreter) || tenancy.covers(reader.sampled_ns);
        (blob.code.contains(&address) && was_there).then_some((blob, &mut self.bytes))
    }

    fn known(&mut self, address: u64, reader: Reader) -> Option<u64> {
        let (&block, (blob, tenancy)) = self.blobs.range_mut(..=address).next_back()?;
        (address < blob.identity.end).then_some(())?;
        let is_compiled = blob.identity.compile_id.is_some();
        // Some stubs are freed with no collection.
        let lull = if is_compiled { reader.lull } else { Lull::default() };
        if tenancy.needs_a_look(reader.sampled_ns, lull) {
            (Header::read(block, is_compiled, reader)?.identity == blob.identity).then_some(())?;
            tenancy.renew(reader.sampled_ns, reader.started_ns, lull);
        }
        Some(block)
    }

    fn learn(&mut self, address: u64, reader: Reader) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.memory.contains(&address))?;
        let block = heap.block_of(address, reader.peek)?;
        let blob = Blob::read(block, reader)?;
        let end = blob.identity.end;
        (address < end && end <= heap.memory.end).then_some(())?;
        let overlapped =
            self.blobs.range(..end).rev().take_while(|(_, (other, _))| other.identity.end > block);
        let overlapped: Vec<u64> = overlapped.map(|(&start, _)| start).collect();
        let previous = overlapped.iter().filter_map(|start| self.blobs.remove(start));
        let previous = previous.map(|(_, tenancy)| tenancy);
        let tenancy = Tenancy::begin(reader.end_look(), reader.offsets.has_sweeper, previous);
        self.blobs.insert(block, (blob, tenancy));
        self.bytes += BLOB_BYTES;
        Some(block)
    }
}

impl Heap {
    fn block_of(&self, address: u64, peek: Peek) -> Option<u64> {
        let mut segment = (address - self.memory.start) >> self.segment_shift;
        for _ in 0..MAX_HOPS {
            match peek.u8(self.segment_map, segment)? {
                0 => return Some(self.memory.start + (segment << self.segment_shift)),
                FREE_SEGMENT => return None,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

/// A block's header, and that of the blob after it.
struct Header {
    identity: Identity,
    blob: Object,
}

impl Header {
    fn read(block: u64, is_compiled: bool, Reader { peek, offsets, .. }: Reader) -> Option<Self> {
        let offsets = &offsets.code;
        let size = if is_compiled { offsets.nmethod_bytes } else { offsets.blob_bytes };
        let both = peek.object(block, offsets.block_bytes + size)?;
        (both.u8(offsets.block_is_used)? == 1).then_some(())?;
        let blob = both.after(offsets.block_bytes);
        let identity = Identity {
            end: block
                .checked_add(offsets.block_bytes + u64::from(blob.u32(offsets.blob_size)?))?,
            name_address: blob.u64(offsets.blob_name)?,
            compile_id: if is_compiled { blob.u32(offsets.nmethod_compile_id) } else { None },
        };
        Some(Self { identity, blob })
    }
}

impl Blob {
    fn read(block: u64, reader: Reader) -> Option<Self> {
        let Reader { peek, offsets, .. } = reader;
        let name_address = Header::read(block, false, reader)?.identity.name_address;
        let name = peek.c_string(name_address)?;
        let is_compiled = name == "nmethod" || name == "native nmethod";
        let Header { identity, blob } = Header::read(block, is_compiled, reader)?;
        let start = block.checked_add(offsets.code.block_bytes)?;
        let code = offsets.parts.code.of(start, &blob)?;
        let is_sound = identity.name_address == name_address
            && block < code.start
            && code.end <= identity.end
            && !name.is_empty()
            && !name.contains(|letter: char| !letter.is_ascii() || letter.is_control());
        is_sound.then_some(())?;
        let contents = match &*name {
            "Interpreter" => Contents::Interpreter,
            "I2C/C2I adapters" => Contents::Adapter(RuntimeFrame::stub(&name)),
            _ if is_compiled => Contents::Compiled(Box::new(Compiled::new(start, &blob, offsets)?)),
            _ => Contents::Stub(RuntimeFrame::stub(&name)),
        };
        // Some stubs give -1.
        let words = blob.u32(offsets.code.blob_frame_words)?;
        let frame_bytes = if words <= MAX_FRAME_WORDS { 8 * u64::from(words) } else { 0 };

        Some(Self { identity, code, frame_bytes, contents })
    }
}
