//! Before 3.11, code does not know its class, but its function does. That is found among the classes
//! of the module that has the code's file.

use foldhash::HashMap;
use host::Memory;

use super::build::Python;
use super::objects::{BODY, Objects, Types};
use crate::runtime::outside::Pages;

const MAX_MODULES: usize = 1 << 13;
/// That one search looks at.
const MAX_OBJECTS: usize = 1 << 13;
const TYPE_FLAGS: u16 = 168;
const TYPE_DICTIONARY: u16 = 264;
const MAKES_CLASSES: u64 = 1 << 31;

#[derive(Default)]
pub struct Classes {
    bias: u64,
    /// Each module's dictionary, by its file. A stale one only leads to no function with that code.
    by_file: HashMap<String, u64>,
    /// How many modules there were when that was read.
    modules: u64,
}

/// Where a function has its code, its qualified name and its own dictionary.
fn function_fields(minor: u8) -> [u16; 3] {
    if minor < 10 { [16, 104, 72] } else { [48, 40, 88] }
}

impl Classes {
    pub fn new(bias: u64) -> Self {
        Self { bias, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.by_file.len() * 128
    }

    /// `text` reads a string.
    pub fn qualified_name(
        &mut self,
        code: u64,
        file: &str,
        python: &Python,
        memory: Memory,
        text: impl Fn(u64) -> Option<String>,
    ) -> Option<String> {
        let (pages, offsets) = (Pages::new(memory), &python.settings.offsets);
        let objects = Objects {
            pages: &pages,
            minor: python.minor,
            bias: self.bias,
            ascii_text: offsets.ascii_text,
        };
        let interpreter = pages
            .field(python.settings.runtime.wrapping_add(self.bias), offsets.runtime_interpreters);
        let modules = pages.field(interpreter, python.tasks.interpreter_modules);
        if !self.by_file.contains_key(file) && self.modules != objects.length_of(modules) {
            self.modules = objects.length_of(modules);
            let known = foldhash::HashSet::from_iter(self.by_file.values().copied());
            let dictionaries =
                objects.entries(modules)?.map(|[_, module]| pages.field(module, BODY));
            let with_file =
                |dictionary| Some((text(objects.item(dictionary, "__file__")?)?, dictionary));
            let new = dictionaries.filter(|it| !known.contains(it)).filter_map(with_file);
            self.by_file.extend(new.take(MAX_MODULES - self.by_file.len()));
        }
        let function = function_with(code, *self.by_file.get(file)?, python.types?, &objects)?;
        text(pages.field(function, function_fields(python.minor)[1]))
    }
}

/// Looks through classes, those in them, and what wraps their functions.
fn function_with(code: u64, module: u64, types: Types, objects: &Objects) -> Option<u64> {
    let (pages, [function_code, _, function_dictionary]) =
        (objects.pages, function_fields(objects.minor));
    let values = |dictionary| {
        objects.entries(dictionary).into_iter().flatten().map(|[_, value]| value).take(MAX_OBJECTS)
    };
    let (mut pending, mut seen) = (Vec::from_iter(values(module)), foldhash::HashSet::default());
    while let Some(object) = pending.pop().filter(|_| seen.len() < MAX_OBJECTS) {
        let kind = objects.type_of(object);
        if !seen.insert(object) || pending.len() > MAX_OBJECTS {
            continue;
        } else if kind == types.function && pages.field(object, function_code) == code {
            return Some(object);
        } else if kind == types.function {
            pending.extend(objects.item(pages.field(object, function_dictionary), "__wrapped__"));
        } else if types.holders.contains(&kind) {
            pending.extend([BODY, BODY + 8, BODY + 16].map(|offset| pages.field(object, offset)));
        } else if pages.field(pages.field(object, 8), TYPE_FLAGS) & MAKES_CLASSES != 0 {
            pending.extend(values(pages.field(object, TYPE_DICTIONARY)));
        }
    }
    None
}
