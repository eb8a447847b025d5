//! Fingerprints, on which BPF and user space must agree.

use crate::go::Words;
use crate::table::opaque;

#[inline(always)]
pub fn mix(sum: u64, word: u64) -> u64 {
    (sum.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Covers a text's length and its last 32 bytes.
#[inline(always)]
pub fn hash_tail(address: u64, length: u64, memory: &impl Words) -> Option<u64> {
    let skipped = at_least_0(length.wrapping_sub(32));
    Some(hash_words(memory.words(address.wrapping_add(skipped))?, length))
}

#[inline(always)]
fn at_least_0(number: u64) -> u64 {
    number & !opaque((number as i64 >> 63) as u64)
}

/// Leaves out the bytes after `length`. It has no branches, as the verifier would follow each.
#[inline(always)]
pub fn hash_words(tail: [u64; 4], length: u64) -> u64 {
    let text = tail.into_iter().zip([8u64, 16, 24, 32]).map(|(word, end)| {
        let kept = at_least_0(8u64.wrapping_sub(at_least_0(end.wrapping_sub(length))));
        word & (1u64 << (4 * kept % 64) << (4 * kept % 64)).wrapping_sub(1)
    });
    text.fold(length, mix)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bytes([u8; 96]);

    impl Words for Bytes {
        fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
            let word = |index| self.0[address as usize + 8 * index..].first_chunk().unwrap();
            Some(core::array::from_fn(|index| u64::from_le_bytes(*word(index))))
        }
    }

    #[test]
    fn tail_is_the_last_32_bytes_and_nothing_after() {
        for (length, changed) in (0..64usize).flat_map(|length| (0..96).map(move |it| (length, it)))
        {
            let (before, mut after) = (Bytes([b'a'; 96]), Bytes([b'a'; 96]));
            after.0[changed] = b'b';
            let [before, after] = [before, after].map(|it| hash_tail(0, length as u64, &it));
            assert_eq!(before != after, (length.saturating_sub(32)..length).contains(&changed));
        }
    }
}
