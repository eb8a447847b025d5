//! x86-64 registers in perf's order, which is not that of `pt_regs`.

use crate::capture::side_band::Fields;
use crate::raw::Registers;

/// Each of perf's bits, with the register's place in `pt_regs`. The gap is `ds` to `gs`, which the
/// kernel does not save.
#[rustfmt::skip]
const PLACES: [(u32, usize); 20] = [
    (0, 10), (1, 5), (2, 11), (3, 12), (4, 13), (5, 14), (6, 4), (7, 19), (8, 16), (9, 18),
    (10, 17), (11, 20), (16, 9), (17, 8), (18, 7), (19, 6), (20, 3), (21, 2), (22, 1), (23, 0),
];
pub const ALL: u64 = 0xff_0fff;
/// `sp` and `ip`.
pub const TO_UNWIND: u64 = 0b11 << 7;
const SEGMENTS: [u32; 2] = [10, 11];

const ABI_NONE: u64 = 0;
const ABI_32: u64 = 1;
const ABI_64: u64 = 2;

pub enum Set {
    /// A kernel thread has no user registers.
    Absent,
    Of32Bits,
    Of64Bits(Box<Registers>),
}

impl Set {
    pub fn parse(fields: &mut Fields, mask: u64) -> Option<Self> {
        let abi = fields.u64()?;
        if abi == ABI_NONE {
            return Some(Self::Absent);
        }
        let values = fields.bytes(8 * mask.count_ones() as usize)?.as_chunks().0;
        let mut registers = Registers::default();
        for (bit, place) in PLACES.into_iter().filter(|(bit, _)| mask >> bit & 1 != 0) {
            let index = (mask & ((1 << bit) - 1)).count_ones() as usize;
            registers.0[place] = u64::from_le_bytes(values[index]);
        }
        Some(if abi == ABI_64 { Self::Of64Bits(registers.into()) } else { Self::Of32Bits })
    }

    pub fn usable(self) -> Option<Box<Registers>> {
        if let Self::Of64Bits(registers) = self { Some(registers) } else { None }
    }
}

/// A sample's words for a set with the mask [`ALL`].
pub fn words(registers: Option<&Registers>) -> Vec<u64> {
    let Some(registers) = registers else { return vec![ABI_NONE] };
    // With FRED, the upper bits of a segment's slot describe the event.
    let values = PLACES.map(|(bit, place)| {
        if SEGMENTS.contains(&bit) { registers.0[place] & 0xffff } else { registers.0[place] }
    });
    [if registers.is_32_bit() { ABI_32 } else { ABI_64 }].into_iter().chain(values).collect()
}
