//! An index of a file's CFI, which is kept while the file is open.

/// Our own index, for files whose linker wrote none or that have a `.debug_frame`.
#[derive(Debug, Default)]
pub struct FrameIndex {
    pub entries: Option<Vec<Entry>>,
    pub debug_frame: Vec<u8>,
    pub is_damaged: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub start: u64,
    pub offset: u32,
    pub is_in_debug_frame: bool,
}
