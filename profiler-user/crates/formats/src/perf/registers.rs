//! Registers in perf's order, which need not be that of `pt_regs`.

use engine::{NATIVE, Processor};
use model::Registers;
use model::side_band::Fields;

const ABI_NONE: u64 = 0;
const ABI_32: u64 = 1;
const ABI_64: u64 = 2;

pub enum Set {
    /// A kernel thread has no user registers.
    Absent,
    /// Of 32 bits, or of a processor that we do not know.
    Unusable,
    Usable(Box<Registers>),
}

impl Set {
    pub fn parse(
        fields: &mut Fields,
        mask: u64,
        processor: Option<&dyn Processor>,
    ) -> Option<Self> {
        let abi = fields.u64()?;
        if abi == ABI_NONE {
            return Some(Self::Absent);
        }
        let values = fields.bytes(8 * mask.count_ones() as usize)?.as_chunks().0;
        let (Some(processor), ABI_64) = (processor, abi) else { return Some(Self::Unusable) };
        let mut registers = Registers::of(&[]);
        for (bit, value) in bits(mask).zip(values) {
            if processor.abi().perf_all >> bit & 1 != 0 {
                registers.0[processor.perf_register(bit).0] = u64::from_le_bytes(*value);
            }
        }
        Some(Self::Usable(registers.into()))
    }

    pub fn usable(self) -> Option<Box<Registers>> {
        if let Self::Usable(registers) = self { Some(registers) } else { None }
    }
}

/// A sample's words for a set with all of our own processor's registers.
pub fn words(registers: Option<&Registers>) -> Vec<u64> {
    let Some(registers) = registers else { return vec![ABI_NONE] };
    let values = bits(NATIVE.abi().perf_all)
        .map(|bit| NATIVE.perf_register(bit))
        .map(|(place, part)| registers.0[place] & part);
    [if NATIVE.is_32_bit(registers) { ABI_32 } else { ABI_64 }].into_iter().chain(values).collect()
}

fn bits(mask: u64) -> impl Iterator<Item = u32> {
    (0..u64::BITS - mask.leading_zeros()).filter(move |bit| mask >> bit & 1 != 0)
}
