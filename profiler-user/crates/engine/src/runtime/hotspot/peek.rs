//! Typed, bounded reads of the JVM's memory.

/// No table or name that we read is longer.
const MAX_READ_BYTES: usize = 1 << 20;
const PAGE_BYTES: u64 = 4096;
const MAX_C_STRING_BYTES: u64 = 96;

/// Fills a buffer from an address, or says that it cannot.
#[derive(Clone, Copy)]
pub struct Peek<'a>(pub &'a dyn Fn(u64, &mut [u8]) -> bool);

impl Peek<'_> {
    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = (length <= MAX_READ_BYTES).then(|| vec![0; length])?;
        (length == 0 || self.0(address, &mut bytes)).then_some(bytes)
    }

    fn array<const N: usize>(self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0(base.checked_add(offset)?, &mut bytes).then_some(bytes)
    }

    pub fn u8(self, base: u64, offset: u64) -> Option<u8> {
        self.array(base, offset).map(u8::from_le_bytes)
    }

    pub fn u16(self, base: u64, offset: u64) -> Option<u16> {
        self.array(base, offset).map(u16::from_le_bytes)
    }

    pub fn u32(self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub fn u64(self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    /// Up to `length` bytes, or those to the end of the page if the next one is not mapped.
    pub fn at_most(self, address: u64, length: u64) -> Option<Vec<u8>> {
        let in_page = length.min(PAGE_BYTES - address % PAGE_BYTES);
        self.bytes(address, length as usize).or_else(|| self.bytes(address, in_page as usize))
    }

    /// One that is too long is cut short.
    pub fn c_string(self, address: u64) -> Option<String> {
        let bytes = self.at_most(address, MAX_C_STRING_BYTES)?;
        Some(String::from_utf8_lossy(model::text::until_nul(&bytes)).into())
    }

    pub fn object(self, address: u64, size: u64) -> Option<Object> {
        self.bytes(address, size.try_into().ok()?).map(Object)
    }
}

/// A copy of a C++ object, which takes one read for all its fields.
pub struct Object(Vec<u8>);

impl Object {
    /// What follows a header of `length` bytes.
    pub fn after(mut self, length: u64) -> Self {
        self.0.drain(..self.0.len().min(length as usize));
        self
    }

    fn array<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.0.get(usize::try_from(offset).ok()?..)?.first_chunk().copied()
    }

    pub fn u8(&self, offset: u64) -> Option<u8> {
        self.array(offset).map(u8::from_le_bytes)
    }

    pub fn u16(&self, offset: u64) -> Option<u16> {
        self.array(offset).map(u16::from_le_bytes)
    }

    pub fn u32(&self, offset: u64) -> Option<u32> {
        self.array(offset).map(u32::from_le_bytes)
    }

    pub fn u64(&self, offset: u64) -> Option<u64> {
        self.array(offset).map(u64::from_le_bytes)
    }
}
