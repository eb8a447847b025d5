//! Strings, arrays, symbols and classes. Each is known by its type before it is read.

use std::ops::Range;

use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::interpreter::ruby::object;

use super::layouts::{Classes, Layout};
use crate::runtime::interpreter::text;
use crate::runtime::outside::Pages;

/// Of one class.
const MAX_VARIABLES: u64 = 256;

pub struct Objects {
    pub layout: &'static Layout,
    data: Range<u64>,
    /// The variable that points at the VM.
    machine: u64,
    /// The variable that points at the names of all symbols, once it has been found.
    symbols: Option<u64>,
    searches_left: u8,
}

fn item(array: u64, index: u64, pages: &Pages) -> Option<u64> {
    let [flags, _, length, _, apart] = pages.words(array)?;
    let (items, length) = match flags & object::EMBEDDING {
        0 => (apart, length),
        _ => (array.wrapping_add(16), flags >> 15 & 0x7f),
    };
    (flags & object::TYPE == object::ARRAY && index < length)
        .then(|| pages.word(items.wrapping_add(index.wrapping_mul(8))))
}

impl Objects {
    pub fn new(layout: &'static Layout, data: Range<u64>, machine: u64) -> Self {
        Self { layout, data, machine, symbols: None, searches_left: 8 }
    }

    pub fn string(&self, string: u64, pages: &Pages) -> Option<String> {
        let found = self.layout.walk.text_of(string, pages)?;
        text(found.address, found.length, pages)
    }

    fn symbol_in(&self, variable: u64, id: u64, pages: &Pages) -> Option<String> {
        const PER_ARRAY: u64 = 512;
        let serial = if id > self.layout.last_operator { id >> 4 } else { id };
        let names = item(pages.word(variable), serial / PER_ARRAY, pages)?;
        self.string(item(names, serial % PER_ARRAY * 2, pages)?, pages)
    }

    /// `ruby_global_symbols` is not exported. It is the variable by which operators spell themselves.
    pub fn symbol(&mut self, id: u64, pages: &Pages) -> Option<String> {
        if self.symbols.is_none() && pages.words::<1>(self.data.start).is_some() {
            self.searches_left = self.searches_left.checked_sub(1)?;
            let spells = |variable, name: &str| {
                self.symbol_in(variable, name.as_bytes()[0].into(), pages)
                    .is_some_and(|it| it == name)
            };
            let mut variables = self.data.clone().step_by(8);
            self.symbols = variables.find(|&it| spells(it, "+") && spells(it, "<"));
        }
        self.symbol_in(self.symbols?, id, pages)
    }

    /// What goes before the name of a method that `class` owns: `Shop#` or `Shop.`, or nothing if it
    /// has no name.
    pub fn qualifier(&mut self, class: u64, pages: &Pages) -> Option<String> {
        let is_class = |flags| [object::CLASS, object::MODULE].contains(&(flags & object::TYPE));
        let flags = Some(pages.word(class)).filter(|&flags| is_class(flags))?;
        let is_singleton =
            flags & object::TYPE == object::CLASS && flags & self.layout.singleton_flag != 0;
        let (named, separator) = match self.layout.classes {
            _ if !is_singleton => (Some(class), "#"),
            Classes::Fields { attached, .. } => (Some(pages.field(class, attached)), "."),
            _ => (self.hidden_variable(class, "__attached__", pages), "."),
        };
        let named = named.filter(|&named| is_class(pages.word(named)));
        let path = named.and_then(|class| match self.layout.classes {
            Classes::Fields { path, .. } => Some(pages.field(class, path)),
            _ => self.hidden_variable(class, "__classpath__", pages),
        });
        // One that is in a nameless module has an address in its path.
        let path = path.and_then(|path| self.string(path, pages)).filter(|it| !it.starts_with('#'));
        Some(path.map_or_else(String::new, |path| path + separator))
    }

    fn hidden_variable(&mut self, class: u64, name: &str, pages: &Pages) -> Option<u64> {
        let variables = match self.layout.classes {
            Classes::Table => in_table(class, pages),
            _ => self.by_shape(class, pages),
        };
        let is_it = |&(id, _): &(u64, u64)| self.symbol(id, pages).is_some_and(|it| it == name);
        variables?.into_iter().find(is_it).map(|(_, value)| value)
    }

    /// Each ID with its value.
    fn by_shape(&self, class: u64, pages: &Pages) -> Option<Vec<(u64, u64)>> {
        const SHAPE_BYTES: u64 = 32;
        const NO_PARENT: u64 = u32::MAX as u64;
        const ADDS_VARIABLE: u8 = 1;
        // The VM has the array of shapes, and then the root shape, which is its first.
        let mut pairs = (0..128)
            .filter_map(|word| pages.words(pages.word(self.machine).wrapping_add(8 * word)));
        let [shapes, _] =
            pairs.find(|&[all, root]| all == root && pages.field(root, 24) >> 32 == NO_PARENT)?;
        let shape = |id: u64| pages.words::<4>(shapes.wrapping_add(id * SHAPE_BYTES));
        let parent =
            |&[.., last]: &[u64; 4]| (last >> 32 != NO_PARENT).then(|| shape(last >> 32))?;
        let (own, values) = (shape(pages.word(class) >> 32), pages.field(class, 32));
        let variable = |[_, id, count, last]: [u64; 4]| {
            let place = values.wrapping_add(8 * (count as u32).checked_sub(1).map(u64::from)?);
            (last as u8 == ADDS_VARIABLE).then(|| (id, pages.word(place)))
        };
        let line = std::iter::successors(own, parent).take(MAX_VARIABLES as usize);
        Some(line.filter_map(variable).collect())
    }
}

fn in_table(class: u64, pages: &Pages) -> Option<Vec<(u64, u64)>> {
    let table = pages.field(pages.field(class, 24), 8);
    let [first, end, entries] = pages.words(table.wrapping_add(32))?;
    let entry = |index: u64| pages.words(entries.wrapping_add(index.wrapping_mul(24)));
    let entries = (first..end).take(MAX_VARIABLES as usize).map_while(entry);
    // One that was deleted has this hash.
    Some(
        entries.filter_map(|[hash, id, value]| (hash != u64::MAX).then_some((id, value))).collect(),
    )
}
