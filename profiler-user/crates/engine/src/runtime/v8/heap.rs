//! Reads objects of V8's heap by their tagged addresses. Any of them may have moved or died.

use bytemuck::Pod;

/// Where an array's elements begin, after its map and its length.
pub const ELEMENTS: u64 = 16;
const INSTANCE_TYPE: u64 = 12;

/// Fills a buffer from an address, and tells whether it could.
#[derive(Clone, Copy)]
pub struct Heap<'a>(pub &'a dyn Fn(u64, &mut [u8]) -> bool);

impl Heap<'_> {
    pub fn value<T: Pod>(self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.0(address, bytemuck::bytes_of_mut(&mut value)).then_some(value)
    }

    pub fn field<T: Pod>(self, object: u64, offset: u64) -> Option<T> {
        is_object(object).then(|| self.value((object - 1).wrapping_add(offset)))?
    }

    /// A small integer.
    pub fn integer(self, object: u64, offset: u64) -> Option<i32> {
        let [tag, value] = self.field::<[i32; 2]>(object, offset)?;
        (tag == 0).then_some(value)
    }

    /// Absent for an object that has moved: its first word then leads to the copy, untagged.
    pub fn type_of(self, object: u64) -> Option<u16> {
        self.field(self.field(object, 0)?, INSTANCE_TYPE)
    }

    /// The object in a field, if it has one of these types.
    pub fn child(self, object: u64, offset: u64, types: &[u16]) -> Option<u64> {
        let child = self.field(object, offset)?;
        types.contains(&self.type_of(child)?).then_some(child)
    }

    pub fn length(self, array: u64) -> Option<u64> {
        self.integer(array, 8)?.try_into().ok()
    }

    /// The contents of an array of bytes, which begin at `offset`.
    pub fn bytes(self, array: u64, offset: u64) -> Option<Vec<u8>> {
        const MAX_BYTES: u64 = 256 << 10;
        let mut bytes = vec![0; self.length(array).filter(|&length| length <= MAX_BYTES)? as usize];
        self.0((array - 1).wrapping_add(offset), &mut bytes).then_some(bytes)
    }
}

pub fn is_object(word: u64) -> bool {
    word & 7 == 1
}
