//! A place's name, and how finely it is looked up.

use std::rc::Rc;

use model::FrameKind;

#[derive(Clone, Copy, Debug)]
pub struct SymbolOptions {
    pub inlined_frames: bool,
    /// Above this much DWARF, a file is named from its symbol table alone.
    pub max_debug_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    pub name: Rc<str>,
    pub kind: FrameKind,
    pub file: Option<Rc<str>>,
    pub line: u32,
    /// These three are as [`model::Frame`] has them.
    pub start_line: u32,
    pub discriminator: u32,
    pub linkage_name: Option<Rc<str>>,
}

impl Symbol {
    pub fn bare(name: &str, kind: FrameKind) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }
}

/// The function at a place, then those inlined into it, outermost first.
pub type Symbols = Rc<[Symbol]>;

/// Shares each name and path among the places that have it.
#[derive(Default)]
pub struct Texts(pub foldhash::HashSet<Rc<str>>);

impl Texts {
    pub fn share(&mut self, text: &str) -> Rc<str> {
        let text = model::text::shortened(text, model::text::MAX_NAME_BYTES);
        self.0.get(&*text).cloned().unwrap_or_else(|| {
            let shared = Rc::<str>::from(text);
            self.0.insert(shared.clone());
            shared
        })
    }
}
