//! From an address to its module, function and line.

use std::ops::Range;

use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::hash::mix;
use pilotlight_ebpf::runtime::interpreter::erlang::Erlang;

use crate::runtime::interpreter::{Code, text};
use crate::runtime::outside::Pages;
use crate::runtime::search::last_where;

/// Where a function's code has its module's atom, its own, and its arity.
const FUNCTION_NAMES: u64 = 16;
const MODULE_LINES: u16 = 72;
const MAX_ENTRIES: u64 = 1 << 24;

#[derive(Clone)]
pub struct Modules {
    pub release: u8,
    pub walk: Erlang,
    /// The tables of code are one of these.
    pub maybe_ranges: Vec<u64>,
}

#[derive(Clone)]
pub struct Function {
    pub code: Range<u64>,
    pub module: u64,
    index: u64,
    names: [u64; 3],
    /// Of its module.
    pub signature: u64,
}

impl Function {
    pub fn is_still_there(&self, pages: &Pages) -> bool {
        signature(self.module, pages) == Some(self.signature)
    }
}

fn item(array: u64, index: u64, pages: &Pages) -> Option<u64> {
    pages.value(array.wrapping_add(index.wrapping_mul(8)))
}

/// A module's header ends with the addresses of its functions, and the first of those follows it.
fn functions_of(module: u64, pages: &Pages) -> Option<(u64, u64)> {
    let count = pages.value(module).filter(|count| (1..MAX_ENTRIES).contains(count))?;
    let is_it =
        |&table: &u64| pages.word(table).wrapping_sub(table).wrapping_sub(8 * (count + 1)) < 256;
    Some(((12..24).map(|word| module.wrapping_add(8 * word)).find(is_it)?, count))
}

/// Tells a module from a later one in its place. One of its header's last words points at its MD5.
fn signature(module: u64, pages: &Pages) -> Option<u64> {
    let last_words = (module.wrapping_add(80)..functions_of(module, pages)?.0).step_by(8);
    Some(last_words.map(|word| pages.word(pages.word(word))).fold(0, mix))
}

impl Modules {
    /// From addresses in the file to those in a process.
    pub fn moved_by(&self, bias: u64) -> Self {
        let moved = |address: &u64| address.wrapping_add(bias);
        let walk = bytemuck::cast(bytemuck::cast::<_, [u64; 3]>(self.walk).each_ref().map(moved));
        Self { walk, maybe_ranges: self.maybe_ranges.iter().map(moved).collect(), ..*self }
    }

    /// The address of the sorted starts and ends of all modules, and their count.
    fn ranges(&self, pages: &Pages) -> Option<[u64; 2]> {
        let active = u64::from(pages.value::<u32>(self.walk.active_index)?);
        let mut tables =
            self.maybe_ranges.iter().filter_map(|it| pages.words(it.wrapping_add(32 * active)));
        tables.find(|&[ranges, _]| functions_of(pages.word(ranges), pages).is_some())
    }

    /// The runtime generates its own code before it loads any module.
    pub fn is_before_all(&self, address: u64, pages: &Pages) -> bool {
        self.ranges(pages).is_some_and(|[ranges, _]| address < pages.word(ranges))
    }

    pub fn function_at(&self, address: u64, pages: &Pages) -> Option<Function> {
        let [ranges, count] = self.ranges(pages)?;
        let index =
            last_where(count.min(MAX_ENTRIES), |it| Some(item(ranges, 2 * it, pages)? <= address))?;
        let [module, end] = pages.words(ranges.wrapping_add(16 * index))?;
        let (functions, count) = functions_of(module, pages).filter(|_| address < end)?;
        let index = last_where(count, |it| Some(item(functions, it, pages)? <= address))?;
        let [start, end] = pages.words(functions.wrapping_add(8 * index))?;
        let names = pages.words(start.wrapping_add(FUNCTION_NAMES))?;
        (address < end).then_some(Function {
            code: start..end,
            module,
            index,
            names,
            signature: signature(module, pages)?,
        })
    }

    fn atom(&self, term: u64, pages: &Pages) -> Option<String> {
        const SEGMENTS: u16 = 120;
        let (index, table) = (term >> 6, self.walk.atoms);
        let atom =
            item(item(pages.field(table, SEGMENTS), index >> 10, pages)?, index & 0x3ff, pages)?;
        let [length, name] = pages.words(atom.wrapping_add(24))?;
        // From 28 on it is a binary.
        let name = if self.release < 28 { name } else { (name & !7).wrapping_add(16) };
        text(name, length & 0xffff, pages).filter(|_| term & 0x3f == 0xb)
    }

    pub fn names(&self, function: &Function, address: u64, pages: &Pages) -> Option<Code<u32>> {
        let [module, name, arity] = function.names;
        let (module, name) = (self.atom(module, pages)?, self.atom(name, pages)?);
        let name = match module.strip_prefix("Elixir.") {
            Some(module) => format!("{module}.{name}/{arity}"),
            None => format!("{module}:{name}/{arity}"),
        };
        let (file, first_line) = source(function, None, pages).unwrap_or_default();
        let line =
            source(function, Some(address), pages).filter(|it| it.0 == file).map_or(0, |it| it.1);
        Some(Code { name, file: Some(file), first_line, lines: line })
    }
}

/// The file and the line at an address, or of the function's first.
fn source(function: &Function, address: Option<u64>, pages: &Pages) -> Option<(String, u32)> {
    let table = pages.field(function.module, MODULE_LINES);
    let [files, width, places, all] = pages.words(table)?;
    let [first, end] = pages.words(table.wrapping_add(24 + 8 * function.index))?;
    let count = (end.checked_sub(first)? / 8).min(MAX_ENTRIES);
    let own = match address {
        Some(address) => last_where(count, |it| Some(item(first, it, pages)? <= address))?,
        None => count.checked_sub(1).map(|_| 0)?,
    };
    let index = first.wrapping_sub(all) / 8 + own;
    let place = match width as u32 {
        2 => pages.value::<u16>(places.wrapping_add(index.wrapping_mul(2)))?.into(),
        _ => pages.value::<u32>(places.wrapping_add(index.wrapping_mul(4)))?,
    };
    // A list of characters.
    let cell = |list: u64| (list & 3 == 1).then(|| pages.words::<2>(list & !7))?;
    let cells =
        std::iter::successors(cell(item(files, (place >> 24).into(), pages)?), |&[_, rest]| {
            cell(rest)
        });
    let file =
        cells.take(libc::PATH_MAX as usize).map(|[head, _]| char::from_u32((head >> 4) as u32));
    Some((file.collect::<Option<_>>()?, place & 0xff_ffff))
}
