//! The few kinds of object that lead to asyncio's tasks and to classes. Each is known by its type before it is read.

use pilotlight_ebpf::go::Words;

use crate::runtime::image::Image;
use crate::runtime::outside::Pages;

/// Byte offsets, named after their structure and field.
#[derive(Clone, Copy)]
pub struct TaskOffsets {
    pub interpreter_modules: u16,
    /// Since 3.14, the head of a list of tasks.
    pub thread_tasks: u16,
    /// Since 3.11 the frame is inside, and before that this points at it.
    pub coroutine_frame: u16,
    /// A byte. In 3.10 it is the frame's.
    pub coroutine_state: u16,
    /// The values, or in 3.10 a pointer to them.
    pub frame_values: u16,
    /// How many values there are; in 3.9 and since 3.14, a pointer past the last.
    pub frame_top: u16,
}

/// The addresses of type objects.
#[derive(Clone, Copy)]
pub struct Types {
    pub coroutine: u64,
    pub generator: u64,
    pub async_generator: u64,
    /// What `async for` awaits.
    pub generator_step: u64,
    pub set: u64,
    pub reference: u64,
    pub function: u64,
    /// `staticmethod`, `classmethod` and `property`, which hold functions.
    pub holders: [u64; 3],
}

impl Types {
    pub fn of(image: &Image) -> Option<Self> {
        let at = |name| image.symbol(name).map(|symbol| symbol.start.0);
        Some(Self {
            coroutine: at("PyCoro_Type")?,
            generator: at("PyGen_Type")?,
            async_generator: at("PyAsyncGen_Type")?,
            generator_step: at("_PyAsyncGenASend_Type").unwrap_or(0),
            set: at("PySet_Type")?,
            reference: at("_PyWeakref_RefType")?,
            function: at("PyFunction_Type")?,
            holders: [
                at("PyStaticMethod_Type")?,
                at("PyClassMethod_Type")?,
                at("PyProperty_Type")?,
            ],
        })
    }
}

/// Where an object's own fields begin.
pub const BODY: u16 = 16;

pub struct Objects<'a> {
    pub pages: &'a Pages,
    pub minor: u8,
    pub bias: u64,
    /// Where the text of a plain string is.
    pub ascii_text: u16,
}

impl Objects<'_> {
    /// As the file has it.
    pub fn type_of(&self, object: u64) -> u64 {
        self.pages.field(object, 8).wrapping_sub(self.bias)
    }

    pub fn length_of(&self, dictionary: u64) -> u64 {
        self.pages.field(dictionary, BODY)
    }

    pub fn item(&self, dictionary: u64, name: &str) -> Option<u64> {
        self.entries(dictionary)?
            .find(|&[key, _]| self.is_string(key, name))
            .map(|[_, value]| value)
    }

    /// The keys and values of a dictionary that has its own keys, as a module's and a class's have.
    pub fn entries(&self, dictionary: u64) -> Option<impl Iterator<Item = [u64; 2]>> {
        const MAX_ENTRIES: u64 = 1 << 16;
        let keys = self.pages.field(dictionary, 32);
        let [_, form, _, third, fourth] = self.pages.words(keys)?;
        let (start, count, entry_bytes) = if self.minor < 11 {
            let index_bytes = if form <= 0xff {
                1
            } else if form <= 0xffff {
                2
            } else {
                4
            };
            (form.wrapping_mul(index_bytes).wrapping_add(40), fourth, 24)
        } else {
            let [_, log_of_index_bytes, kind, ..] = form.to_le_bytes();
            (
                1u64.checked_shl(log_of_index_bytes.into())? + 32,
                third,
                if kind == 0 { 24 } else { 16 },
            )
        };
        // An entry ends with its key and its value.
        let ends = (1..=count.min(MAX_ENTRIES))
            .map(move |index| keys.wrapping_add(start).wrapping_add(index * entry_bytes));
        Some(ends.map_while(|end| self.pages.words(end.wrapping_sub(16))))
    }

    fn is_string(&self, object: u64, text: &str) -> bool {
        let start = object.wrapping_add(self.ascii_text.into());
        self.pages.field(object, BODY) == text.len() as u64
            && text
                .bytes()
                .zip(0..)
                .all(|(byte, index)| self.pages.value(start.wrapping_add(index)) == Some(byte))
    }

    /// The first that an instance of a Python class was given.
    pub fn first_attribute(&self, instance: u64) -> u64 {
        let pages = self.pages;
        let in_dictionary = |dictionary| pages.word(pages.field(dictionary, 40));
        let [values, dictionary] = pages.words(instance.wrapping_sub(32)).unwrap_or_default();
        match self.minor {
            ..=10 => in_dictionary(pages.field(instance, BODY)),
            11 if values != 0 => pages.word(values),
            12 if dictionary & 1 != 0 => pages.word(dictionary.wrapping_add(1)),
            11 | 12 => in_dictionary(dictionary),
            _ => pages.field(instance, BODY + 8),
        }
    }
}
