//! HotSpot's compressed streams: numbers, line tables and the scopes of compiled code.

const MAX_NUMBER_BYTES: u32 = 5;
/// A byte from here up says that more follow.
const CONTINUES: u32 = 192;
const BITS_PER_BYTE: u32 = 6;

/// Since JDK 20, no byte of a number is zero.
#[derive(Clone, Copy, Debug)]
pub enum Coding {
    WithZeros,
    WithoutZeros,
}

struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    coding: Coding,
}

impl Stream<'_> {
    fn unsigned(&mut self) -> Option<u32> {
        let excluded = u32::from(matches!(self.coding, Coding::WithoutZeros));
        let mut sum = 0u32;
        for index in 0..MAX_NUMBER_BYTES {
            let byte = u32::from(*self.bytes.next()?);
            sum = sum.wrapping_add(byte.checked_sub(excluded)? << (BITS_PER_BYTE * index));
            if byte < CONTINUES {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }
}

/// Where each line's bytecodes start, sorted.
#[derive(Debug, Default)]
pub struct LineTable(Box<[(u16, u16)]>);

impl LineTable {
    pub fn decode(bytes: &[u8], coding: Coding) -> Option<Self> {
        const END: u8 = 0;
        const LONG_FORM: u8 = 0xff;
        let mut stream = Stream { bytes: bytes.iter(), coding };
        let (mut index, mut line, mut rows) = (0u16, 0u16, Vec::new());
        while rows.len() <= u16::MAX.into() {
            let (index_step, line_step) = match *stream.bytes.next()? {
                END => {
                    rows.sort_by_key(|&(index, _)| index);
                    return Some(Self(rows.into()));
                }
                LONG_FORM => (stream.signed()?, stream.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            index = i32::from(index).checked_add(index_step)?.try_into().ok()?;
            line = i32::from(line).checked_add(line_step)?.try_into().ok()?;
            rows.push((index, line));
        }
        None
    }

    /// 0 where there is none.
    pub fn line(&self, bytecode_index: u32) -> u32 {
        let after = self.0.partition_point(|&(start, _)| u32::from(start) <= bytecode_index);
        after.checked_sub(1).map_or(0, |row| self.0[row].1.into())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// One method's activation at a place in compiled code.
#[derive(Debug, PartialEq, Eq)]
pub struct Scope {
    /// The offset of the scope that this one is inlined into, or 0.
    pub caller: u32,
    /// Into the nmethod's metadata, from 1.
    pub method_number: u32,
    pub bytecode_index: u32,
    /// It says where locals or operands are, as only a place where the JVM may stop does.
    pub has_values: bool,
}

impl Scope {
    pub const MAX_BYTES: u64 = 5 * MAX_NUMBER_BYTES as u64;

    pub fn decode(bytes: &[u8], coding: Coding) -> Option<Self> {
        let mut stream = Stream { bytes: bytes.iter(), coding };
        let (caller, method_number) = (stream.unsigned()?, stream.unsigned()?);
        // It is stored plus one, as -1 stands for the method's entry.
        let bytecode_index = stream.unsigned()?.saturating_sub(1);
        let has_values = stream.unsigned()? != 0 || stream.unsigned()? != 0;
        Some(Self { caller, method_number, bytecode_index, has_values })
    }

    /// Of two chains, outermost first: the activations that last from the one place to the other.
    pub fn shared(before: &[Self], mut after: Vec<Self>) -> Vec<Self> {
        let pairs = before.iter().zip(&after);
        let mut pairs = pairs.take_while(|(one, other)| one.method_number == other.method_number);
        let parting = pairs.position(|(one, other)| one.bytecode_index != other.bytecode_index);
        // Without a step forward, a loop at any depth may lie between the two.
        let is_forward = |&at: &usize| before[at].bytecode_index < after[at].bytecode_index;
        after.truncate(parting.filter(is_forward).unwrap_or(0) + 1);
        after
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn coding() -> impl Strategy<Value = Coding> {
        prop_oneof![Just(Coding::WithZeros), Just(Coding::WithoutZeros)]
    }

    fn encode(mut number: u32, coding: Coding) -> Vec<u8> {
        let excluded = u32::from(matches!(coding, Coding::WithoutZeros));
        let (last_values, mut bytes) = (CONTINUES - excluded, Vec::new());
        while number >= last_values && bytes.len() < 4 {
            bytes.push((CONTINUES + (number - last_values) % 64) as u8);
            number = (number - last_values) / 64;
        }
        bytes.push((number + excluded) as u8);
        bytes
    }

    #[test]
    fn a_bytecode_has_the_line_that_starts_last_before_it() {
        // Line 20 at 0, line 22 at 4, and back to line 19 at 44.
        let table = LineTable::decode(&[0xff, 0, 40, 0x22, 0xff, 80, 5, 0], Coding::WithZeros);
        assert_eq!(
            [0, 3, 4, 43, 44].map(|at| table.as_ref().unwrap().line(at)),
            [20, 20, 22, 22, 19]
        );
    }

    proptest! {
        #[test]
        fn scopes_come_back_as_written(numbers: [u32; 3], values: [bool; 2], shift in 0..32u32, coding in coding()) {
            let [caller, method_number, index] = numbers.map(|number| number >> shift);
            let [locals, operands] = values.map(u32::from);
            let bytes = [caller, method_number, index, locals, operands].map(|number| encode(number, coding)).concat();
            let (bytecode_index, has_values) = (index.saturating_sub(1), values.contains(&true));
            let scope = Scope { caller, method_number, bytecode_index, has_values };
            prop_assert_eq!(Scope::decode(&bytes, coding), Some(scope));
        }

        #[test]
        fn any_bytes_give_a_sorted_table_or_none(bytes: Vec<u8>, coding in coding()) {
            if let Some(table) = LineTable::decode(&bytes, coding) {
                prop_assert!(table.0.len() < bytes.len());
                prop_assert!(table.0.is_sorted_by_key(|row| row.0));
            }
        }
    }
}
