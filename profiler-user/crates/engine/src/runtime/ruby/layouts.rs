//! Where each version keeps what is read. No version publishes that, so these are from their sources.

use pilotlight_ebpf::runtime::interpreter::ruby::Ruby;

/// Where a class keeps its name, and a singleton class its object.
#[derive(Clone, Copy)]
pub enum Classes {
    /// Among hidden instance variables, in a table.
    Table,
    /// The same, in an array whose order the class's shape gives.
    Shapes,
    Fields {
        path: u16,
        attached: u16,
    },
}

pub struct Layout {
    pub version: [u32; 2],
    pub walk: Ruby,
    /// An ID up to this one is its own serial number.
    pub last_operator: u64,
    pub singleton_flag: u64,
    pub classes: Classes,
    /// In the body of instructions: their lines, that table's length, and its index.
    pub body_lines: u16,
}

const RUBY_3_1: Layout = Layout {
    version: [3, 1],
    walk: Ruby { frame_bytes: 64, thread_context: 40, has_length_in_flags: 1 },
    last_operator: 169,
    singleton_flag: 1 << 12,
    classes: Classes::Table,
    body_lines: 120,
};
const RUBY_3_2: Layout = Layout {
    version: [3, 2],
    walk: Ruby { frame_bytes: 64, thread_context: 48, has_length_in_flags: 0 },
    classes: Classes::Shapes,
    body_lines: 112,
    ..RUBY_3_1
};
const RUBY_3_3: Layout = Layout {
    version: [3, 3],
    walk: Ruby { frame_bytes: 56, ..RUBY_3_2.walk },
    classes: Classes::Fields { path: 152, attached: 128 },
    ..RUBY_3_2
};
const RUBY_3_4: Layout =
    Layout { version: [3, 4], last_operator: 170, singleton_flag: 1 << 13, ..RUBY_3_3 };
const RUBY_4_0: Layout = Layout {
    version: [4, 0],
    last_operator: 171,
    classes: Classes::Fields { path: 152, attached: 136 },
    ..RUBY_3_4
};

pub static LAYOUTS: [Layout; 5] = [RUBY_3_1, RUBY_3_2, RUBY_3_3, RUBY_3_4, RUBY_4_0];
