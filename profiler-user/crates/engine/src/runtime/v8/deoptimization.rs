//! In V8 13.6, Maglev records no positions. But each call in its code has a recipe for going back
//! to the interpreter, and that lists the functions that are active there.

use super::positions::number;

/// By opcode. The metadata has none of these, so they hold for this one version.
const OPERANDS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];
const INTERPRETED_FRAME: [u8; 2] = [0, 1];
const BEGIN: [u8; 2] = [14, 15];
/// Copies operations from the same places in an earlier recipe. Higher bytes hold the count too.
const REPEAT: u8 = 44;

pub const SAFEPOINT_HEADER_BYTES: usize = 16;

/// The table that follows a function's instructions.
pub struct Safepoints {
    count: usize,
    pc_bytes: usize,
    index_bytes: usize,
    entry_bytes: usize,
}

/// Where a call can leave optimized code.
#[derive(Debug, PartialEq, Eq)]
pub struct Exit {
    pub index: u64,
    /// The instruction that takes the place of the return address once the code is outdated.
    pub trampoline: u64,
}

impl Safepoints {
    pub fn new([_stack_slots, count, format, _tagged_slots]: [u32; 4]) -> Option<Self> {
        const MAX_COUNT: u32 = 1 << 14;
        let [register_bytes, pc_bytes, index_bytes] =
            [1, 4, 7].map(|shift| (format >> shift & 7) as usize);
        let entry_bytes = 2 * pc_bytes + index_bytes + 1 + register_bytes;
        let has_exits = format & 1 != 0;
        let table = Self { count: count as usize, pc_bytes, index_bytes, entry_bytes };
        (has_exits && count <= MAX_COUNT).then_some(table)
    }

    pub fn bytes(&self) -> usize {
        self.count * self.entry_bytes
    }

    pub fn exit_at(&self, entries: &[u8], return_offset: u64) -> Option<Exit> {
        entries.chunks_exact(self.entry_bytes).find_map(|mut entry| {
            let mut field = |bytes| {
                let bytes = entry.split_off(..bytes)?.iter().rev();
                Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
            };
            let pc = field(self.pc_bytes)?;
            // Both are one too high, so that 0 is none.
            let index = field(self.index_bytes)?.checked_sub(1)?;
            let trampoline = field(self.pc_bytes)?.checked_sub(1)?;
            [pc, trampoline].contains(&return_offset).then_some(Exit { index, trampoline })
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Active {
    /// Of the function, among the code's literals.
    pub literal: u64,
    /// Absent at the function's entry.
    pub bytecode_offset: Option<u64>,
}

/// An opcode, with its first two operands.
type Operation = (u8, [u64; 2]);

/// Outermost first.
pub fn active_functions(recipes: &[u8], start: usize) -> Option<Vec<Active>> {
    let distance = number(&mut recipes.get(start.checked_add(1)?..)?)?;
    let earlier = match distance.try_into().ok()? {
        0 => Vec::new(),
        distance => operations(recipes.get(start.checked_sub(distance)?..)?, &[])?,
    };
    // The low bit is the sign.
    let positive = |operand: u64| (operand & 1 == 0).then_some(operand >> 1);
    let operations = operations(&recipes[start..], &earlier)?.into_iter();
    let frames = operations.filter(|(opcode, _)| INTERPRETED_FRAME.contains(opcode));
    let active = |(_, [offset, literal]): Operation| {
        Some(Active { literal: positive(literal)?, bytecode_offset: positive(offset) })
    };
    frames.map(active).collect()
}

fn operations(mut bytes: &[u8], earlier: &[Operation]) -> Option<Vec<Operation>> {
    BEGIN.contains(bytes.first()?).then_some(())?;
    let mut all = Vec::new();
    while let Some(&opcode) = bytes.split_off_first() {
        if BEGIN.contains(&opcode) && !all.is_empty() {
            break;
        }
        if opcode >= REPEAT {
            let count = match usize::from(opcode).checked_sub(OPERANDS.len()) {
                Some(count) => count,
                None => number(&mut bytes)?.try_into().ok()?,
            };
            all.extend(earlier.get(all.len()..)?.get(..count)?);
            continue;
        }
        let mut first = [0; 2];
        for index in 0..usize::from(OPERANDS[usize::from(opcode)]) {
            let operand = number(&mut bytes)?;
            if let Some(place) = first.get_mut(index) {
                *place = operand;
            }
        }
        all.push((opcode, first));
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_recipe_repeats_parts_of_an_earlier_one() {
        let first = [14, 0, 4, 4, 1, 30, 2, 0, 0, 37, 1, 3, 4, 0, 0];
        let second = [14, 15, 4, 4, 47, 0, 32, 6, 0, 0, 0, 0];
        let active = |literal, bytecode_offset| Active { literal, bytecode_offset };
        let recipes = [&first[..], &second].concat();
        assert_eq!(active_functions(&recipes, 0).unwrap(), [active(1, Some(15)), active(2, None)]);
        assert_eq!(
            active_functions(&recipes, 15).unwrap(),
            [active(1, Some(15)), active(3, Some(16))]
        );
    }

    #[test]
    fn a_call_is_found_by_its_return_address_or_its_trampoline() {
        let table = Safepoints::new([0, 2, 1 | 2 << 4 | 1 << 7, 0]).unwrap();
        let entries = [0x27, 0, 0, 0, 0, 0, 0x0d, 1, 11, 0x56, 5, 0];
        let exit = || Some(Exit { index: 10, trampoline: 0x555 });
        assert_eq!(table.bytes(), entries.len());
        assert_eq!(
            [0x27, 0x10d, 0x555].map(|at| table.exit_at(&entries, at)),
            [None, exit(), exit()]
        );
    }

    proptest! {
        #[test]
        fn any_bytes_give_no_more_frames_than_they_are_long(
            bytes in prop::collection::vec(prop_oneof![0..50u8, Just(14), any::<u8>()], 0..200),
            start in 0..200usize,
            format: u32,
        ) {
            prop_assert!(active_functions(&bytes, start).is_none_or(|all| all.len() <= bytes.len()));
            let exit = Safepoints::new([0, 9, format, 0]).and_then(|table| table.exit_at(&bytes, 1));
            prop_assert!(exit.is_none_or(|exit| exit.index < 1 << 56));
        }
    }
}
