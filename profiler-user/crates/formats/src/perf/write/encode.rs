//! Builds records, field by field.

use crate::perf::{BUILD_ID_BYTES, RECORD_HEADER_BYTES};

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    /// Starts a record, which [`Self::end`] completes.
    pub fn record(kind: u32, misc: u32) -> Self {
        Self(Vec::with_capacity(256)).pair(kind, misc)
    }

    pub fn end(mut self) -> Vec<u8> {
        let size = self.0.len() as u16;
        self.0[RECORD_HEADER_BYTES - 2..RECORD_HEADER_BYTES].copy_from_slice(&size.to_le_bytes());
        self.0
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn pair(self, first: u32, second: u32) -> Self {
        self.u32(first).u32(second)
    }

    pub fn words(self, words: &[u64]) -> Self {
        words.iter().fold(self, |bytes, word| bytes.bytes(&word.to_le_bytes()))
    }

    /// Ended by a NUL, and padded to whole words.
    pub fn name(self, name: &[u8]) -> Self {
        const MAX_BYTES: usize = libc::PATH_MAX as usize - 1;
        let name = &name[..name.len().min(MAX_BYTES)];
        self.bytes(name).bytes(&[0; 8][name.len() % 8..])
    }

    /// A name after its length.
    pub fn string(self, text: &str) -> Self {
        let name = Self::default().name(text.as_bytes()).0;
        self.u32(name.len() as u32).bytes(&name)
    }
}

/// A build ID as perf keeps it, and its length.
pub fn padded(build_id: &[u8]) -> ([u8; BUILD_ID_BYTES], u32) {
    let bytes = std::array::from_fn(|index| build_id.get(index).copied().unwrap_or(0));
    (bytes, build_id.len().min(BUILD_ID_BYTES) as u32)
}
