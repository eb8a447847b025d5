//! One function in a stack.

use super::sample::{ModuleId, StringId};

/// The root of a stack that does not reach its thread's entry point.
pub const TRUNCATED: &str = "[truncated]";
/// The leaf that stands for rare callees, folded away to bound a profile's size. It is a
/// kernel frame where they ended in the kernel.
pub const PRUNED: &str = "[pruned]";

/// A runtime's function whose name was gone when it was read.
pub const UNKNOWN: &str = "[unknown]";
/// The file of a script's function that is written in C.
pub const BUILT_IN: &str = "<built-in>";

/// The numbers are stored on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    #[default]
    Native = 0,
    /// Inlined into the frame before it.
    Inlined = 1,
    Kernel = 2,
    Jit = 3,
    Interpreted = 4,
    /// Native code with no symbol.
    Unnamed = 5,
    /// Not a function: [`TRUNCATED`], [`PRUNED`] or a label's value.
    Marker = 6,
}

impl FrameKind {
    pub const ALL: [Self; 7] = [
        Self::Native,
        Self::Inlined,
        Self::Kernel,
        Self::Jit,
        Self::Interpreted,
        Self::Unnamed,
        Self::Marker,
    ];

    /// The kind of a frame from a format that marks none.
    pub fn of_plain_name(name: &str) -> Self {
        let digits = name.rsplit_once("+0x").map(|(_, digits)| digits);
        let is_offset = digits.is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok());
        match name {
            TRUNCATED | PRUNED => Self::Marker,
            _ if is_offset => Self::Unnamed,
            _ => Self::Native,
        }
    }

    /// A function's name in a table: with `_[k]` if it is the kernel's.
    pub fn label(self, name: &str) -> String {
        format!("{name}{}", if self == Self::Kernel { self.suffix() } else { "" })
    }

    /// What folded stacks add to the name.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Inlined => "_[i]",
            Self::Kernel => "_[k]",
            Self::Jit => "_[j]",
            _ => "",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: StringId,
    pub kind: FrameKind,
    /// See [`Self::owner`].
    pub is_of_runtime: bool,
    pub file: StringId,
    pub line: u32,
    /// Where the function is declared; 0 where that is not known.
    pub start_line: u32,
    /// Tells the blocks of code on one line apart, as DWARF has it.
    pub discriminator: u32,
    /// The function's name as the linker knows it, where that is another.
    pub linkage_name: StringId,
    pub module: ModuleId,
    /// In the module's ELF layout; 0 where it is not kept.
    pub address: u64,
}

/// Whose code a frame runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Program,
    /// An interpreter's or a virtual machine's own functions and stubs.
    Runtime,
    Kernel,
}

impl Frame {
    pub fn owner(&self) -> Owner {
        match self.kind {
            FrameKind::Kernel => Owner::Kernel,
            _ if self.is_of_runtime => Owner::Runtime,
            _ => Owner::Program,
        }
    }
}

/// An executable file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: StringId,
    pub build_id: StringId,
}
