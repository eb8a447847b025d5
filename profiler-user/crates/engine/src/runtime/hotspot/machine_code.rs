//! The bytes of one blob of code, read a window at a time.

use std::ops::Range;

use super::peek::Peek;

const WINDOW_BYTES: u64 = 1024;

pub struct MachineCode<'a> {
    peek: Peek<'a>,
    extent: Range<u64>,
    window_start: u64,
    window: Vec<u8>,
}

impl<'a> MachineCode<'a> {
    pub fn new(extent: Range<u64>, peek: Peek<'a>) -> Self {
        Self { peek, extent, window_start: 0, window: Vec::new() }
    }

    pub fn part(&self, extent: Range<u64>) -> Self {
        Self::new(extent, self.peek)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.extent.contains(&address)
    }

    /// At least `length` of them, unless the blob ends first.
    pub fn bytes(&mut self, address: u64, length: u64) -> Option<&[u8]> {
        self.contains(address).then_some(())?;
        let left = self.extent.end - address;
        let window_end = self.window_start + self.window.len() as u64;
        if address < self.window_start || address + left.min(length) > window_end {
            self.window = self.peek.bytes(address, left.min(WINDOW_BYTES) as usize)?;
            self.window_start = address;
        }
        Some(&self.window[(address - self.window_start) as usize..])
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const START: u64 = 0x1000;

    /// It panics at a read outside the blob.
    pub fn with_code<T>(bytes: &[u8], look: impl FnOnce(&mut MachineCode) -> T) -> T {
        let read = |address: u64, into: &mut [u8]| {
            into.copy_from_slice(&bytes[(address - START) as usize..][..into.len()]);
            true
        };
        look(&mut MachineCode::new(START..START + bytes.len() as u64, Peek(&read)))
    }
}
