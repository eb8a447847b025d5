use proptest::collection::vec;
use proptest::prelude::*;

use super::heap::Heap;
use super::positions::{Encoding, Position, bytecode_at, position_at};
use super::strings;

fn push_number(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// A heap that begins at address 0.
#[derive(Default)]
struct Words(Vec<u64>);

impl Words {
    fn add(&mut self, words: &[u64]) -> u64 {
        self.0.extend(words);
        8 * (self.0.len() - words.len()) as u64 + 1
    }

    fn string(&mut self, kind: u64, length: u64, fields: &[u64]) -> u64 {
        let map = self.add(&[0, kind << 32]);
        self.add(&[&[map, length << 32], fields].concat())
    }

    fn text(&self, string: u64) -> Option<String> {
        let read = |address: u64, into: &mut [u8]| {
            let bytes = bytemuck::cast_slice::<_, u8>(&self.0).get(address as usize..);
            let bytes = bytes.and_then(|bytes| bytes.get(..into.len()));
            bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
        };
        strings::text(Heap(&read), string)
    }
}

#[test]
fn string_is_put_together_from_parts_of_every_shape() {
    let mut heap = Words::default();
    let latin = heap.string(0x28, 5, &[u64::from_le_bytes(*b"gr\xf6\xdfe...")]);
    let outside = heap.add(&[0xd800_7b97_8a08]) - 1;
    let external = heap.string(0x22, 3, &[0, outside]);
    let thin = heap.string(0x25, 3, &[external]);
    let joined = heap.string(0x21, 8, &[latin, thin]);
    let sliced = heap.string(0x23, 4, &[joined, 2 << 32]);
    assert_eq!(heap.text(joined).unwrap(), "größe計算\u{fffd}");
    assert_eq!(heap.text(sliced).unwrap(), "öße計");
}

#[test]
fn string_that_contains_itself_is_unreadable() {
    let mut heap = Words::default();
    let endless = heap.string(0x21, 8, &[17, 17]);
    assert_eq!((endless, heap.text(endless)), (17, None));
}

#[test]
fn wide_bytecode_counts_with_its_prefix() {
    // Bytecode 2 takes 2, 3 or 5 bytes by the width of its operand.
    let (sizes, bytecode) = ([1, 1, 2, 1, 1, 3, 1, 1, 5], [2, 9, 0, 2, 9, 9, 2, 9]);
    let found =
        [0, 13, 14, 19, 20, 26].map(|at| bytecode_at(&[10, 4, 6, 6], &bytecode, &sizes, at));
    assert_eq!(found, [Some(0), Some(0), Some(2), Some(2), Some(6), None]);
}

proptest! {
    #[test]
    fn position_is_that_of_the_last_entry_reached(
        entries in vec((0..500u64, 0..1u64 << 47, 0..2u64), 0..40),
        offset in 0..9000u64,
    ) {
        for (encoding, flag_bits) in [(Encoding::Signed, 1), (Encoding::Flagged, 2)] {
            let (mut table, mut reached, mut last, mut expected) = (Vec::new(), 0, 0, None);
            for &(distance, position, flag) in &entries {
                let change = position as i64 - std::mem::replace(&mut last, position as i64);
                push_number(&mut table, distance << flag_bits | flag);
                push_number(&mut table, (change << 1 ^ change >> 63) as u64);
                reached += distance;
                expected = if reached <= offset + 1 { Some(Position(position)) } else { expected };
            }
            prop_assert_eq!(position_at(&table, encoding, offset), expected);
        }
    }

    #[test]
    fn any_bytes_give_an_answer_within_bounds(
        table in vec(any::<u8>(), 0..200),
        bytecode in vec(any::<u8>(), 0..200),
        sizes in vec(any::<u8>(), 0..768),
        offset in prop_oneof![0..2000u64, any::<u64>()],
    ) {
        for encoding in [Encoding::Signed, Encoding::Flagged] {
            let found = position_at(&table, encoding, offset).and_then(Position::script_offset);
            prop_assert!(found < Some(1 << 30));
        }
        let found = bytecode_at(&table, &bytecode, &sizes, offset);
        prop_assert!(found <= Some(bytecode.len() as u64 + 255));
    }

    /// Small numbers and near pointers make the words look like strings that refer to each other.
    #[test]
    fn any_heap_gives_a_short_name_or_none(words in vec(prop_oneof![
        (0..64u64).prop_map(|index| 8 * index + 1),
        (0..48u64).prop_map(|small| small << 32),
        any::<u64>(),
    ], 64)) {
        let heap = Words(words);
        for index in 0..64 {
            prop_assert!(heap.text(8 * index + 1).is_none_or(|text| text.chars().count() <= 512));
        }
    }
}
