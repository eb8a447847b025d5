//! WebAssembly's functions. V8 publishes nothing of their C++ structures, so each part is known by
//! what it points at: a tree's root leads back to its header, and code back to its module.

use std::sync::Arc;

use foldhash::HashMap;
use gimli::{EndianSlice, LittleEndian, Reader};
use model::FrameKind;
use pilotlight_ebpf::go::Words;

use crate::runtime::frame::{ENTRY_BYTES, RuntimeFrame};
use crate::runtime::image::Image;
use crate::runtime::outside::Pages;

/// Of the manager of all code, and of a module.
const SEARCHED_WORDS: u64 = 64;
const MAX_SITES: usize = 1 << 12;
const MAX_NAMES_BYTES: u64 = 8 << 20;

/// Where the file has V8's state, and where a piece of code has its size and its function's number.
#[derive(Clone, Copy)]
pub struct Layout {
    state: u64,
    code_size: u16,
    code_function: u16,
}

impl Layout {
    /// Absent for a stripped file.
    pub fn of(image: &Image, major: i64) -> Option<Self> {
        let names = [
            "_ZN2v88internal4wasm12_GLOBAL__N_117global_wasm_stateE",
            "_ZN2v88internal4wasm12_GLOBAL__N_1L17global_wasm_stateE",
        ];
        let state = image.local_addresses(names).into_iter().flatten().next()?;
        let (code_size, code_function) = if major < 13 { (24, 44) } else { (32, 56) };
        Some(Self { state, code_size, code_function })
    }
}

/// What a piece of code says of itself.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Code {
    module: u64,
    start: u64,
    size: u32,
    /// Negative in a table of jumps.
    function: i32,
}

pub struct Assembly {
    layout: Layout,
    /// By instruction, with the address of its code's record. Each is checked before it is used.
    sites: HashMap<u64, (u64, Code, Arc<RuntimeFrame>)>,
    /// By the address of the same record.
    functions: HashMap<u64, (Code, Arc<RuntimeFrame>)>,
}

/// The headers of the `std::map`s in a structure. An empty one is its own first node.
fn trees(structure: u64, pages: &Pages) -> impl Iterator<Item = u64> {
    let headers = (0..SEARCHED_WORDS).map(move |word| structure.wrapping_add(8 * word));
    headers.filter(|&header| {
        pages.field(header, 16) == header || pages.field(pages.field(header, 8), 8) == header
    })
}

/// The value of the last key that is at most `key`.
fn value_in(header: u64, key: u64, pages: &Pages) -> Option<[u64; 2]> {
    const MAX_DEPTH: usize = 64;
    let (mut node, mut found) = (pages.field(header, 8), None);
    for _ in 0..MAX_DEPTH {
        let Some([_, _, left, right, own, value @ ..]) = pages.words::<7>(node) else { break };
        (node, found) = if own <= key { (right, Some(value)) } else { (left, found) };
    }
    found
}

impl Assembly {
    pub fn new(layout: Layout, bias: u64) -> Self {
        let (sites, functions) = Default::default();
        Self {
            layout: Layout { state: layout.state.wrapping_add(bias), ..layout },
            sites,
            functions,
        }
    }

    pub fn bytes(&self) -> usize {
        ENTRY_BYTES * (self.sites.len() + 2 * self.functions.len())
    }

    fn code(&self, record: u64, pages: &Pages) -> Option<Code> {
        let [module, start] = pages.words(record)?;
        let [size, function] =
            [self.layout.code_size, self.layout.code_function].map(|it| pages.field(record, it));
        Some(Code { module, start, size: size as u32, function: function as i32 })
    }

    fn record_at(&self, address: u64, pages: &Pages) -> Option<(u64, Code)> {
        const MAX_UNSORTED: usize = 1 << 16;
        const TREE_BYTES: u64 = 40;
        let manager = Some(pages.word(self.layout.state)).filter(|&it| it != 0)?;
        let [end, module] = value_in(trees(manager, pages).next()?, address, pages)?;
        (address < end).then_some(())?;
        let is_it = |record| {
            let code = self.code(record, pages)?;
            (code.module == module && address.wrapping_sub(code.start) < code.size.into())
                .then_some((record, code))
        };
        // New code waits in a vector after the tree, until V8 itself looks for some.
        trees(module, pages).find_map(|header| {
            let sorted = value_in(header, address, pages).map(|[record, _]| record);
            let [first, end] = pages.words(header.wrapping_add(TREE_BYTES))?;
            let unsorted =
                (first..end).step_by(8).take(MAX_UNSORTED).map_while(|it| pages.value(it));
            sorted.into_iter().chain(unsorted).find_map(is_it)
        })
    }

    /// Absent outside WebAssembly.
    pub fn frame(&mut self, address: u64, pages: &Pages) -> Option<Arc<RuntimeFrame>> {
        if let Some((record, code, frame)) = self.sites.get(&address)
            && self.code(*record, pages) == Some(*code)
        {
            return Some(frame.clone());
        } else if self.sites.len() >= MAX_SITES {
            (self.sites, self.functions) = Default::default();
        }
        let (record, code) = self.record_at(address, pages)?;
        let known = self.functions.get(&record).filter(|(known, _)| *known == code);
        let frame = known.map_or_else(|| frame_of(code, pages), |(_, frame)| frame.clone());
        self.functions.insert(record, (code, frame.clone()));
        self.sites.insert(address, (record, code, frame.clone()));
        Some(frame)
    }
}

fn frame_of(code: Code, pages: &Pages) -> Arc<RuntimeFrame> {
    let Ok(function) = u64::try_from(code.function) else { return RuntimeFrame::stub("[stub]") };
    let name = names_of(code.module, pages).and_then(|names| name_in(&names, function));
    let name = name.unwrap_or_else(|| format!("wasm-function[{function}]"));
    let name = format!("{} (wasm)", model::text::shortened(&name, 512));
    Arc::new(RuntimeFrame::new(name.into(), "".into(), 0, FrameKind::Jit))
}

/// The contents of the module's section `name`.
fn names_of(module: u64, pages: &Pages) -> Option<Vec<u8>> {
    const MAX_SECTIONS: usize = 64;
    const TITLE: &[u8] = b"\x04name";
    let mut vectors = (0..SEARCHED_WORDS)
        .filter_map(|word| pages.words(pages.word(module.wrapping_add(8 * word))));
    let [start, length] = vectors.find(|&[start, _]| pages.value(start) == Some(*b"\0asm"))?;
    let mut offset = 8;
    for _ in 0..MAX_SECTIONS {
        let header =
            pages.bytes(start.wrapping_add(offset), length.checked_sub(offset)?.min(16))?;
        let mut rest = EndianSlice::new(&header, LittleEndian);
        let (id, size) = (rest.read_u8().ok()?, u64::from(rest.read_uleb128_u32().ok()?));
        offset += (header.len() - rest.len()) as u64;
        if id == 0 && rest.starts_with(TITLE) && size <= MAX_NAMES_BYTES {
            return Some(pages.bytes(start.wrapping_add(offset), size)?.get(TITLE.len()..)?.into());
        }
        offset += size;
    }
    None
}

fn name_in(names: &[u8], function: u64) -> Option<String> {
    const OF_FUNCTIONS: u8 = 1;
    fn sized<'a>(
        from: &mut EndianSlice<'a, LittleEndian>,
    ) -> Option<EndianSlice<'a, LittleEndian>> {
        let length = from.read_uleb128_u32().ok()?;
        from.split(length as usize).ok()
    }
    let mut rest = EndianSlice::new(names, LittleEndian);
    let mut parts = std::iter::from_fn(|| Some((rest.read_u8().ok()?, sized(&mut rest)?)));
    let (_, mut list) = parts.find(|(id, _)| *id == OF_FUNCTIONS)?;
    list.read_uleb128().ok()?;
    let mut entries = std::iter::from_fn(|| Some((list.read_uleb128().ok()?, sized(&mut list)?)));
    entries.find(|(number, _)| *number == function).map(|(_, name)| name.to_string_lossy().into())
}
