//! Tells a code object from a later one at its address. BPF and user space must agree on it.

use bytemuck::{Pod, Zeroable};

use super::{ABSENT, Offsets};
use crate::runtime::hash::mix;

/// What one read of a string gives.
pub type Words = [u64; 5];

/// Bits of a string's form.
pub mod form {
    pub const COMPACT: u64 = 1 << 5;
    pub const ASCII: u64 = 1 << 6;

    #[inline(always)]
    pub fn character_bytes(form: u64) -> u64 {
        form >> 2 & 7
    }
}

/// The words around a code object's names. They never change, and since 3.12 hold a serial number.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Identity(pub [u64; 6]);

/// What was last read of a file's name, which a caller's code often shares.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FileName {
    pub address: u64,
    pub hash: u64,
}

impl Identity {
    const FILE: usize = 3;
    const NAME: usize = 4;
    const QUALIFIED_NAME: usize = 5;

    #[inline(always)]
    pub fn address(code: u64, offsets: &Offsets) -> u64 {
        code.wrapping_add(offsets.code_file.into()).wrapping_sub(8 * Self::FILE as u64)
    }

    /// Its products do not wait for each other, as those of [`mix`] would.
    #[inline(always)]
    fn hash(&self) -> u64 {
        const FACTORS: [u64; 6] =
            [0x7f4a_7c15, 0x1ce4_e5b9, 0x1331_11eb, 0x6659_fd93, 0x4f6c_dd1d, 0x2545_f491];
        let products = self.0.iter().zip(FACTORS).map(|(word, factor)| word.wrapping_mul(factor));
        products.fold(0, u64::wrapping_add)
    }

    /// The same pointers may lead to other names, so this reads them. Even a serial number does not
    /// vouch for those in a forked child, which counts on from its parent's.
    #[inline(always)]
    pub fn fingerprint(
        &self,
        offsets: &Offsets,
        file: &mut FileName,
        read: impl Fn(u64) -> Words + Copy,
    ) -> u32 {
        let (name, qualified_name) = (self.0[Self::NAME], self.0[Self::QUALIFIED_NAME]);
        let shown_name = if offsets.code_qualified_name == ABSENT || qualified_name == name {
            // It is interned, and so has its hash.
            let [length, hash, ..] = read(name.wrapping_add(offsets.object_length.into()));
            mix(length, hash)
        } else {
            hash_text(qualified_name, offsets, read)
        };
        let address = self.0[Self::FILE];
        if file.address != address {
            *file = FileName { address, hash: hash_text(address, offsets, read) };
        }
        (mix(mix(mix(self.hash(), shown_name), file.hash), 0) >> 32) as u32
    }
}

/// Covers a string's length and last 40 bytes.
#[inline(always)]
fn hash_text(address: u64, offsets: &Offsets, read: impl Fn(u64) -> Words) -> u64 {
    let [length, _, form, ..] = read(address.wrapping_add(offsets.object_length.into()));
    let form = form >> (offsets.form_shift % 32);
    let is_ascii = form & form::ASCII != 0;
    let start = u64::from(if is_ascii { offsets.ascii_text } else { offsets.compact_text });
    // With the terminator. What follows it in the last word is the string's own, and stays as it is.
    let text_words = (length.wrapping_mul(form::character_bytes(form)) / 8).wrapping_add(1);
    let end = address.wrapping_add(start).wrapping_add(text_words.wrapping_mul(8));
    let tail = read(end.wrapping_sub(size_of::<Words>() as u64));
    // The words before the text may change. A mask, as the verifier would follow every branch.
    let text = tail.iter().rev().zip(0u64..).map(|(word, from_end)| {
        word & (crate::table::opaque(from_end.wrapping_sub(text_words)) as i64 >> 63) as u64
    });
    text.fold(length, mix)
}
