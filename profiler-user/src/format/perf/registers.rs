//! Registers in perf's order, which need not be that of `pt_regs`.

pub use crate::arch::{PERF_ALL as ALL, PERF_TO_UNWIND as TO_UNWIND};

use crate::arch::perf_registers;
use crate::capture::side_band::Fields;
use crate::raw::Registers;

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
        for (bit, place, _) in perf_registers().filter(|(bit, ..)| mask >> bit & 1 != 0) {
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
    let values = perf_registers().map(|(_, place, part)| registers.0[place] & part);
    [if registers.is_32_bit() { ABI_32 } else { ABI_64 }].into_iter().chain(values).collect()
}
